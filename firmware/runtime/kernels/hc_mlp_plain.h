/* SPDX-License-Identifier: Apache-2.0 */
/* A dense layer in the least code and RAM, for any processor and any scales. */
#ifndef HC_MLP_PLAIN_H
#define HC_MLP_PLAIN_H

#include <stdint.h>

#include "hc_mlp_rounding.h"

static inline int8_t hc_mlp_output(uint32_t products, const hc_mlp_neuron *neuron, const hc_mlp_layer *layer)
{
    int32_t value = hc_mlp_scale((int32_t)(products + (uint32_t)neuron->bias), neuron->multiplier, neuron->shift);
    return hc_mlp_clamp(value, layer->zero_point, layer->low, layer->high);
}

static inline void hc_mlp_plain(const int8_t *in, int8_t *out, const hc_mlp_layer *layer)
{
    const int8_t *weights = layer->weights;
    const uint32_t inputs = layer->inputs;
    for (uint32_t output = 0; output < layer->outputs; output++, weights += inputs) {
        int32_t products = 0;
        const int8_t *w = weights, *x = in;
        for (const int8_t *end = x + (inputs & ~3u); x != end; w += 4, x += 4) {
            products += w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3];
        }
        for (const int8_t *end = in + inputs; x != end; w++, x++) products += *w * *x;
        out[output] = hc_mlp_output((uint32_t)products, &layer->neurons[output], layer);
    }
}

/* Only the rescaling, of sums that another kernel has made. The layer has no weights, and its biases are 0. */
static inline void hc_mlp_plain_finish(const int32_t *sums, int8_t *out, const hc_mlp_layer *layer)
{
    for (uint32_t output = 0; output < layer->outputs; output++) {
        out[output] = hc_mlp_output((uint32_t)sums[1 + output] - (uint32_t)sums[0], &layer->neurons[output], layer);
    }
}

#endif
