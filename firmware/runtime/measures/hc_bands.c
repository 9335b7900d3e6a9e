/* SPDX-License-Identifier: Apache-2.0 */
#include "hc_bands.h"

#include "hc_rank.h"

int32_t hc_edges_up_to(const hc_bands *bands, int32_t value)
{
    int32_t count = 0;
    for (int i = 0; i < bands->edge_count; i++) count += bands->edges[i] <= value;
    return count;
}

static int32_t in_band(const hc_bands *bands, int32_t band, int32_t answer)
{
    return answer == HC_NO_DATA ? answer : answer + (band * bands->levels << HC_LEVEL_BITS);
}

int32_t hc_place_by_age(const hc_bands *bands, const hc_progress *progress, hc_wearer wearer, int32_t answer)
{
    (void)progress;
    const int32_t band = hc_edges_up_to(bands, wearer.age) - 1;
    if (band < 0 || wearer.age == HC_AGE_UNKNOWN) return HC_NO_DATA;
    if (wearer.sex == HC_SEX_FEMALE) return in_band(bands, band, answer);
    return wearer.sex == HC_SEX_MALE ? in_band(bands, bands->edge_count + band, answer) : HC_NO_DATA;
}

void hc_association_add_row(const hc_measure *measure, hc_progress *progress, const hc_row *row)
{
    const hc_association_settings *settings = measure->settings;
    hc_association_state *state = (hc_association_state *)(progress + 1);
    (void)hc_day_add(&settings->own, &state->own.today, row->values[measure->columns[0]]);
    (void)hc_day_add(&settings->second, &state->today, row->values[measure->columns[1]]);
}

void hc_association_end_day(const hc_measure *measure, hc_progress *progress, uint16_t day, hc_wearer wearer)
{
    (void)wearer;
    const hc_association_settings *settings = measure->settings;
    hc_association_state *state = (hc_association_state *)(progress + 1);
    const int32_t own = hc_day_value(&settings->own, &state->own.today);
    const int32_t second = hc_day_value(&settings->second, &state->today);
    const uint32_t days = progress->period.count;
    hc_mean_set(&state->own.today, HC_MISSING);
    hc_mean_set(&state->today, HC_MISSING);
    if (!days) hc_mean_set(&state->period, HC_MISSING); /* A new period has begun. */
    if (second != HC_MISSING) hc_add_day(measure, progress, &state->own.baseline, day, own);
    if (progress->period.count > days) hc_mean_add(&state->period, second);
}

int32_t hc_place_by_column(const hc_bands *bands, const hc_progress *progress, hc_wearer wearer, int32_t answer)
{
    (void)wearer;
    const hc_association_state *state = (const hc_association_state *)(progress + 1);
    return in_band(bands, hc_edges_up_to(bands, hc_mean_value(&state->period)), answer);
}
