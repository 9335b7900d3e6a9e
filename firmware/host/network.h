/* A chain of dense layers, run from tables that core/kinds/network.py makes. */
#ifndef NETWORK_H
#define NETWORK_H

#include "hc_mlp_steps.h"

/* The vector kernels need factors under 1/2 and sums under 2^30 in size. Other layers have no `words`. */
typedef struct {
    hc_mlp_layer plain;
    const uint32_t *words;  /* for each four inputs, a word of weights for each output; padded to 16 outputs */
    const int32_t *factors; /* every bias for inputs plus 128, every multiplier, every right shift; padded alike */
} network_layer;

typedef struct {
    const network_layer *layers;
    int32_t count;
    int32_t widest; /* of all inputs and outputs */
} network;

enum { NETWORK_SPARE = 3 };

/* One row. */
void network_infer(const network *net, const int8_t *in, int8_t *out);

/* Many rows, which is faster than a loop. Both buffers need NETWORK_SPARE bytes after the last. */
void network_infer_rows(const network *net, const int8_t *in, int8_t *out, uint32_t rows);

#endif
