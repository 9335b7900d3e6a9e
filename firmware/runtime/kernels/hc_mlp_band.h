/* SPDX-License-Identifier: Apache-2.0 */
/* Feeding an image to a generated kernel, one row of outputs at a time.
 *
 * The band holds the padded input lines under that row. Pixel x of line y lies x * (the kernel's height) + y pixels
 * into it. So every window is contiguous, and a new line lands on the one that has just been finished with.
 * A dilated layer is several plain ones on interleaved pixels, and a wide image is cut into strips: each is a span. */
#ifndef HC_MLP_BAND_H
#define HC_MLP_BAND_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Some outputs along one axis, and the input that they read. */
typedef struct {
    uint32_t source, result;        /* the byte offsets of the first */
    uint16_t before, inside, after; /* inputs: padding, image, padding */
    uint16_t outputs;
} hc_mlp_span;

typedef struct {
    const hc_mlp_span *spans, *end;
} hc_mlp_axis;

/* Copies a line and its padding into the band. With no source, it is all padding. */
typedef void hc_mlp_put(const void *source, void *band, const hc_mlp_span *along);
typedef void hc_mlp_row(const void *band, int8_t *out, const uint32_t *table, uint32_t pixels, int32_t *scratch);

typedef struct {
    hc_mlp_put *put;
    hc_mlp_row *row;
    hc_mlp_axis down, along;
    uint32_t source_step, result_step, band_step; /* bytes from one line to the next */
    uint32_t lines, stride;                       /* under one row of outputs, and from there to the next */
    uint32_t kernel_words;                        /* of the scratch; the band follows them */
} hc_mlp_band;

void hc_mlp2_band(const int8_t *in, int8_t *out, const hc_mlp_band *band, int32_t *scratch, const uint32_t *table);

#ifdef __cplusplus
}
#endif
#endif
