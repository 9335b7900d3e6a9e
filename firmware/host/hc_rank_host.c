#include "hc_rank_host.h"

#include <string.h>

#define NETWORK_OF(infer) ((const network *)(uintptr_t)(infer))
#define HC_RANK_INFER(infer, inputs, scores) network_infer(NETWORK_OF(infer), inputs, scores)

/* One unit, so that the compiler can inline the runtime into these loops. */
#include "hc_column.c"
#include "hc_rank.c"

/* Networks run several times faster on many rows at once, so weeks queue by scenario. */
enum { BATCH = 128 };

typedef struct {
    int32_t weeks[BATCH][HC_WEEK_DAYS];
    int64_t rows[BATCH];
    int count;
} queue;

static int batch_size(int64_t left)
{
    return left < BATCH ? (int)left : BATCH;
}

__attribute__((flatten)) void hc_host_aggregates(const hc_ranker *ranker, const int32_t *days, const int32_t *starts,
                                                 int64_t count, uint32_t length, int64_t *figures)
{
    for (int64_t i = 0; i < count; i++) figures[i] = aggregate(ranker, days + starts[i], length);
}

__attribute__((flatten)) void hc_host_inputs(const hc_ranker *ranker, int scenario, const int32_t *weeks, int64_t count,
                                             int8_t *inputs)
{
    for (int64_t i = 0; i < count; i++) {
        hc_rank_inputs(ranker, &ranker->scenarios[scenario], weeks + i * HC_WEEK_DAYS, inputs + i * HC_WEEK_DAYS);
    }
}

__attribute__((flatten)) void hc_host_infer(const hc_ranker *ranker, int scenario, const int8_t *inputs, int64_t count,
                                            uint8_t *deciles)
{
    int8_t batch[BATCH * HC_WEEK_DAYS + NETWORK_SPARE], scores[BATCH * HC_RANK_MOST_BINS + NETWORK_SPARE];
    for (int64_t first = 0; first < count; first += BATCH) {
        int size = batch_size(count - first);
        memcpy(batch, inputs + first * HC_WEEK_DAYS, (size_t)size * HC_WEEK_DAYS);
        network_infer_rows(NETWORK_OF(ranker->scenarios[scenario].infer), batch, scores, (uint32_t)size);
        for (int i = 0; i < size; i++) deciles[first + i] = hc_rank_best(ranker, scores + i * ranker->bins);
    }
}

__attribute__((flatten)) void hc_host_rank(const hc_ranker *ranker, int scenario, const int32_t *weeks, int64_t count,
                                           uint8_t *deciles)
{
    if (!ranker->scenarios[scenario].infer) {
        for (int64_t i = 0; i < count; i++) {
            deciles[i] = hc_rank_days(ranker, &ranker->scenarios[scenario], weeks + i * HC_WEEK_DAYS);
        }
        return;
    }
    int8_t inputs[BATCH * HC_WEEK_DAYS];
    for (int64_t first = 0; first < count; first += BATCH) {
        hc_host_inputs(ranker, scenario, weeks + first * HC_WEEK_DAYS, batch_size(count - first), inputs);
        hc_host_infer(ranker, scenario, inputs, batch_size(count - first), deciles + first);
    }
}

static void flush(const hc_ranker *ranker, queue *waiting, int scenario, uint8_t *decile_of_row)
{
    uint8_t deciles[BATCH];
    hc_host_rank(ranker, scenario, (const int32_t *)waiting->weeks, waiting->count, deciles);
    for (int i = 0; i < waiting->count; i++) decile_of_row[waiting->rows[i]] = deciles[i];
    waiting->count = 0;
}

__attribute__((flatten)) void hc_host_rank_rows(const hc_ranker *ranker, const hc_host_rows *rows, int64_t count)
{
    queue queues[ranker->scenario_count + 1];
    memset(queues, 0, sizeof queues);
    hc_week week = {0};
    for (int64_t i = 0; i < count; i++) {
        int last_of_person = i + 1 == count || rows->person[i + 1] != rows->person[i];
        hc_week_add(ranker, &week, rows->day[i], rows->value[i]);
        rows->reason[i] = HC_HOST_NOT_LAST;
        rows->decile[i] = 0;
        if (!last_of_person && rows->day[i + 1] == rows->day[i]) continue;

        rows->day_value[i] = week.impossible & 1 ? HC_HOST_IMPOSSIBLE : week.days[HC_WEEK_DAYS - 1];
        const hc_scenario *scenario = hc_rank_scenario(ranker, rows->sex[i], rows->age[i]);
        rows->reason[i] = (uint8_t)hc_rank_check(ranker, scenario, &week, rows->day[i]);
        if (rows->reason[i] == HC_RANKED) {
            int index = (int)(scenario - ranker->scenarios);
            queue *waiting = &queues[index];
            memcpy(waiting->weeks[waiting->count], week.days, sizeof week.days);
            waiting->rows[waiting->count] = i;
            if (++waiting->count == BATCH) flush(ranker, waiting, index, rows->decile);
        }
        if (last_of_person) week = (hc_week){0};
    }
    for (int index = 0; index < ranker->scenario_count; index++) flush(ranker, &queues[index], index, rows->decile);
}
