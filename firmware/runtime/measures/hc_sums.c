/* SPDX-License-Identifier: Apache-2.0 */
#include "hc_sums.h"

#include "hc_device.h"
#include "hc_divide.h"
#include "hc_rank.h"

static hc_sums_column *columns_of(const hc_progress *progress)
{
    return (hc_sums_column *)(progress + 1);
}

static const hc_column *rule_of(const hc_sums *sums, int column)
{
    return sums->by && column + 1 == sums->columns ? sums->by : &sums->terms[column].column;
}

static int32_t *place_of(const hc_sums *sums, const hc_progress *progress, uint32_t place)
{
    const uint32_t words = sums->outcomes + sums->shape.covariates + 1u;
    return (int32_t *)(columns_of(progress) + sums->columns) + 1 + (place < HC_QUEUE_LENGTH ? place : 0) * words;
}

void hc_sums_add_row(const hc_measure *measure, hc_progress *progress, const hc_row *row)
{
    const hc_sums *sums = measure->settings;
    for (int i = 0; i < sums->columns; i++)
        (void)hc_day_add(rule_of(sums, i), &columns_of(progress)[i].today, row->values[measure->columns[i]]);
}

void hc_sums_end_day(const hc_measure *measure, hc_progress *progress, uint16_t day, hc_wearer wearer)
{
    (void)wearer;
    const hc_sums *sums = measure->settings;
    hc_sums_column *columns = columns_of(progress);
    const bool in_baseline = day < measure->release->baseline_end + HC_DELAY(progress);
    bool counts = in_baseline || !hc_is_past(measure->release, progress, day);
    for (int i = 0; sums->by && i < sums->columns; i++)
        counts &= hc_day_value(rule_of(sums, i), &columns[i].today) != HC_MISSING;
    for (int i = 0; i < sums->columns; i++) {
        hc_sums_column *own = &columns[i];
        if (!progress->period.count) hc_mean_set(&own->period, HC_MISSING); /* A new period has begun. */
        if (counts)
            hc_mean_add(in_baseline ? &own->baseline : &own->period, hc_day_value(rule_of(sums, i), &own->today));
        hc_mean_set(&own->today, HC_MISSING);
    }
    hc_mean_add(&progress->period, 0);
}

static int32_t outcome_of(const hc_release *release, const hc_term *term, const hc_sums_column *own)
{
    if (own->period.count < release->min_days || own->baseline.count < release->min_baseline_days) return HC_MISSING;
    const int32_t above = hc_saturated((int64_t)hc_mean_value(&own->baseline) - term->usual);
    return hc_saturated((int64_t)hc_mean_value(&own->period) - term->usual - hc_fixed_product(term->slope, above));
}

static int32_t covariate_of(const hc_release *release, const hc_term *term, const hc_sums_column *own, hc_wearer wearer)
{
    if (term->source == HC_FROM_COLUMN) return hc_mean_value(release->baseline_end ? &own->baseline : &own->period);
    if (term->source == HC_FROM_AGE) return wearer.age == HC_AGE_UNKNOWN ? HC_MISSING : wearer.age * HC_UNIT;
    return wearer.sex == HC_SEX_MALE ? HC_UNIT : wearer.sex == HC_SEX_FEMALE ? 0 : HC_MISSING;
}

static int32_t standardised(const hc_term *term, int32_t value)
{
    if (value == HC_MISSING) return value;
    const int64_t twice = (int64_t)value + value - term->low - term->high;
    const uint64_t size = (uint64_t)(twice < 0 ? -twice : twice);
    const uint32_t span = (uint32_t)term->high - (uint32_t)term->low;
    const int32_t scaled =
        size < hc_multiply(span, HC_FURTHEST_COVARIATE) ? (int32_t)hc_divide(size * HC_BLOCK_ONE, span) : INT32_MAX;
    return twice < 0 ? -scaled : scaled;
}

static int32_t band_of(const hc_measure *measure, const hc_progress *progress, hc_wearer wearer)
{
    const hc_sums *sums = measure->settings;
    const hc_bands *bands = measure->release->bands;
    if (sums->by) return hc_edges_up_to(bands, hc_mean_value(&columns_of(progress)[sums->columns - 1].period));
    const int32_t answer = bands ? bands->place(bands, progress, wearer, 0) : 0;
    return answer == HC_NO_DATA ? answer : answer >> HC_LEVEL_BITS;
}

int32_t hc_sums_keep(const hc_measure *measure, hc_progress *progress, hc_wearer wearer)
{
    const hc_sums *sums = measure->settings;
    hc_sums_column *columns = columns_of(progress);
    uint32_t *next = (uint32_t *)(columns + sums->columns);
    const uint32_t place = *next < HC_QUEUE_LENGTH ? *next : 0;
    int32_t *kept = place_of(sums, progress, place);
    *next = place + 1;
    for (int i = 0; !progress->period.count && i < sums->columns; i++) hc_mean_set(&columns[i].period, HC_MISSING);
    for (int i = 0; i < sums->outcomes + sums->shape.covariates; i++) {
        const hc_term *term = &sums->terms[i];
        const hc_sums_column *own = term->source == HC_FROM_COLUMN ? &columns[i] : columns;
        *kept++ = standardised(term, i < sums->outcomes ? outcome_of(measure->release, term, own)
                                                        : covariate_of(measure->release, term, own, wearer));
    }
    *kept = band_of(measure, progress, wearer);
    return (int32_t)place;
}

void hc_sums_encode(const hc_measure *measure, const hc_progress *progress, const hc_question *question,
                    uint8_t *report)
{
    const hc_sums *sums = measure->settings;
    const int32_t *kept = place_of(sums, progress, (uint32_t)question->answer), *covariates = kept + sums->outcomes;
    hc_noise noise;
    hc_fresh_noise(&noise, question);
    for (int i = 0; i < sums->outcomes; i++)
        report = hc_block(&sums->shape, kept[i], covariates, covariates[sums->shape.covariates],
                          *hc_noise_take(&noise, 1), report);
}
