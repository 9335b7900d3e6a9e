/* SPDX-License-Identifier: Apache-2.0 */
/* Turning a period's readings into one answer. */
#ifndef HC_SUMMARY_H
#define HC_SUMMARY_H

#include "hc_study.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What the mechanism is asked to encode for a value, which may be HC_MISSING. */
int32_t hc_answer(const hc_scale *scale, int32_t value);

/* The reading that stands for a string, given as UTF-8. */
int32_t hc_text_reading(const char *text, uint32_t size);

/* Whether a day lies before the open period, as it can after the clock was set back. */
bool hc_is_past(const hc_release *release, const hc_progress *progress, uint16_t day);

/* Add a day's value, or HC_MISSING, to the period's mean. If the release has a baseline, the day goes into that, or
 * else its change from that goes into the mean. Without enough of a baseline there is no change to report. */
void hc_add_day(const hc_measure *measure, hc_progress *progress, hc_mean *baseline, uint16_t day, int32_t value);

/* The kinds `mean`, `distribution` and `counts`. Their settings are an hc_column. A period's value is the mean of its
 * days, or the last of them. */
typedef struct {
    hc_mean today, baseline;
} hc_summary_state;

void hc_summary_add_row(const hc_measure *measure, hc_progress *progress, const hc_row *row);
void hc_mean_end_day(const hc_measure *measure, hc_progress *progress, uint16_t day, hc_wearer wearer);
void hc_last_end_day(const hc_measure *measure, hc_progress *progress, uint16_t day, hc_wearer wearer);

/* The same kinds under a lock of format 1, whose digests stand for the mean or the last of all rows. */
void hc_add_to_mean(const hc_measure *measure, hc_progress *progress, const hc_row *row);
void hc_keep_last(const hc_measure *measure, hc_progress *progress, const hc_row *row);

#ifdef __cplusplus
}
#endif
#endif
