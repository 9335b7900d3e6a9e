#include "hc_weekly.h"

#include "hc_summary.h"

void hc_weekly_add_row(const hc_measure *measure, hc_progress *progress, const hc_row *row)
{
    int32_t value = row->values[measure->columns[0]];
    /* The device's clock never goes back, so this cannot fail. */
    if (value != HC_MISSING) (void)hc_week_add(measure->settings, (void *)(progress + 1), row->day, value);
}

void hc_weekly_end_day(const hc_measure *measure, hc_progress *progress, uint16_t day, hc_wearer wearer)
{
    uint8_t decile;
    hc_rank_reason reason = hc_rank(measure->settings, (void *)(progress + 1), day, wearer.sex, wearer.age, &decile);
    progress->outcome.value = decile;
    progress->outcome.day = day;
    progress->outcome.reason = (uint8_t)reason;
    if (reason == HC_RANKED) hc_mean_set(&progress->period, decile * HC_UNIT);
}
