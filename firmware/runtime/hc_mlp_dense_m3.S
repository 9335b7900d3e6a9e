/* hc_mlp1_dense_m3(in, sums, part, scratch): inputs of any size, with one multiply for two weights.
 *
 * The upper half of (w0 + (w1 << 16)) * (x1 + (x0 << 16)) is w0 * x0 + w1 * x1, less a borrow if the lower half is
 * negative. Adding -2^15 makes that borrow certain, and the bias repays it. The weights come in blocks of four
 * outputs, with a word for each output and pair of inputs, and the inputs are padded to a multiple of eight. */
#include "hc_mlp_thumb.h"
#ifdef HC_MLP_M3

    .equ VALUES, 0
    .equ SUMS, 4
    .equ SUMS_END, 8
    .equ FRAME, 12

.macro TWO_WEIGHTS word, sum
    mla \word, \word, r2, r12
    add \sum, \sum, \word, asr #16
.endm

.macro TWO_COLUMNS pair
    ldr r2, [r0, #4 * \pair]
    ldr r3, [r1, #16 * \pair]
    ldr r4, [r1, #16 * \pair + 4]
    ldr r5, [r1, #16 * \pair + 8]
    ldr r6, [r1, #16 * \pair + 12]
    TWO_WEIGHTS r3, r8
    TWO_WEIGHTS r4, r9
    TWO_WEIGHTS r5, r10
    TWO_WEIGHTS r6, r11
.endm

FUNCTION hc_mlp1_dense_m3, FRAME
    str r3, [sp, #VALUES]
    ldr r4, [r2, #PART_INPUTS]
    adds r5, r4, #7
    lsrs r5, #3
    add lr, r3, r5, lsl #4      /* The padding is left as it is, since its weights are zero. */
    b .Lmore_inputs
.Lpack:
    ldrsb r5, [r0]
    ldrsb r6, [r0, #1]
    adds r0, #2
    add r6, r6, r5, lsl #16
    str r6, [r3], #4
.Lmore_inputs:
    subs r4, #2
    bge .Lpack
    adds r4, #1
    bne .Lpacked
    ldrsb r5, [r0]
    lsls r5, #16
    str r5, [r3]
.Lpacked:

    ldr r7, [r2, #PART_BIAS]
    ldr r4, [r2, #PART_OUTPUTS]
    ldr r0, [r7], #4
    str r0, [r1], #4
    add r4, r1, r4, lsl #2
    str r1, [sp, #SUMS]
    str r4, [sp, #SUMS_END]
    ldr r1, [r2, #PART_WEIGHTS]
    ldr r0, [sp, #VALUES]
    movw r12, #0x7fff
    mvn r12, r12
.Lblock:                        /* r0: pairs of inputs.  lr: their end.  r1: weights.  r7: biases */
    ldm r7!, {r8-r11}
.Lcolumns:
    TWO_COLUMNS 0
    TWO_COLUMNS 1
    TWO_COLUMNS 2
    TWO_COLUMNS 3
    adds r0, #16
    adds r1, #64
    cmp r0, lr
    bne .Lcolumns

    ldr r2, [sp, #SUMS]
    ldr r3, [sp, #SUMS_END]
    ldr r0, [sp, #VALUES]
    stm r2!, {r8-r11}
    str r2, [sp, #SUMS]
    cmp r2, r3
    bne .Lblock
    RETURN FRAME
    .size hc_mlp1_dense_m3, . - hc_mlp1_dense_m3

#endif
