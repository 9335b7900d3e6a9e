/* SPDX-License-Identifier: Apache-2.0 */
/* Means for two servers: several outcomes, adjusted for the wearer's baseline, with covariates or in bands.
 * The report is a block of hc_block.h for each outcome. It has no noise, so only its shares may leave. */
#ifndef HC_SUMS_H
#define HC_SUMS_H

#include "hc_bands.h"
#include "hc_block.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum { HC_FROM_COLUMN, HC_FROM_AGE, HC_FROM_SEX } hc_source;

/* An outcome is mean - usual - slope * (baseline - usual). A covariate is the baseline, if there is one, or else the
 * mean. Sex is 0 for women and 1 for men. */
typedef struct {
    hc_column column;
    int32_t low, high;    /* the values that become -1 and 1 */
    int32_t usual, slope; /* the slope is in fixed point */
    uint8_t source;
} hc_term;

typedef struct {
    const hc_term *terms; /* the outcomes, then the covariates; those of columns are in the order of the columns */
    const hc_column *by;  /* the last column, if the bands are of its mean. A day then needs every column */
    hc_block_shape shape;
    uint8_t outcomes, columns;
} hc_sums;

typedef struct {
    hc_mean today, baseline, period;
} hc_sums_column;

/* The state is an hc_sums_column for each column, the next place as a word, and HC_QUEUE_LENGTH places for reports
 * that wait. Each has a word for each term, and one for the band. */
void hc_sums_add_row(const hc_measure *measure, hc_progress *progress, const hc_row *row);
void hc_sums_end_day(const hc_measure *measure, hc_progress *progress, uint16_t day, hc_wearer wearer);

/* The members of its hc_vector. */
int32_t hc_sums_keep(const hc_measure *measure, hc_progress *progress, hc_wearer wearer);
void hc_sums_encode(const hc_measure *measure, const hc_progress *progress, const hc_question *question,
                    uint8_t *report);

#ifdef __cplusplus
}
#endif
#endif
