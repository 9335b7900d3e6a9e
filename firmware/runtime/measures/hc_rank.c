/* SPDX-License-Identifier: Apache-2.0 */
#include "hc_rank.h"

#include <stddef.h>

/* On a computer a network is a table and not a function, and the library there calls it in its own way. */
#ifndef HC_RANK_INFER
#define HC_RANK_INFER(infer, inputs, scores) (infer)(inputs, scores)
#endif

enum { LAST = HC_WEEK_DAYS - 1, WHOLE_WEEK = (1 << HC_WEEK_DAYS) - 1 };

/* Two readings can lie further apart than an int32 holds, so distances are unsigned. */
static uint32_t distance(int32_t low, int32_t high)
{
    return (uint32_t)high - (uint32_t)low;
}

static int32_t above(int32_t low, uint32_t by)
{
    return (int32_t)((int64_t)low + by);
}

static void start_day(hc_week *week, int32_t day)
{
    uint32_t elapsed = distance(week->last_day, day);
    for (uint32_t moved = 0; moved < elapsed && moved < HC_WEEK_DAYS; moved++) {
        for (int i = 0; i < LAST; i++) week->days[i] = week->days[i + 1];
        week->days[LAST] = 0;
        week->present = (uint8_t)(week->present << 1 & WHOLE_WEEK);
        week->impossible = (uint8_t)(week->impossible << 1 & WHOLE_WEEK);
        hc_mean_set(&week->today, HC_MISSING);
    }
    week->last_day = day;
}

hc_status hc_week_add(const hc_ranker *ranker, hc_week *week, int32_t day, int32_t value)
{
    if (week->present && day < week->last_day) return HC_ERR_CLOCK;
    start_day(week, day);
    week->present |= 1;

    const hc_column column = {ranker->low, ranker->high, ranker->adds_up ? HC_COMBINE_SUM : HC_COMBINE_MEAN};
    /* Release 0.1 stored a day's running total in `days` alone. */
    if (!week->today.count && week->days[LAST]) (void)hc_day_add(&column, &week->today, week->days[LAST]);
    (void)hc_day_add(&column, &week->today, value);
    int32_t so_far = hc_day_value(&column, &week->today);
    week->days[LAST] = so_far == HC_MISSING ? 0 : so_far;
    week->impossible = (uint8_t)((week->impossible & ~1) | (so_far == HC_MISSING));
    return HC_OK;
}

/* Rounded up, so that it is above a cut point exactly when the true mean is. */
static uint32_t mean_distance(const int32_t *days, uint32_t count, int32_t from)
{
    /* In two halves, as the sum can pass 32 bits and the M0 divides slowly. */
    uint32_t high = 0, low = count - 1;
    for (int i = 0; i < (int)count; i++) {
        uint32_t apart = days[i] < from ? distance(days[i], from) : distance(from, days[i]);
        high += apart >> 16;
        low += apart & 0xFFFF;
    }
    uint32_t upper = high / count;
    return (upper << 16) + (((high - upper * count) << 16) + low) / count;
}

static int32_t mean(const hc_ranker *ranker, const int32_t *days, uint32_t count)
{
    return above(ranker->low, mean_distance(days, count, ranker->low));
}

/* A device always gives a week. Training also labels a week by the 28 days that begin with it. */
static int32_t aggregate(const hc_ranker *ranker, const int32_t *days, uint32_t count)
{
    int32_t centre = mean(ranker, days, count);
    return ranker->aggregate == HC_AGGREGATE_MEAN ? centre : (int32_t)mean_distance(days, count, centre);
}

static int32_t level(int64_t over_origin, uint32_t step)
{
    uint32_t top = HC_RANK_TOP_LEVEL * step;
    uint32_t clipped = over_origin < 0 ? 0 : over_origin > top ? top : (uint32_t)over_origin;
    return (int32_t)((clipped + step - 1) / step);
}

void hc_rank_inputs(const hc_ranker *ranker, const hc_scenario *scenario, const int32_t *days, int8_t *inputs)
{
    int32_t centre = mean(ranker, days, HC_WEEK_DAYS);
    int64_t origin = (int64_t)scenario->origin + (ranker->inputs == HC_INPUTS_CENTRED ? centre : 0);
    int32_t owed = HC_WEEK_DAYS * (level(centre - origin, scenario->step) + INT8_MIN);
    for (int i = 0; i < HC_WEEK_DAYS; i++) {
        inputs[i] = (int8_t)(level(days[i] - origin, scenario->step) + INT8_MIN);
        owed -= inputs[i];
    }
    if (ranker->inputs != HC_INPUTS_CARRIED) return;

    /* What rounding and clipping took from the week goes back into the days that have room. */
    for (int i = 0; i < HC_WEEK_DAYS; i++) {
        int32_t wanted = inputs[i] + owed;
        inputs[i] = (int8_t)(wanted < INT8_MIN ? INT8_MIN : wanted > INT8_MAX ? INT8_MAX : wanted);
        owed = wanted - inputs[i];
    }
}

uint8_t hc_rank_best(const hc_ranker *ranker, const int8_t *scores)
{
    int best = 0, highest = scores[0];
    for (int bin = 1; bin < ranker->bins; bin++) {
        best = scores[bin] > highest ? bin : best;
        highest = scores[bin] > highest ? scores[bin] : highest;
    }
    return (uint8_t)(best + 1);
}

uint8_t hc_rank_days(const hc_ranker *ranker, const hc_scenario *scenario, const int32_t *days)
{
    if (scenario->infer) {
        int8_t inputs[HC_WEEK_DAYS], scores[HC_RANK_MOST_BINS];
        hc_rank_inputs(ranker, scenario, days, inputs);
        HC_RANK_INFER(scenario->infer, inputs, scores);
        return hc_rank_best(ranker, scores);
    }
    int32_t figure = aggregate(ranker, days, HC_WEEK_DAYS);
    int below = 0;
    for (int cut = 0; cut < ranker->bins - 1; cut++) below += scenario->cuts[cut] < figure;
    return (uint8_t)(below + 1);
}

const hc_scenario *hc_rank_scenario(const hc_ranker *ranker, uint8_t sex, uint8_t age)
{
    const hc_scenario *scenario = ranker->scenarios;
    for (int left = ranker->scenario_count; left > 0; left--, scenario++) {
        if (scenario->sex != HC_SEX_UNKNOWN && scenario->sex != sex) continue;
        if (scenario->age_min <= age && age <= scenario->age_max) return scenario;
    }
    return NULL;
}

hc_rank_reason hc_rank_check(const hc_ranker *ranker, const hc_scenario *scenario, const hc_week *week, int32_t day)
{
    if (!scenario) return HC_NO_RANK_NOT_COVERED;
    if (week->last_day != day || week->present != WHOLE_WEEK) return HC_NO_RANK_INCOMPLETE;
    if (week->impossible) return HC_NO_RANK_IMPOSSIBLE;
    for (int i = 0; i < HC_WEEK_DAYS; i++) {
        if (week->days[i] < ranker->low) return HC_NO_RANK_IMPOSSIBLE; /* release 0.1 stored such days unflagged */
    }
    return HC_RANKED;
}

hc_rank_reason hc_rank(const hc_ranker *ranker, const hc_week *week, int32_t day, uint8_t sex, uint8_t age,
                       uint8_t *decile)
{
    const hc_scenario *scenario = hc_rank_scenario(ranker, sex, age);
    hc_rank_reason reason = hc_rank_check(ranker, scenario, week, day);
    *decile = reason == HC_RANKED ? hc_rank_days(ranker, scenario, week->days) : 0;
    return reason;
}
