/* SPDX-License-Identifier: Apache-2.0 */
/* Prio3Histogram and Prio3SumVec as in drafts 18 to 20 of draft-irtf-cfrg-vdaf, whose encodings these are.
 *
 * No branch or address depends on a measurement, a share or a seed. The exception is the draft's own: one random field
 * element in 2^59 is drawn again. This code has had no outside review. */
#ifndef HC_PRIO3_H
#define HC_PRIO3_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    HC_PRIO3_ELEMENT = 16, /* bytes, like the next five */
    HC_PRIO3_NONCE = 16,
    HC_PRIO3_SEED = 32,         /* also the verification key and the verifier message */
    HC_PRIO3_PUBLIC_SHARE = 64, /* for two servers, like HC_PRIO3_RANDOM; both grow in proportion */
    HC_PRIO3_HELPER_SHARE = 64,
    HC_PRIO3_RANDOM = 128,
    HC_PRIO3_MOST_CHUNKS = 15, /* the buckets, or the bits of all the numbers, over `chunk_length`, rounded up */
    HC_PRIO3_LEADER = 0,
    HC_PRIO3_HELPER = 1
};

typedef struct {
    const uint8_t *context;
    uint16_t context_size;
    uint16_t length; /* buckets or numbers */
    uint16_t chunk_length;
    uint8_t servers;          /* 2 or more, the first of which leads. hushcount has 2 */
    uint16_t max_measurement; /* of each number in a vector, or 0 for a histogram */
} hc_prio3;

/* In bytes. The first is 0 for parameters that are out of range, and then nothing else may be called. */
uint32_t hc_prio3_leader_size(const hc_prio3 *vdaf);
uint32_t hc_prio3_verifier_size(const hc_prio3 *vdaf);

/* Split a bucket, which is below `length`. The nonce and `random` must be fresh from a secure generator. */
void hc_prio3_shard(const hc_prio3 *vdaf, uint32_t bucket, const uint8_t *nonce, const uint8_t *random,
                    uint8_t *public_share, uint8_t *leader_share, uint8_t *helper_shares);

/* The same for `length` numbers, none above `max_measurement`. */
void hc_prio3_shard_vector(const hc_prio3 *vdaf, const uint16_t *numbers, const uint8_t *nonce, const uint8_t *random,
                           uint8_t *public_share, uint8_t *leader_share, uint8_t *helper_shares);

/* A helper's share in the size and form of the leader's. The functions below take either as `share`. */
void hc_prio3_expand(const hc_prio3 *vdaf, uint8_t server, const uint8_t *helper_share, uint8_t *share);

/* These three return false for a report that must be dropped. Verify a report under one key only. */
bool hc_prio3_verify_init(const hc_prio3 *vdaf, const uint8_t *key, uint8_t server, const uint8_t *nonce,
                          const uint8_t *public_share, const uint8_t *share, uint8_t *verifier_share, uint8_t *seed);
bool hc_prio3_decide(const hc_prio3 *vdaf, const uint8_t *const *verifier_shares, uint8_t *message);
bool hc_prio3_verify_next(const uint8_t *seed, const uint8_t *message);

/* Add a verified share to `length` field elements. */
void hc_prio3_aggregate(const hc_prio3 *vdaf, const uint8_t *share, uint8_t *sums);

#ifdef __cplusplus
}
#endif
#endif
