/* SPDX-License-Identifier: Apache-2.0 */
/* The kernels that compiled networks call. They trust their tables, which only the compiler writes.
 *
 * The 1 in `hc_mlp1_` is the format of those tables, so that folders of different formats cannot be confused.
 * A vector of `sums` has one word in front: an offset that is still to be subtracted from every sum. */
#ifndef HC_MLP_H
#define HC_MLP_H

#include <stdint.h>

#include "hc_mlp_steps.h"
#include "hc_mlp_target.h"

/* The assembly borrows every register, so an interrupt would see a reserved one changed. No macro tells of -ffixed-r9
 * or its like, so this function asks the compiler for three of r8-r11: it reaches r11 only if it must pass one over.
 * Nothing calls it. At -Os GCC gives Thumb-1 none of them, so it is asked for Thumb-2, and for no instructions at all.
 * Older versions are left alone there, as some do not switch back. */
#if defined(HC_MLP_M3) || (defined(HC_MLP_M0) && (defined(__clang__) || __GNUC__ >= 12))
#if !defined(HC_MLP_M3) && !defined(__clang__)
__attribute__((target("arch=armv8-m.main"), naked, no_instrument_function, no_profile_instrument_function,
               no_stack_protector))
#endif
__attribute__((used, section(".text.hc_mlp_check_registers"))) static void hc_mlp_check_registers(void)
{
    int a, b, c;
    __asm__ volatile(".irp given, %0, %1, %2\n .irp last, r11, fp\n .ifc \\given, \\last\n"
                     ".error \"this build reserves a register, such as r9, that hushcount's assembly uses; "
                     "add -DHC_MLP_PORTABLE\"\n"
                     ".endif\n .endr\n .endr"
                     : "=h"(a), "=h"(b), "=h"(c)
                     :
                     : "r12", "lr");
}
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The work of one call: some inputs of a layer, and all its outputs. */
typedef struct {
    const uint32_t *weights;
    const int32_t *bias; /* sums to start from, or null to add to the sums so far */
    uint32_t first_input;
    uint32_t inputs;
    uint32_t outputs; /* padded to whole blocks */
    uint32_t limit;   /* see each kernel */
} hc_mlp_part;

void hc_mlp1_compact(const int8_t *in, int8_t *out, const uint32_t *layers, int32_t *scratch);
void hc_mlp1_dense_m0(const int8_t *in, int32_t *sums, const hc_mlp_part *part, int32_t *scratch);
void hc_mlp1_dense_m3(const int8_t *in, int32_t *sums, const hc_mlp_part *part);
void hc_mlp1_sparse_m0(int32_t *sums_before, int32_t *sums, const hc_mlp_part *part, int32_t *scratch);
void hc_mlp1_sparse_m3(int32_t *sums_before, int32_t *sums, const hc_mlp_part *part, int32_t *scratch);
void hc_mlp1_finish(const int32_t *sums, int8_t *out, const uint32_t *neurons);

#ifdef __cplusplus
}
#endif
#endif
