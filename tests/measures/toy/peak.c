#include "peak.h"

void peak_add_row(const hc_measure *measure, hc_progress *progress, const hc_row *row)
{
    (void)hc_day_add(measure->settings, (hc_mean *)(progress + 1), row->values[measure->columns[0]]);
}

void peak_end_day(const hc_measure *measure, hc_progress *progress, uint16_t day, hc_wearer wearer)
{
    hc_mean *today = (hc_mean *)(progress + 1);
    int32_t value = hc_day_value(measure->settings, today), highest = hc_mean_value(&progress->period);
    (void)day, (void)wearer;
    if (value != HC_MISSING) hc_mean_replace(&progress->period, value > highest ? value : highest);
    hc_mean_set(today, HC_MISSING);
}
