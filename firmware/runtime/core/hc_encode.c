/* SPDX-License-Identifier: Apache-2.0 */
#include "hc_encode.h"

enum { STREAM_FRESH, STREAM_PERMANENT, STREAM_PHASE };

/* The answer is part of the nonce. Were a period ever answered twice, the two reports would still have
 * independent noise, and their difference would not show the answers. */
static void start(hc_noise *noise, const hc_question *question, uint32_t stream, uint32_t period)
{
    const uint32_t place[4] = {stream << 30 | (uint32_t)question->measure << 14, question->digest, period,
                               (uint32_t)question->answer};
    hc_noise_start(noise, question->key, place);
}

/* All ones if a < b, for numbers up to 2^31 that differ by less than that. */
static uint32_t below(uint32_t a, uint32_t b)
{
    uint32_t mask = 0u - ((a - b) >> 31);
#ifdef __GNUC__
    __asm__("" : "+r"(mask)); /* hides that this is a truth value, which the compiler could branch on */
#endif
    return mask;
}

static uint32_t pick(uint32_t mask, uint32_t if_ones, uint32_t if_zero)
{
    return if_zero ^ (mask & (if_ones ^ if_zero));
}

static uint32_t lacks_data(int32_t answer)
{
    return below((uint32_t)answer, 0);
}

/* floor(word * count / 2^32) for a count below 2^16. The M3's long multiply would take a time that depends on it. */
static uint32_t uniform(uint32_t word, uint32_t count)
{
    return ((word >> 16) * count + ((word & 0xFFFF) * count >> 16)) >> 16;
}

/* The part of a one-hot vector that starts at bit `first`. */
static uint32_t one_hot(uint32_t bit, uint32_t first)
{
    return below((bit ^ first) >> 5, 1) & 1u << (bit & 31);
}

static uint32_t own_bit(const hc_mechanism *mechanism, int32_t answer)
{
    return pick(lacks_data(answer), mechanism->levels, (uint32_t)answer >> HC_LEVEL_BITS);
}

/* How many random bits a chance needs: its binary digits, without the zeros at the end. */
static uint32_t digits(uint32_t chance)
{
    uint32_t count = HC_CHANCE_BITS;
    for (; count && !(chance & 1); chance >>= 1) count--;
    return count;
}

/* 32 independent bits, each set with chance `numerator` / 2^count. From the last binary digit to the first,
 * OR with a random word takes a chance c to (1 + c) / 2, and AND takes it to c / 2. */
static uint32_t biased(const uint32_t *random, uint32_t count, uint32_t numerator)
{
    uint32_t bits = 0;
    for (const uint32_t *end = random + count; random != end; numerator >>= 1)
        bits = numerator & 1 ? bits | *random++ : bits & *random++;
    return bits | (0u - numerator); /* a digit is left only if the chance is 1 */
}

/* Append up to 32 of the `left` bits that the report still lacks. Spare bits are zero. */
static uint8_t *put_bits(uint8_t *report, uint32_t bits, uint32_t left)
{
    if (left >= 32) {
        report[0] = (uint8_t)bits;
        report[1] = (uint8_t)(bits >> 8);
        report[2] = (uint8_t)(bits >> 16);
        report[3] = (uint8_t)(bits >> 24);
        return report + 4;
    }
    bits &= (1u << left) - 1;
    for (uint32_t done = 0; done < left; done += 8) *report++ = (uint8_t)(bits >> done);
    return report;
}

void hc_encode_window(const hc_mechanism *mechanism, const hc_question *question, uint8_t *report)
{
    hc_noise noise;
    start(&noise, question, STREAM_FRESH, question->period);
    const uint32_t *random = hc_noise_take(&noise, 3);

    uint32_t no_data_window = mechanism->levels + mechanism->window - 1u;
    uint32_t level = ((uint32_t)question->answer + (random[0] >> (32 - HC_LEVEL_BITS))) >> HC_LEVEL_BITS;
    uint32_t kept = below(random[1] >> 1, mechanism->keep);
    uint32_t first = kept & pick(lacks_data(question->answer), no_data_window, level);
    uint32_t output = first + uniform(random[2], mechanism->window + (~kept & no_data_window));
    report[0] = (uint8_t)output;
    report[1] = (uint8_t)(output >> 8);
}

void hc_encode_unary(const hc_mechanism *mechanism, const hc_question *question, uint8_t *report)
{
    hc_noise noise;
    start(&noise, question, STREAM_FRESH, question->period);
    uint32_t kept = below(*hc_noise_take(&noise, 1) >> 1, mechanism->keep);
    uint32_t bit = own_bit(mechanism, question->answer) | ~kept << 16; /* if not kept, far past the report's end */

    uint32_t count = digits(mechanism->if_clear), width = mechanism->levels + 1u;
    uint32_t chance = (uint32_t)mechanism->if_clear >> (HC_CHANCE_BITS - count);
    for (uint32_t first = 0; first < width; first += 32) {
        uint32_t bits = biased(hc_noise_take(&noise, count), count, chance);
        report = put_bits(report, bits | one_hot(bit, first), width - first);
    }
}

void hc_encode_subset(const hc_mechanism *mechanism, const hc_question *question, uint8_t *report)
{
    hc_noise noise;
    start(&noise, question, STREAM_FRESH, question->period);
    const uint32_t *random = hc_noise_take(&noise, mechanism->members + 1u);
    uint32_t width = mechanism->levels + 1u, kept = below(*random++ >> 1, mechanism->keep);
    uint32_t first = pick(kept, own_bit(mechanism, question->answer), uniform(*random++, width));

    /* Floyd's algorithm draws the other members without repeats, as distances round from the first. */
    uint32_t set = 1;
    for (uint32_t last = width + 1u - mechanism->members; last < width; last++) {
        uint32_t drawn = 2u << uniform(*random++, last);
        set |= pick(below(0, set & drawn), 1u << last, drawn);
    }
    put_bits(report, set << (first & 31) | set >> ((width - first) & 31),
             width); /* in range even for a forged record */
}

uint32_t hc_bloom_bit(int32_t answer, uint32_t cohort, uint32_t hash, uint32_t bits)
{
    /* Public, so it need only mix well. The multipliers are those of MurmurHash3's finaliser. */
    uint32_t mixed = (uint32_t)answer ^ (cohort * HC_MOST_HASHES + hash + 1) * 0x9E3779B9u;
    mixed = (mixed ^ mixed >> 16) * 0x85EBCA6Bu;
    mixed = (mixed ^ mixed >> 13) * 0xC2B2AE35u;
    return uniform(mixed ^ mixed >> 16, bits);
}

void hc_encode_rappor(const hc_mechanism *mechanism, const hc_question *question, uint8_t *report)
{
    hc_noise permanent, fresh;
    start(&permanent, question, STREAM_PERMANENT, mechanism->memoised ? 0 : question->period);
    start(&fresh, question, STREAM_FRESH, question->period);
    uint32_t cohort = uniform(*hc_noise_take(&permanent, 1), mechanism->cohorts);

    uint32_t set[HC_MOST_HASHES], set_count = mechanism->hashes ? mechanism->hashes : 1;
    set[0] = own_bit(mechanism, question->answer);
    for (uint32_t i = 0; i < mechanism->hashes; i++)
        set[i] = pick(lacks_data(question->answer), mechanism->levels,
                      hc_bloom_bit(question->answer, cohort, i, mechanism->levels));

    uint32_t flips = digits(mechanism->flip), draws = digits(mechanism->if_clear | mechanism->if_set);
    uint32_t unused = HC_CHANCE_BITS - draws, width = mechanism->levels + 1u;
    for (uint32_t first = 0; first < width; first += 32) {
        uint32_t bits = 0;
        for (uint32_t i = 0; i < set_count; i++) bits |= one_hot(set[i], first);
        bits ^= biased(hc_noise_take(&permanent, flips), flips, (uint32_t)mechanism->flip >> (HC_CHANCE_BITS - flips));

        /* Each bit uses one of the two chances, so both can come from the same random words. */
        const uint32_t *random = hc_noise_take(&fresh, draws);
        bits = pick(bits, biased(random, draws, (uint32_t)mechanism->if_set >> unused),
                    biased(random, draws, (uint32_t)mechanism->if_clear >> unused));
        report = put_bits(report, bits, width - first);
    }
    if (mechanism->cohorts > 1) *report = (uint8_t)cohort;
}

void hc_fresh_noise(hc_noise *noise, const hc_question *question)
{
    start(noise, question, STREAM_FRESH, question->period);
}

uint32_t hc_key_phase(const hc_question *question)
{
    hc_noise noise;
    start(&noise, question, STREAM_PHASE, 0);
    return *hc_noise_take(&noise, 1) >> (32 - HC_COIN_BITS);
}
