/* Turning a period's readings into one answer. */
#ifndef HC_SUMMARY_H
#define HC_SUMMARY_H

#include "hc_study.h"

#ifdef __cplusplus
extern "C" {
#endif

void hc_mean_add(hc_mean *mean, int32_t value);

/* Forget everything but this value. */
void hc_mean_set(hc_mean *mean, int32_t value);

/* Rounded to the nearest, or HC_MISSING if nothing was added. */
int32_t hc_mean_value(const hc_mean *mean);

/* What the mechanism is asked to encode for a value, which may be HC_MISSING. */
int32_t hc_answer(const hc_release *release, int32_t value);

/* The reading that stands for a string, given as UTF-8. */
int32_t hc_text_reading(const char *text, uint32_t size);

/* The kinds `distribution` and `counts`, for hc_measure.add_row. */
void hc_add_to_mean(const hc_measure *measure, hc_progress *progress, const hc_row *row);
void hc_keep_last(const hc_measure *measure, hc_progress *progress, const hc_row *row);

#ifdef __cplusplus
}
#endif
#endif
