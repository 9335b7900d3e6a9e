/* SPDX-License-Identifier: Apache-2.0 */
#include "hc_summary.h"

#include "hc_crc.h"
#include "hc_divide.h"

int32_t hc_answer(const hc_scale *scale, int32_t value)
{
    if (value == HC_MISSING) return HC_NO_DATA;
    if (scale->rounding == HC_ROUND_NONE) return value & INT32_MAX;
    if (value <= scale->low) return 0;
    if (value >= scale->high) return (scale->steps - (scale->rounding == HC_ROUND_DOWN)) << HC_LEVEL_BITS;

    uint32_t above = (uint32_t)value - (uint32_t)scale->low, span = (uint32_t)scale->high - (uint32_t)scale->low;
    uint32_t level = hc_divide(hc_multiply(above, (uint32_t)scale->steps << HC_LEVEL_BITS), span);
    if (scale->rounding == HC_ROUND_NEAREST) level += 1u << (HC_LEVEL_BITS - 1);
    if (scale->rounding != HC_ROUND_RANDOM) level = level >> HC_LEVEL_BITS << HC_LEVEL_BITS;
    return (int32_t)level;
}

int32_t hc_text_reading(const char *text, uint32_t size)
{
    return (int32_t)(hc_crc32(0, text, size) & INT32_MAX);
}

bool hc_is_past(const hc_release *release, const hc_progress *progress, uint16_t day)
{
    return day - (int32_t)HC_DELAY(progress) < release->start + (progress->boundaries - 1) * release->every_days;
}

void hc_add_day(const hc_measure *measure, hc_progress *progress, hc_mean *baseline, uint16_t day, int32_t value)
{
    const hc_release *release = measure->release;
    if (value == HC_MISSING || !release) return;
    if (day < release->baseline_end + HC_DELAY(progress)) {
        hc_mean_add(baseline, value);
    } else if (!release->baseline_end) {
        hc_mean_add(&progress->period, value);
    } else if (baseline->count >= release->min_baseline_days) {
        hc_mean_add(&progress->period, hc_saturated((int64_t)value - hc_mean_value(baseline)));
    }
}

void hc_summary_add_row(const hc_measure *measure, hc_progress *progress, const hc_row *row)
{
    (void)hc_day_add(measure->settings, (hc_mean *)(progress + 1), row->values[measure->columns[0]]);
}

static int32_t take_day(const hc_measure *measure, hc_progress *progress)
{
    hc_mean *today = (hc_mean *)(progress + 1);
    int32_t value = hc_day_value(measure->settings, today);
    hc_mean_set(today, HC_MISSING);
    return value;
}

void hc_mean_end_day(const hc_measure *measure, hc_progress *progress, uint16_t day, hc_wearer wearer)
{
    (void)wearer;
    hc_add_day(measure, progress, &((hc_summary_state *)(progress + 1))->baseline, day, take_day(measure, progress));
}

void hc_last_end_day(const hc_measure *measure, hc_progress *progress, uint16_t day, hc_wearer wearer)
{
    (void)day, (void)wearer;
    hc_mean_replace(&progress->period, take_day(measure, progress));
}

void hc_add_to_mean(const hc_measure *measure, hc_progress *progress, const hc_row *row)
{
    hc_mean_add(&progress->period, row->values[measure->columns[0]]);
}

void hc_keep_last(const hc_measure *measure, hc_progress *progress, const hc_row *row)
{
    hc_mean_replace(&progress->period, row->values[measure->columns[0]]);
}
