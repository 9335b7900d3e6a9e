#include "hc_summary.h"

#include "hc_crc.h"
#include "hc_divide.h"

void hc_mean_add(hc_mean *mean, int32_t value)
{
    if (value == HC_MISSING) return;
    uint32_t lifted = (uint32_t)value + 0x80000000u;
    mean->sum_low += lifted;
    mean->sum_high += mean->sum_low < lifted;
    mean->count++;
}

void hc_mean_set(hc_mean *mean, int32_t value)
{
    mean->sum_low = mean->sum_high = mean->count = 0;
    hc_mean_add(mean, value);
}

int32_t hc_mean_value(const hc_mean *mean)
{
    if (!mean->count) return HC_MISSING;
    uint64_t sum = (uint64_t)mean->sum_high << 32 | mean->sum_low;
    return (int32_t)((int64_t)hc_divide(sum + mean->count / 2, mean->count) + HC_MISSING);
}

int32_t hc_answer(const hc_release *release, int32_t value)
{
    const hc_scale *scale = &release->scale;
    if (value == HC_MISSING) return HC_NO_DATA;
    if (scale->rounding == HC_ROUND_NONE) return value & INT32_MAX;
    if (value <= scale->low) return 0;
    if (value >= scale->high) return (release->mechanism.levels - 1) << HC_LEVEL_BITS;

    uint32_t above = (uint32_t)value - (uint32_t)scale->low, span = (uint32_t)scale->high - (uint32_t)scale->low;
    uint32_t level = hc_divide((uint64_t)above * ((uint32_t)scale->steps << HC_LEVEL_BITS), span);
    if (scale->rounding == HC_ROUND_NEAREST) level += 1u << (HC_LEVEL_BITS - 1);
    if (scale->rounding != HC_ROUND_RANDOM) level = level >> HC_LEVEL_BITS << HC_LEVEL_BITS;
    return (int32_t)level;
}

int32_t hc_text_reading(const char *text, uint32_t size)
{
    return (int32_t)(hc_crc32(0, text, size) & INT32_MAX);
}

void hc_add_to_mean(const hc_measure *measure, hc_progress *progress, const hc_row *row)
{
    hc_mean_add(&progress->period, row->values[measure->columns[0]]);
}

void hc_keep_last(const hc_measure *measure, hc_progress *progress, const hc_row *row)
{
    int32_t value = row->values[measure->columns[0]];
    if (value != HC_MISSING) hc_mean_set(&progress->period, value);
}
