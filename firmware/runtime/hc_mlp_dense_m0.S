/* hc_mlp1_dense_m0(in, sums, part, scratch): up to 256 inputs of any size, with three multiplies for four weights.
 *
 * A word w holds four bytes, each a weight + 128. Summing x * w, x * rev16(w) and x * (rev16(w) >> 16) gives
 * 96 bits, from which four sums of 24 bits can be recovered. The weights come in blocks of eight outputs, with two
 * words for each input, and the inputs are padded to a multiple of four. */
#include "hc_mlp_thumb.h"
#ifdef HC_MLP_M0

    .equ VALUES, 0
    .equ VALUES_END, 4
    .equ START, 8
    .equ SUMS, 12
    .equ SUMS_END, 16
    .equ SPARE, 20              /* negative if enough values may be zero to be worth testing */
    .equ WEIGHTS, 24
    .equ FRAME, 28

.macro FOUR_WEIGHTS word, value, plain, swapped, upper
    rev16 r7, \word
    muls \word, \value
    add \plain, \word
    lsrs \word, r7, #16
    muls r7, \value
    add \swapped, r7
    muls \word, \value
    add \upper, \word
.endm

.macro EIGHT_WEIGHTS value
    FOUR_WEIGHTS r5, \value, r8, r9, r10
    FOUR_WEIGHTS r6, \value, r11, r12, lr
.endm

.macro COLUMN value
    ldm r1!, {r5, r6}
    EIGHT_WEIGHTS \value
.endm

.macro COLUMN_UNLESS_ZERO value, offset
    cmp \value, #0
    beq 1f
    ldr r5, [r1, #\offset]
    ldr r6, [r1, #\offset + 4]
    EIGHT_WEIGHTS \value
1:
.endm

/* Given `pair` = b + (a << 8) and the low half of a + (b << 8) in `low`, leave b in `low` and a in `pair`. */
.macro SEPARATE low, pair
    lsls r7, \pair, #8
    subs \low, r7               /* a, to 16 bits */
    lsls \low, #16
    subs \low, r7, \low
    lsrs \low, #8
    subs \pair, \low
    lsrs \pair, #8
.endm

/* Add two sums to those at r0, and store them at r1. */
.macro STORE_TWO a, b
    ldm r0!, {r6, r7}
    adds r6, \a
    adds r7, \b
    stm r1!, {r6, r7}
.endm

.macro STORE_FOUR plain, swapped, upper
    mov r2, \plain
    mov r3, \swapped
    mov r5, \upper
    lsls r7, r5, #16
    subs r3, r7
    movs r4, r2
    SEPARATE r2, r3
    STORE_TWO r3, r2
    subs r4, r3
    lsls r2, #8
    subs r4, r2
    lsrs r4, #16
    SEPARATE r4, r5
    STORE_TWO r5, r4
.endm

FUNCTION hc_mlp1_dense_m0, FRAME
    str r3, [sp, #VALUES]
    ldr r4, [r2, #PART_FIRST_INPUT]
    ldr r5, [r2, #PART_INPUTS]
    adds r0, r4
    adds r0, r5
    negs r4, r5
    movs r7, #0
.Lwiden:
    ldrsb r6, [r0, r4]
    adds r6, #128
    stm r3!, {r6}
    adds r7, r6
    adds r4, #1
    beq .Lpadded
    ldrsb r6, [r0, r4]
    adds r6, #128
    stm r3!, {r6}
    adds r7, r6
    adds r4, #1
    bne .Lwiden
    b .Lpadded
.Lpad:
    stm r3!, {r4}
    adds r5, #1
.Lpadded:
    lsls r6, r5, #30
    bne .Lpad
    str r3, [sp, #VALUES_END]

    ldr r4, [r2, #PART_LIMIT]
    subs r4, r7, r4
    str r4, [sp, #SPARE]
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
    ldr r4, [sp, #SPARE]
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
    STORE_FOUR r8, r9, r10
    STORE_FOUR r11, r12, lr
    ldr r4, [sp, #SUMS_END]
    cmp r1, r4
    beq .Ldone
    ldr r4, [sp, #WEIGHTS]
    b .Lblock
.Ldone:
    RETURN FRAME
    .size hc_mlp1_dense_m0, . - hc_mlp1_dense_m0

#endif
