/* SPDX-License-Identifier: Apache-2.0 */
/* Bands of wearers that are hidden inside a report, and the kind `association`. */
#ifndef HC_BANDS_H
#define HC_BANDS_H

#include "hc_summary.h"

#ifdef __cplusplus
extern "C" {
#endif

/* How many of the edges are at or below a value. */
int32_t hc_edges_up_to(const hc_bands *bands, int32_t value);

/* Women and then men, each in bands that start at the ages in `edges`. Anyone else has no data. */
int32_t hc_place_by_age(const hc_bands *bands, const hc_progress *progress, hc_wearer wearer, int32_t answer);

/* The mean of one column, in bands of the mean of a second. Only days that have both count. */
typedef struct {
    hc_column own, second;
} hc_association_settings;

typedef struct {
    hc_summary_state own;
    hc_mean today, period; /* of the second column */
} hc_association_state;

void hc_association_add_row(const hc_measure *measure, hc_progress *progress, const hc_row *row);
void hc_association_end_day(const hc_measure *measure, hc_progress *progress, uint16_t day, hc_wearer wearer);

/* Each of `edges` starts a band, and the first band lies below them all. */
int32_t hc_place_by_column(const hc_bands *bands, const hc_progress *progress, hc_wearer wearer, int32_t answer);

#ifdef __cplusplus
}
#endif
#endif
