/* SPDX-License-Identifier: Apache-2.0 */
/* Long arithmetic for the runtime's own use. On the M0 the compiler's division would cost some 700 bytes, and its
 * multiplication uses r9, which a platform may reserve. */
#ifndef HC_DIVIDE_H
#define HC_DIVIDE_H

#include <stdint.h>

#if defined(__GNUC__) && defined(__ARM_ARCH_ISA_THUMB) && __ARM_ARCH_ISA_THUMB == 1
/* Inlined, it would take its callers' few registers. */
static __attribute__((noinline, unused)) uint64_t hc_multiply(uint32_t a, uint32_t b)
{
    uint32_t first = (a >> 16) * (b & 0xFFFF) + ((a & 0xFFFF) * (b & 0xFFFF) >> 16);
    uint32_t second = (a & 0xFFFF) * (b >> 16) + (first & 0xFFFF);
    return (uint64_t)((a >> 16) * (b >> 16) + (first >> 16) + (second >> 16)) << 32 | a * b;
}
#else
static inline uint64_t hc_multiply(uint32_t a, uint32_t b)
{
    return (uint64_t)a * b;
}
#endif

/* The quotient must fit 32 bits. */
static inline uint32_t hc_divide(uint64_t number, uint32_t divisor)
{
    uint32_t remainder = (uint32_t)(number >> 32), quotient = (uint32_t)number;
    for (int bit = 0; bit < 32; bit++) {
        uint32_t carry = remainder >> 31;
        remainder = remainder << 1 | quotient >> 31;
        uint32_t fits = carry | (remainder >= divisor);
        remainder -= divisor & (0u - fits);
        quotient = quotient << 1 | fits;
    }
    return quotient;
}

#endif
