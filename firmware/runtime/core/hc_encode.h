/* SPDX-License-Identifier: Apache-2.0 */
/* The mechanisms that turn a true answer into a noisy report. No branch or address depends on the answer or the key.
 *
 * An answer is a level in 16.16 fixed point, or a string's hash, or HC_NO_DATA. These functions charge no budget:
 * firmware releases reports through hc_device.h. */
#ifndef HC_ENCODE_H
#define HC_ENCODE_H

#include "hc_noise.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    HC_NO_DATA = -1,       /* as an int32_t answer; every other answer is 0 or more */
    HC_LEVEL_BITS = 16,    /* the fraction bits of a level */
    HC_COIN_BITS = 31,     /* `keep` counts in 2^-31 */
    HC_CHANCE_BITS = 8,    /* `flip`, `if_clear` and `if_set` count in 2^-8 */
    HC_MOST_HASHES = 8,    /* Bloom bits for one answer */
    HC_SUBSET_LEVELS = 30, /* the most; with "no data", a subset fits in 31 bits */
    HC_MOST_LEVELS = 1023, /* with "no data", 1,024 bits */
    HC_REPORT_MAX = 129    /* those bits and a cohort */
};

typedef struct {
    uint32_t keep;     /* window: the chance of the answer's own window; unary and subset: of forcing its bit to 1 */
    uint16_t levels;   /* levels or Bloom bits; "no data" comes after them */
    uint16_t window;   /* window: outputs that stand for one answer; 1 is generalised randomised response */
    uint16_t flip;     /* RAPPOR: f / 2, the permanent response's chance of inverting a bit */
    uint16_t if_clear; /* RAPPOR's p, and unary's chance of noise in any bit */
    uint16_t if_set;   /* RAPPOR's q */
    uint16_t cohorts;  /* RAPPOR; with more than one, a report ends with its cohort */
    uint8_t hashes;    /* RAPPOR's h; 0 gives each level its own bit */
    uint8_t memoised;  /* RAPPOR: the permanent response is the same in every period */
    uint8_t members;   /* subset: the bits that are set, fewer than HC_NOISE_WORDS and at most `levels` */
} hc_mechanism;

/* Everything that decides a report. The same question gives the same bytes. */
typedef struct {
    uint32_t key[HC_KEY_WORDS];
    uint32_t digest; /* of the measure */
    uint16_t measure;
    uint16_t period;
    int32_t answer;
} hc_question;

typedef void hc_encoder(const hc_mechanism *mechanism, const hc_question *question, uint8_t *report);

/* Square wave and generalised randomised response: an output below levels + 2 * window - 1, in two bytes,
 * low byte first. A level's fraction is rounded at random, which keeps means unbiased. */
void hc_encode_window(const hc_mechanism *mechanism, const hc_question *question, uint8_t *report);

/* One-time RAPPOR: levels + 1 bits, lowest first. */
void hc_encode_unary(const hc_mechanism *mechanism, const hc_question *question, uint8_t *report);

/* Subset selection: levels + 1 bits, lowest first, of which exactly `members` are set. */
void hc_encode_subset(const hc_mechanism *mechanism, const hc_question *question, uint8_t *report);

/* RAPPOR with permanent and instantaneous response: levels + 1 bits, lowest first, then any cohort. */
void hc_encode_rappor(const hc_mechanism *mechanism, const hc_question *question, uint8_t *report);

/* Which of `bits` Bloom bits the cohort's hash number `hash` sets for an answer. */
uint32_t hc_bloom_bit(int32_t answer, uint32_t cohort, uint32_t hash, uint32_t bits);

/* Start the random words of this question's report. */
void hc_fresh_noise(hc_noise *noise, const hc_question *question);

/* A number below 2^HC_COIN_BITS that depends on the key alone, for the schedule. */
uint32_t hc_key_phase(const hc_question *question);

#ifdef __cplusplus
}
#endif
#endif
