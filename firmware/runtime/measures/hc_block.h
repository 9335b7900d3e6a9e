/* SPDX-License-Identifier: Apache-2.0 */
/* What one outcome adds to the sums of two servers: enough for a mean, an SD and a weighted regression.
 *
 * Whatever it is given, the sizes of a block's numbers add up to at most HC_BLOCK_NORM. The servers' noise relies on
 * that alone. docs/design/privacy.md lists the numbers. */
#ifndef HC_BLOCK_H
#define HC_BLOCK_H

#include "hc_column.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    HC_BLOCK_NORM = 127,  /* also added to each number, so that it is a byte */
    HC_BLOCK_ONE = 65536, /* 1, in fixed point */
    HC_MOST_COVARIATES = 8,
    HC_FURTHEST_COVARIATE = 32 /* in SDs */
};

typedef struct {
    uint32_t bound;     /* the size that becomes HC_BLOCK_NORM, in fixed point */
    uint32_t most_load; /* of the covariates' numbers, times 3. A donor with more is weighted down to it */
    uint8_t covariates, bands;
} hc_block_shape;

/* a * b / HC_BLOCK_ONE, rounded towards zero. */
int32_t hc_fixed_product(int32_t a, int32_t b);

/* `outcome` is from -1 to 1 and the covariates are in SDs, in fixed point. If any is HC_MISSING, or there is no such
 * band, the block says "no data". `random` decides the rounding. Returns the end of the block. */
uint8_t *hc_block(const hc_block_shape *shape, int32_t outcome, const int32_t *covariates, int32_t band,
                  uint32_t random, uint8_t *numbers);

#ifdef __cplusplus
}
#endif
#endif
