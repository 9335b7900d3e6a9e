/* SPDX-License-Identifier: Apache-2.0 */
/* The kernels in plain C99, for any processor. They trust their tables, which only the compiler writes.
 *
 * Images are rows of pixels, each with its channels side by side. Pairs of sizes are {down, across}.
 * A factor is multiplier * 2^(shift - 31). */
#ifndef HC_MLP_STEPS_H
#define HC_MLP_STEPS_H

#include <stdint.h>

typedef struct {
    int32_t bias;       /* includes the input's zero point */
    int32_t multiplier; /* the real factor is multiplier * 2^(shift - 31) */
    int32_t shift;
} hc_mlp_neuron;

typedef struct {
    const int8_t *weights; /* a row for each output */
    const hc_mlp_neuron *neurons;
    uint16_t inputs, outputs;
    int8_t zero_point, low, high;
} hc_mlp_layer;

/* Tap (i, j) of output pixel (y, x) reads the input pixel (y, x) * stride + (i, j) * dilation - before. */
typedef struct {
    int32_t size[2], kernel[2], stride[2], dilation[2], before[2], out[2];
    int32_t channels; /* of the input */
} hc_mlp_window;

/* From `count` sums to outputs that lie `step` apart. */
typedef struct {
    const int32_t *factors; /* a multiplier and a shift for each */
    int32_t count, step, zero_point, low, high;
    int32_t shrinks; /* whether every shift is -2 or less */
} hc_mlp_rescaling;

typedef struct {
    const uint32_t *weights;
    const int32_t *bias;
    hc_mlp_window window;
    hc_mlp_rescaling rescaling;
    int32_t out_channels; /* of the whole layer, of which a call may compute a part */
    int8_t pad;           /* what a tap outside the image reads */
} hc_mlp_convolution;

typedef struct {
    const int8_t *weights; /* a row for each tap */
    const int32_t *bias;
    hc_mlp_window window;
    hc_mlp_rescaling rescaling;
    const int8_t *pad; /* the pixel that a tap outside the image reads */
} hc_mlp_depthwise;

typedef struct {
    const int8_t *weights;  /* `count` for each filter: `depth` input channels for each tap */
    const int32_t *offsets; /* of each weight's input, from the corner of the window */
    const int32_t *neurons; /* a bias, a multiplier and a shift for each filter */
    hc_mlp_window window;
    int32_t inner[2][2]; /* the first and the end of the rows, and of the columns, whose windows are inside the image */
    int32_t count, depth, filters;
    int32_t sharing; /* So many filters start at each input channel. */
    int32_t pad, zero_point, low, high;
} hc_mlp_direct;

typedef struct {
    hc_mlp_window window;
    int32_t average, low, high;
} hc_mlp_pooling;

/* Over the middle dimension of in[rows][count][channels]. */
typedef struct {
    int32_t rows, count, channels, bias, multiplier, shift, zero_point;
} hc_mlp_mean;

/* One run of pairs from the tensors a and b. */
typedef struct {
    int32_t count;
    int32_t steps[3]; /* in a, b and the result */
    int32_t zero_points[2];
    int32_t a_weight, b_sign, b_multiplier, b_shift; /* for a sum: what brings both to one scale */
    const int32_t *b_terms;                          /* or null; what b then comes to, by its value + 128 */
    int32_t multiplier, shift, zero_point, low, high;
} hc_mlp_pairs;

/* One channel of an operator on single values. Inputs from `split` up take the second line. */
typedef struct {
    int32_t slope;
    int32_t intercept[2];
    int8_t split, low, high;
    uint8_t shift;
} hc_mlp_line;

#ifdef __GNUC__ /* For other compilers these are static. */
void hc_mlp1_convolve(const int8_t *in, int8_t *out, const hc_mlp_convolution *layer, int32_t *scratch);
void hc_mlp1_depthwise(const int8_t *in, int8_t *out, const hc_mlp_depthwise *layer, int32_t *sums);
void hc_mlp1_direct(const int8_t *in, int8_t *out, const hc_mlp_direct *layer);
void hc_mlp1_pool(const int8_t *in, int8_t *out, const hc_mlp_pooling *pool);
void hc_mlp1_mean(const int8_t *in, int8_t *out, const hc_mlp_mean *mean);
void hc_mlp1_add(const int8_t *a, const int8_t *b, int8_t *out, const hc_mlp_pairs *pairs);
void hc_mlp1_multiply(const int8_t *a, const int8_t *b, int8_t *out, const hc_mlp_pairs *pairs);
void hc_mlp1_copy(const int8_t *in, int8_t *out, int32_t count, int32_t in_step, int32_t out_step);
void hc_mlp1_table(const int8_t *in, int8_t *out, int32_t rows, int32_t channels, const int8_t *tables);
void hc_mlp1_lines(const int8_t *in, int8_t *out, int32_t rows, int32_t channels, const hc_mlp_line *lines,
                   const int8_t *tables);
#endif

/* `exponentials` holds e^x in Q0.31 for the first `known` distances below the largest input. The rest are 0. */
void hc_mlp1_softmax(const int8_t *in, int8_t *out, uint32_t count, const int32_t *exponentials, uint32_t known);

#endif
