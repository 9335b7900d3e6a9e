/* SPDX-License-Identifier: Apache-2.0 */
#include "hc_column.h"

#include "hc_divide.h"

int32_t hc_saturated(int64_t number)
{
    return number > INT32_MAX ? INT32_MAX : number < -INT32_MAX ? -INT32_MAX : (int32_t)number;
}

static void add(hc_mean *mean, uint32_t shifted)
{
    mean->sum_low += shifted;
    mean->sum_high += mean->sum_low < shifted;
    mean->count++;
}

static uint64_t sum_of(const hc_mean *mean)
{
    return (uint64_t)mean->sum_high << 32 | mean->sum_low;
}

static uint32_t average(const hc_mean *mean)
{
    return mean->count == 1 ? mean->sum_low : hc_divide(sum_of(mean) + mean->count / 2, mean->count);
}

void hc_mean_add(hc_mean *mean, int32_t value)
{
    if (value != HC_MISSING) add(mean, (uint32_t)value + 0x80000000u);
}

void hc_mean_set(hc_mean *mean, int32_t value)
{
    mean->sum_low = mean->sum_high = mean->count = 0;
    hc_mean_add(mean, value);
}

void hc_mean_replace(hc_mean *mean, int32_t value)
{
    if (value == HC_MISSING) return;
    uint64_t sum = hc_multiply(++mean->count, (uint32_t)value + 0x80000000u);
    mean->sum_low = (uint32_t)sum;
    mean->sum_high = (uint32_t)(sum >> 32);
}

int32_t hc_mean_value(const hc_mean *mean)
{
    return mean->count ? (int32_t)((int64_t)average(mean) + HC_MISSING) : HC_MISSING;
}

/* An hour may have no steps, although a whole day may not. */
static int32_t least_reading(const hc_column *column)
{
    return column->combine == HC_COMBINE_SUM && column->low > 0 ? 0 : column->low;
}

bool hc_day_add(const hc_column *column, hc_mean *day, int32_t reading)
{
    int32_t least = least_reading(column);
    if (reading < least || reading > column->high) return false;
    if (column->combine == HC_COMBINE_LAST) hc_mean_set(day, HC_MISSING);
    add(day, (uint32_t)reading - (uint32_t)least);
    return true;
}

int32_t hc_day_value(const hc_column *column, const hc_mean *day)
{
    if (!day->count) return HC_MISSING;
    int64_t least = least_reading(column);
    if (column->combine != HC_COMBINE_SUM) return (int32_t)(least + average(day));

    uint64_t leasts = hc_multiply((uint32_t)least + 0x80000000u, day->count) - ((uint64_t)day->count << 31);
    int32_t total = hc_saturated((int64_t)(sum_of(day) + leasts));
    return total < column->low || total > column->high ? HC_MISSING : total;
}
