#include "hc_rank_host.h"

#include "hc_rankers.h"

static const hc_ranker *const ranker = &host_ranker;

void hc_host_wear(const hc_host_rows *rows, int64_t count)
{
    hc_week week = {0};
    for (int64_t i = 0; i < count; i++) {
        int last_of_person = i + 1 == count || rows->person[i + 1] != rows->person[i];
        hc_week_add(ranker, &week, rows->day[i], rows->value[i]);
        rows->reason[i] = HC_HOST_NOT_LAST;
        if (!last_of_person && rows->day[i + 1] == rows->day[i]) continue;

        int32_t today = week.days[HC_WEEK_DAYS - 1];
        rows->day_value[i] = week.impossible & 1 || today < ranker->low ? HC_HOST_IMPOSSIBLE : today;
        rows->reason[i] = (uint8_t)hc_rank(ranker, &week, rows->day[i], rows->sex[i], rows->age[i], &rows->decile[i]);
        if (last_of_person) week = (hc_week){0};
    }
}

void hc_host_rank(int scenario, const int32_t *weeks, int64_t count, uint8_t *deciles)
{
    for (int64_t i = 0; i < count; i++) {
        deciles[i] = hc_rank_days(ranker, &ranker->scenarios[scenario], weeks + i * HC_WEEK_DAYS);
    }
}

void hc_host_inputs(int scenario, const int32_t *weeks, int64_t count, int8_t *inputs)
{
    for (int64_t i = 0; i < count; i++) {
        hc_rank_inputs(ranker, &ranker->scenarios[scenario], weeks + i * HC_WEEK_DAYS, inputs + i * HC_WEEK_DAYS);
    }
}
