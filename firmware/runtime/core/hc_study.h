/* SPDX-License-Identifier: Apache-2.0 */
/* A study as the device sees it. `hushcount build` generates these tables from the lock. */
#ifndef HC_STUDY_H
#define HC_STUDY_H

#include "hc_column.h"
#include "hc_encode.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { HC_MOST_COLUMNS = 32, HC_LOCK_WORDS = 4 };

/* It stays on the device. */
typedef struct {
    uint8_t sex; /* as in hc_rank.h */
    uint8_t age; /* in years */
} hc_wearer;

/* What the wearer is told about a day. */
typedef struct {
    int32_t value;  /* a decile, or an anomaly score */
    uint16_t day;   /* 0 until a day has ended */
    uint8_t reason; /* 0, or why there is no value, as the measure's own header lists */
    uint8_t alert;
} hc_outcome;

/* The start of every measure's stored state. What its kind needs besides comes directly after. */
typedef struct {
    hc_mean period;             /* the value to report; its count is that of the valid days */
    uint16_t boundaries;        /* how many period boundaries the clock has passed, the start of period 0 included */
    uint16_t delay_and_charged; /* HC_DELAY, above a bit that says that a memoised measure has been paid for */
    hc_outcome outcome;         /* last, so that the shown bytes follow it */
} hc_progress;

/* The days from the study's start to this donor's day 0. Every day in the tables below comes that much later. */
#define HC_DELAY(progress) ((uint32_t)(progress)->delay_and_charged >> 1)

/* Readings taken at one time. For a summed column, such as steps, give the increment since the row before. */
typedef struct {
    const int32_t *values; /* one for each of the study's columns, or HC_MISSING */
    uint16_t day;          /* since 1970-01-01, on the wearer's calendar */
    uint16_t minute;       /* since midnight */
} hc_row;

typedef enum { HC_ROUND_DOWN, HC_ROUND_NEAREST, HC_ROUND_RANDOM, HC_ROUND_NONE /* a string's hash */ } hc_rounding;

/* How a period's value becomes an answer: clipped, and placed on `steps` equal steps from `low` to `high`. */
typedef struct {
    int32_t low, high;
    uint16_t steps;
    uint8_t rounding;
} hc_scale;

/* Bands of wearers that a report hides: each has `levels` answers of its own. See hc_bands.h. */
typedef struct hc_bands hc_bands;
struct hc_bands {
    int32_t (*place)(const hc_bands *bands, const hc_progress *progress, hc_wearer wearer, int32_t answer);
    const int32_t *edges;
    uint16_t levels;
    uint8_t edge_count;
};

typedef struct hc_measure hc_measure;

/* For a report of several numbers, which wait in the measure's own state. See hc_sums.h. */
typedef struct {
    int32_t (*keep)(const hc_measure *measure, hc_progress *progress, hc_wearer wearer); /* returns their place */
    void (*encode)(const hc_measure *measure, const hc_progress *progress, const hc_question *question,
                   uint8_t *report);
} hc_vector;

typedef struct {
    hc_encoder *encode;
    const hc_vector *vector; /* in place of `encode` and `scale`, or NULL */
    const hc_bands *bands;   /* or NULL */
    hc_mechanism mechanism;
    hc_scale scale;
    uint32_t digest;
    uint32_t charge;     /* epsilon in millionths: of each report, or of all of them if memoised */
    uint32_t rate;       /* the share of periods that a donor reports, in 2^-HC_COIN_BITS */
    uint32_t first_slot; /* reported periods of the measures before this one, which the schedule runs through first */
    uint16_t start;      /* of period 0, so placed that a period starts when the baseline ends */
    uint16_t end;        /* the day after the last period, which may be short */
    uint16_t every_days, periods;
    uint16_t first_period; /* those before it lie within the baseline, and are neither sent nor charged */
    uint16_t baseline_end; /* the day after the baseline, or 0 if values are reported as they are */
    uint16_t min_baseline_days;
    uint16_t min_days; /* with fewer valid days a period is "no data" */
    uint8_t report_size;
} hc_release;

typedef void hc_add_row(const hc_measure *measure, hc_progress *progress, const hc_row *row);
typedef void hc_end_day(const hc_measure *measure, hc_progress *progress, uint16_t day, hc_wearer wearer);

struct hc_measure {
    hc_add_row *add_row;
    hc_end_day *end_day;       /* or NULL */
    const void *settings;      /* of its kind */
    const uint8_t *columns;    /* where its columns are in a row */
    const hc_release *release; /* NULL if nothing leaves the device */
    uint16_t state_offset;     /* of its hc_progress in the device's state */
    uint16_t shown_size;       /* bytes after that hc_progress which the wearer may read */
};

typedef struct {
    const hc_measure *measures;
    uint32_t name;                /* a hash; the budget belongs to the name, whatever the lock */
    uint32_t lock[HC_LOCK_WORDS]; /* a hash */
    uint32_t epsilon_total;       /* in millionths */
    uint16_t start, end;          /* its first day, and the day after its last */
    uint16_t state_size;          /* a multiple of HC_STORAGE_LINE */
    uint8_t measure_count, column_count;
    bool has_own_days; /* each donor counts from their own day 0 */
} hc_study;

#ifdef __cplusplus
}
#endif
#endif
