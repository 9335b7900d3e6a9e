/* SPDX-License-Identifier: Apache-2.0 */
#ifndef HC_MLP_MOVE_H
#define HC_MLP_MOVE_H

#include "hc_mlp_copy.h"

#ifdef __GNUC__
void hc_mlp1_move(const int8_t *in, int8_t *out, int32_t count);
#endif

/* From first to last, so `out` may overlap `in` from below. A small C library's memmove goes by bytes. */
HC_MLP_INCLUDED void hc_mlp1_move(const int8_t *in, int8_t *out, int32_t count)
{
    const int8_t *const end = in + count;
#ifdef __GNUC__
    typedef struct __attribute__((may_alias)) {
        uint32_t a, b, c, d;
    } words;
    if (count >= 16 && ((uintptr_t)in | (uintptr_t)out) % 4 == 0) {
        const int8_t *const last = in + (count & ~15);
        do {
            const words *from = (const void *)in;
            words *to = (void *)out;
            const uint32_t a = from->a, b = from->b, c = from->c, d = from->d;
            to->a = a, to->b = b, to->c = c, to->d = d;
            out += 16;
        } while ((in += 16) != last);
    }
#endif
    if (in != end) hc_mlp1_copy(in, out, (int32_t)(end - in), 1, 1);
}

#endif
