/* Loops around hc_rank.c, so that Python makes one call for a whole table. They never run on a device.
 *
 * In this library a scenario's `infer` points to a `network`. */
#include "hc_rank.h"
#include "network.h"

enum {
    HC_HOST_NOT_LAST = 255,              /* the reason in a row that does not end its day */
    HC_HOST_IMPOSSIBLE = -2147483647 - 1 /* the value of an impossible day */
};

/* Readings in order of person and day, and what each day's last row gets. */
typedef struct {
    const uint32_t *person;
    const int32_t *day, *value;
    const uint8_t *sex, *age;
    int32_t *day_value;
    uint8_t *reason, *decile;
} hc_host_rows;

/* One device for each person. */
void hc_host_rank_rows(const hc_ranker *ranker, const hc_host_rows *rows, int64_t count);

/* The figure that is ranked, for the `length` plausible days from each of `starts`. */
void hc_host_aggregates(const hc_ranker *ranker, const int32_t *days, const int32_t *starts, int64_t count,
                        uint32_t length, int64_t *figures);

/* These take `count` weeks of seven plausible days. */
void hc_host_rank(const hc_ranker *ranker, int scenario, const int32_t *weeks, int64_t count, uint8_t *deciles);
void hc_host_inputs(const hc_ranker *ranker, int scenario, const int32_t *weeks, int64_t count, int8_t *inputs);

/* From what hc_host_inputs gives, for a scenario with a network. */
void hc_host_infer(const hc_ranker *ranker, int scenario, const int8_t *inputs, int64_t count, uint8_t *deciles);
