/* SPDX-License-Identifier: Apache-2.0 */
#include "hc_block.h"

#include "hc_divide.h"

enum { ONE = HC_BLOCK_ONE, BITS = 16, THIRD = ONE / 3 };

/* The running total of the sizes is rounded, and not each number. That is as unbiased, and keeps the total. */
typedef struct {
    uint8_t *next;
    uint32_t bound, offset, total, rounded;
} rounding;

static uint32_t size_of(int32_t number)
{
    return number < 0 ? 0u - (uint32_t)number : (uint32_t)number;
}

static int32_t clipped(int32_t number, int32_t most)
{
    return number > most ? most : number < -most ? -most : number;
}

int32_t hc_fixed_product(int32_t a, int32_t b)
{
    const int64_t size = (int64_t)(hc_multiply(size_of(a), size_of(b)) >> BITS);
    return hc_saturated((a < 0) == (b < 0) ? size : -size);
}

static void put(rounding *r, int32_t weight, int32_t factor)
{
    const uint32_t size = size_of(hc_fixed_product(weight, factor)), room = r->bound - r->total, before = r->rounded;
    r->total += size < room ? size : room;
    r->rounded = (hc_divide(hc_multiply(r->total, HC_BLOCK_NORM << BITS), r->bound) + r->offset) >> BITS;
    *r->next++ = (uint8_t)(HC_BLOCK_NORM + (factor < 0 ? before - r->rounded : r->rounded - before));
}

static int32_t weight_of(const hc_block_shape *shape, const int32_t *z)
{
    uint32_t load = 0;
    for (int i = 0; i < shape->covariates; i++) {
        load += 4 * size_of(z[i]);
        for (int j = i; j < shape->covariates; j++) load += size_of(hc_fixed_product(z[i], z[j]));
    }
    return load > shape->most_load ? (int32_t)hc_divide((uint64_t)shape->most_load << BITS, load) : ONE;
}

uint8_t *hc_block(const hc_block_shape *shape, int32_t outcome, const int32_t *covariates, int32_t band,
                  uint32_t random, uint8_t *numbers)
{
    const int count = shape->covariates;
    const int32_t p = clipped(outcome, ONE);
    int32_t z[HC_MOST_COVARIATES] = {0};
    bool has_data = outcome != HC_MISSING;
    for (int i = 0; i < count; i++) {
        has_data &= covariates[i] != HC_MISSING;
        z[i] = clipped(covariates[i], HC_FURTHEST_COVARIATE * ONE);
    }
    const int32_t weight = has_data ? weight_of(shape, z) : 0;

    rounding r = {numbers, shape->bound, random >> BITS, 0, 0};
    for (int each = 0; each < shape->bands; each++) {
        const int32_t w = each == band ? weight : 0;
        put(&r, w, p);
        /* With one band the reports' number is known, so only what is lacking of it need be sent. */
        put(&r, ONE, shape->bands > 1 ? hc_fixed_product(w, THIRD) : w - ONE);
        put(&r, w, (ONE - hc_fixed_product(p, p)) / 2);
        for (int i = 0; i < count; i++) put(&r, w, hc_fixed_product(p, z[i]));
        for (int i = 0; i < count; i++) put(&r, w, hc_fixed_product(z[i], THIRD));
        for (int i = 0; i < count; i++)
            for (int j = i; j < count; j++) put(&r, w, hc_fixed_product(hc_fixed_product(z[i], z[j]), THIRD));
    }
    return r.next;
}
