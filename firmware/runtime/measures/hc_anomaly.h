/* SPDX-License-Identifier: Apache-2.0 */
/* The kind `anomaly`: how far a day's curves lie from those of a reference. A period's value is whether any day was
 * unusual. docs/design/methods.md has the method; the toolchain checks every bound that is given here. */
#ifndef HC_ANOMALY_H
#define HC_ANOMALY_H

#include "hc_study.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    HC_ANOMALY_MOST_FEATURES = 64,
    HC_ANOMALY_TOP_LEVEL = 32767, /* readings become levels from 0 to this */
    HC_ANOMALY_ROOT = 32,         /* in place of a shift: take the fourth root */
    HC_ANOMALY_RATE_BITS = 21,    /* enough to divide any minute of the day exactly by multiplying */
    HC_ANOMALY_DEVIATION = 64,    /* one standard deviation of a feature */
    HC_ANOMALY_FARTHEST = 1023,   /* features are clipped to this, either way */
    HC_ANOMALY_CENTRE_STEP = 8,
    HC_ANOMALY_NO_SCORE = -1,
    HC_ANOMALY_DIRECTION_BITS = 7,
    /* Within these limits no sum overflows. */
    HC_ANOMALY_MAX_DIRECTIONS = 16,
    HC_ANOMALY_MAX_CENTRES = 8,
    HC_ANOMALY_MAX_GAIN = 32767,
    HC_ANOMALY_MAX_PENALTY = 67108864
};

/* In hc_outcome.reason. */
typedef enum { HC_ANOMALY_SCORED = 0, HC_ANOMALY_TOO_MANY_GAPS = 1 } hc_anomaly_reason;

typedef struct {
    int32_t least, most; /* a reading outside these is a gap, as HC_MISSING is */
    int32_t origin;      /* the reading at level 0 */
    uint16_t roughness;  /* the usual change in level from one reading to the next; at most the top level */
    uint16_t changes;    /* how many of those a usual day has; at most 1440 */
    uint8_t shift;       /* from readings to levels */
    uint8_t reach;       /* roughness uses only readings that are at most this many samples apart */
} hc_anomaly_sensor;

typedef struct {
    uint16_t middle;
    uint16_t gain; /* in 256ths */
} hc_anomaly_scale;

/* Each sensor has a feature for its mean in each block of the day, and then one for its roughness. */
typedef struct {
    const hc_anomaly_sensor *sensors;
    const hc_anomaly_scale *scales;   /* one for each feature */
    const int8_t *directions;         /* rows of features, no longer than 1, along which people differ anyway */
    const int8_t *centres;            /* rows of features: the usual kinds of day */
    const uint32_t *penalties;        /* for each centre, added to the squared distance */
    uint32_t sample_rate, block_rate; /* samples to a minute, and blocks to a sample */
    int32_t threshold;                /* a higher score is an alert */
    uint16_t first_minute, samples;
    uint16_t fewest_samples; /* at least 1; a block whose readings stand for fewer is a gap */
    uint16_t gap;            /* what a missing feature adds to the squared distance */
    uint16_t gain;           /* from squared distance to score, in 65536ths. A typical day scores HC_UNIT. */
    uint8_t sensor_count, blocks, features, fewest_features, direction_count, centre_count;
} hc_detector;

/* The state of the current day is one of these for each sensor, a uint16_t for each feature, which is 0 for a gap, and
 * one for the block that is open. It starts as zeros. In a measure's state it comes after the `shown_size` bytes. */
typedef struct {
    uint32_t sum, rough_sum;
    uint16_t count, rough_count;
    uint16_t level, then; /* of the last reading */
} hc_anomaly_track;

/* Rows come in order of time. Of a sensor's readings within one sample's minutes, the first counts. */
void hc_anomaly_add_row(const hc_measure *measure, hc_progress *progress, const hc_row *row);
void hc_anomaly_end_day(const hc_measure *measure, hc_progress *progress, uint16_t day, hc_wearer wearer);

/* The steps of hc_anomaly_end_day follow. This one completes the day's features, and returns them. */
const uint16_t *hc_anomaly_features(const hc_detector *detector, hc_anomaly_track *tracks);

/* Gives the day's `point` among the centres, and its score, or HC_ANOMALY_NO_SCORE if it has too many gaps. */
int32_t hc_anomaly_score(const hc_detector *detector, const uint16_t *features, int16_t *point);

/* Both of those; then it notes the outcome and clears the day. */
void hc_anomaly_evaluate(const hc_measure *measure, hc_progress *progress, uint16_t day, int16_t *point);

#ifdef __cplusplus
}
#endif
#endif
