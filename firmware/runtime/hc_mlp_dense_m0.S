/* hc_mlp1_dense_m0(in, sums, part, scratch): up to 256 inputs of any size, with three multiplies for four weights.
 *
 * It uses the wide lanes of hc_mlp_thumb.h on bytes of weight + 128. The weights come in blocks of eight outputs, with
 * two words for each input, and the inputs are padded to a multiple of four. */
#include "hc_mlp_thumb.h"
#ifdef HC_MLP_M0

    .equ VALUES, 0
    .equ VALUES_END, 4
    .equ START, 8
    .equ SUMS, 12
    .equ SUMS_END, 16
    .equ MARGIN, 20             /* negative if enough values may be zero to be worth testing */
    .equ WEIGHTS, 24
    .equ FRAME, 28

.macro COLUMN value
    ldm r1!, {r5, r6}
    WIDE_EIGHT \value, add
.endm

.macro COLUMN_UNLESS_ZERO value, offset
    cmp \value, #0
    beq 1f
    ldr r5, [r1, #\offset]
    ldr r6, [r1, #\offset + 4]
    WIDE_EIGHT \value, add
1:
.endm

.macro WIDEN_TWO offset
    ldrb r4, [r0, #\offset]
    ldrb r5, [r0, #\offset + 1]
    eors r4, r6
    eors r5, r6
    adds r7, r4
    adds r7, r5
    stm r3!, {r4, r5}
.endm

FUNCTION hc_mlp1_dense_m0, FRAME
    str r3, [sp, #VALUES]
    ldr r4, [r2, #PART_FIRST_INPUT]
    ldr r5, [r2, #PART_INPUTS]
    adds r0, r4
    lsrs r4, r5, #2
    lsls r4, #2
    adds r4, r0
    mov r8, r4
    adds r5, r0
    mov r9, r5
    movs r7, #0
    movs r6, #128
    b .Lmore_fours
.Lwiden_four:                   /* r0: inputs.  r8: the end of their whole fours.  r9: their end.  r7: the total */
    WIDEN_TWO 0
    WIDEN_TWO 2
    adds r0, #4
.Lmore_fours:
    cmp r0, r8
    bne .Lwiden_four
    b .Lmore_inputs
.Lwiden_one:
    ldrb r4, [r0]
    adds r0, #1
    eors r4, r6
    adds r7, r4
.Lkeep:
    stm r3!, {r4}
.Lmore_inputs:
    cmp r0, r9
    bne .Lwiden_one
    ldr r4, [sp, #VALUES]
    subs r4, r3, r4
    lsls r4, #28
    beq .Lpadded
    movs r4, #0
    b .Lkeep
.Lpadded:
    str r3, [sp, #VALUES_END]

    ldr r4, [r2, #PART_LIMIT]
    subs r4, r7, r4
    str r4, [sp, #MARGIN]
    LOAD_START r0, r4, r2, r1
    lsls r7, #7
    adds r4, r7
    stm r1!, {r4}
    ldr r4, [r2, #PART_OUTPUTS]
    lsls r4, #2
    adds r4, r1
    str r4, [sp, #SUMS_END]
    ldr r4, [r2, #PART_WEIGHTS]

.Lblock:                        /* r0: the sums to start from.  r1: sums.  r4: weights */
    str r0, [sp, #START]
    str r1, [sp, #SUMS]
    movs r1, r4
    movs r4, #0
.irp sum, r8, r9, r10, r11, r12, lr
    mov \sum, r4
.endr
    ldr r0, [sp, #VALUES]
    ldr r2, [sp, #VALUES_END]
    ldr r4, [sp, #MARGIN]
    cmp r4, #0
    bge .Levery_column
.Lsome_columns:                 /* r0: values.  r1: weights.  r2: the end of the values */
    ldm r0!, {r3, r4}
    COLUMN_UNLESS_ZERO r3, 0
    COLUMN_UNLESS_ZERO r4, 8
    ldm r0!, {r3, r4}
    COLUMN_UNLESS_ZERO r3, 16
    COLUMN_UNLESS_ZERO r4, 24
    adds r1, #32
    cmp r0, r2
    bne .Lsome_columns
    b .Lstore
.Levery_column:
.rept 2
    ldm r0!, {r3, r4}
    COLUMN r3
    COLUMN r4
.endr
    cmp r0, r2
    bne .Levery_column

.Lstore:
    str r1, [sp, #WEIGHTS]
    ldr r0, [sp, #START]
    ldr r1, [sp, #SUMS]
    WIDE_STORE r8, r9, r10
    WIDE_STORE r11, r12, lr
    ldr r4, [sp, #SUMS_END]
    cmp r1, r4
    beq .Ldone
    ldr r4, [sp, #WEIGHTS]
    b .Lblock
.Ldone:
    RETURN FRAME
    .size hc_mlp1_dense_m0, . - hc_mlp1_dense_m0

#endif
