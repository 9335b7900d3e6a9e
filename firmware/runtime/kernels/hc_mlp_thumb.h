/* SPDX-License-Identifier: Apache-2.0 */
/* Assembler macros that the kernels share. */
#ifndef HC_MLP_THUMB_H
#define HC_MLP_THUMB_H

#include "hc_mlp_target.h"

/* clang-format off */
#if defined(__ASSEMBLER__) && defined(__ELF__) && defined(__linux__)
    .section .note.GNU-stack, "", %progbits  /* Without this, a host's linker makes the stack executable. */
#endif

#if defined(__ASSEMBLER__) && defined(HC_MLP_M0)
    .syntax unified
    .cfi_sections .debug_frame  /* For debuggers. It takes no flash, and brings in no unwinder. */
    .thumb

/* The fields of hc_mlp_part. */
    .equ PART_WEIGHTS, 0
    .equ PART_BIAS, 4
    .equ PART_FIRST_INPUT, 8
    .equ PART_INPUTS, 12
    .equ PART_OUTPUTS, 16
    .equ PART_LIMIT, 20

/* Tell a debugger what was just pushed: DWARF's numbers, from the highest register down. */
.macro PUSHED registers:vararg
    .irp register, \registers
    .cfi_adjust_cfa_offset 4
    .cfi_rel_offset \register, 0
    .endr
.endm

/* Arm's exception tables let a fault handler or a C++ exception walk the stack on the chip. They take flash, and bring in
 * the unwinder, so they are written only for a build that has exceptions or defines HC_MLP_UNWIND_TABLES. */
.macro UNWIND directive:vararg
#if defined(HC_MLP_UNWIND_TABLES) || defined(__EXCEPTIONS)
    \directive
#endif
.endm

/* Start a function with `frame` bytes of locals. The linker keeps one copy, however many folders bring it. */
.macro FUNCTION name, frame
    .section .text.\name, "axG", %progbits, \name, comdat
    .weak \name
    .type \name, %function
    .balign 4
\name:
    .cfi_startproc
    UNWIND .fnstart
#ifdef HC_MLP_M3
    push {r4-r11, lr}
    UNWIND .save {r4-r11, lr}
    PUSHED 14, 11, 10, 9, 8, 7, 6, 5, 4
#else
    push {r4-r7, lr}
    UNWIND .save {r4-r7, lr}
    PUSHED 14, 7, 6, 5, 4
    mov r4, r8
    mov r5, r9
    mov r6, r10
    mov r7, r11
    push {r4-r7}
    UNWIND .save {r8-r11}
    PUSHED 11, 10, 9, 8
#endif
    sub sp, #\frame
    UNWIND .pad #\frame
    .cfi_adjust_cfa_offset \frame
.endm

.macro END_FUNCTION name
    UNWIND .fnend
    .cfi_endproc
    .size \name, . - \name
.endm

.macro RETURN frame
    .cfi_remember_state
    add sp, #\frame
    .cfi_def_cfa_offset 36
#ifdef HC_MLP_M3
    pop {r4-r11, pc}
#else
    pop {r4-r7}
    .cfi_def_cfa_offset 20
    mov r8, r4
    mov r9, r5
    mov r10, r6
    mov r11, r7
    pop {r4-r7, pc}
#endif
    .cfi_restore_state
.endm

/* TensorFlow Lite's rescaling, which rounds twice, for any sum below 2^30 in size.
 * r2: the sum, then the result.  r3: the right shift + offset, in its low byte.  r4: the multiplier.  Uses r3-r7. */
.macro RESCALE offset
#ifdef HC_MLP_M3
    lsls r2, #1
    smull r5, r6, r2, r4
    add r2, r6, r5, lsr #31     /* (sum * multiplier + 2^30) >> 31 */
    add r2, r2, r2, asr #31     /* Ties go away from zero. */
    subs r3, #\offset
    asrs r2, r3
    adc r2, r2, #0
#else
    sxth r5, r2                 /* Both factors go in halves, since a product has only 32 bits. */
    subs r2, r5
    asrs r2, #16
    uxth r6, r4
    lsrs r4, #16
    movs r7, r5
    muls r7, r6
    asrs r7, #16
    muls r5, r4
    muls r6, r2
    adds r7, r5
    adds r7, r6
    asrs r7, #14
    adds r7, #1
    asrs r7, #1
    muls r2, r4
    lsls r2, #1
    adds r2, r7                 /* (sum * multiplier + 2^30) >> 31 */
    asrs r7, r2, #31
    adds r2, r7                 /* Ties go away from zero. */
    subs r3, #\offset + 1
    asrs r2, r3
    adds r2, #1
    asrs r2, #1
#endif
.endm

/* RESCALE in one multiply, for a sum up to `limit`, whose low byte is the right shift + LIMIT_SHIFT. r9 holds the
 * rounding term. The product has 23 bits after the point and may be a little too small, so if its fraction is above the
 * largest safe one, in r10, this branches to `exactly`. It keeps the sum, unless that is also the result. */
    .equ LIMIT_SHIFT, 8
.macro FAST_RESCALE sum, multiplier, limit, spare, result, exactly
    lsrs \multiplier, \limit
    muls \multiplier, \sum
    add \multiplier, r9
    lsls \spare, \multiplier, #9
    cmp \spare, r10
    bhi \exactly
    lsrs \result, \multiplier, #23
.endm

/* A word w holds the unsigned weights of four outputs, in the order 0 2 1 3.
 * Narrow lanes: the sums of value * w and value * rev16(w) hold four sums of 16 bits.
 * Wide lanes: with the sum of value * (rev16(w) >> 16) as well, they hold four sums of 24 bits.
 * These macros are the M0's wide lanes. `combine` is add, or mov to begin. They use r7. */
.macro WIDE_FOUR word, value, combine, plain, swapped, upper
    rev16 r7, \word
    muls \word, \value
    \combine \plain, \word
    lsrs \word, r7, #16
    muls r7, \value
    \combine \swapped, r7
    muls \word, \value
    \combine \upper, \word
.endm

.macro WIDE_EIGHT value, combine
    WIDE_FOUR r5, \value, \combine, r8, r9, r10
    WIDE_FOUR r6, \value, \combine, r11, r12, lr
.endm

/* Given `pair` = b + (a << 8) and the low half of a + (b << 8) in `low`, leave a in `pair`, b in `b` and b << 8 in r7. */
.macro SEPARATE b, low, pair, shift
    lsls r7, \pair, #8
    subs \b, \low, r7           /* a, to 16 bits */
    lsls \b, #16
    subs r7, \b
    \shift \b, r7, #8
    subs \pair, \b
    \shift \pair, #8
.endm

/* Add four sums to those at r0, and store them at r1. Uses r2-r7. Signed lanes take asrs. */
.macro WIDE_STORE plain, swapped, upper, shift=lsrs
    mov r5, \plain
    mov r2, \swapped
    mov r3, \upper
    lsls r7, r3, #16
    subs r2, r7
    SEPARATE r4, r5, r2, \shift
    subs r5, r2
    subs r5, r7
    lsrs r5, #16
    SEPARATE r5, r5, r3, \shift
    ldm r0!, {r6, r7}
    adds r2, r6
    adds r3, r7
    ldm r0!, {r6, r7}
    adds r4, r6
    adds r5, r7
    stm r1!, {r2-r5}
.endm

.macro STORE_TWO lanes
    ldm r0!, {r2, r5}
    uxth r4, \lanes
    adds r2, r4
    lsrs r4, \lanes, #16
    adds r5, r4
    stm r1!, {r2, r5}
.endm

/* With E and O the lanes of even and odd bytes, r6 is E + (O << 8) and r7 is O + (E << 8).
 * So r6 - (r7 << 8) is E * (1 - 2^16), and 1 + 2^16 is the inverse of that factor.
 * This adds the four to the sums at r0, and stores them at r1. Uses r2, r4 and r5. */
.macro STORE_FOUR
    lsls r4, r7, #8
    subs r6, r4
    lsls r4, r6, #16
    adds r6, r4
    lsls r4, r6, #8
    subs r7, r4
    STORE_TWO r6
    STORE_TWO r7
.endm

/* The same in Thumb-2, from the sums at r4 to those at r5. It ignores `word`, and uses r0-r3. */
.macro STORE_FOUR_AT word, plain, swapped, offset
    ldr r0, [r4, #\offset]
    ldr r1, [r4, #\offset + 4]
    ldr r2, [r4, #\offset + 8]
    ldr r3, [r4, #\offset + 12]
    sub \plain, \plain, \swapped, lsl #8
    add \plain, \plain, \plain, lsl #16
    sub \swapped, \swapped, \plain, lsl #8
    add r1, r1, \plain, lsr #16
    add r3, r3, \swapped, lsr #16
    uxth \plain, \plain
    uxth \swapped, \swapped
    add r0, \plain
    add r2, \swapped
    str r0, [r5, #\offset]
    str r1, [r5, #\offset + 4]
    str r2, [r5, #\offset + 8]
    str r3, [r5, #\offset + 12]
.endm

/* Add four sums to those at r4, and store them at r5. This is WIDE_STORE, with the M3's free shifts. */
.macro STORE_FOUR_WIDE plain, swapped, upper, shift=lsr, extract=ubfx
    sub \swapped, \swapped, \upper, lsl #16
    sub r0, \plain, \swapped, lsl #8
    sub r0, \swapped, r0, lsl #8
    \extract r0, r0, #0, #24      /* output 2 */
    sub \swapped, r0            /* output 0, << 8 */
    sub \plain, \plain, \swapped, \shift #8
    sub \plain, \plain, r0, lsl #8
    sub \plain, \upper, \plain, \shift #8
    add \plain, \plain, \upper, lsl #16
    \extract \plain, \plain, #0, #24  /* output 3 */
    sub \upper, \plain          /* output 1, << 8 */
    ldm r4!, {r1, r3}
    add r1, r1, \swapped, \shift #8
    add r3, r3, \upper, \shift #8
    stm r5!, {r1, r3}
    ldm r4!, {r1, r3}
    add r1, r0
    add r3, \plain
    stm r5!, {r1, r3}
.endm

/* Point `start` at the sums to begin from, past their offset, which is left in `offset`. */
.macro LOAD_START start, offset, part, sums
    ldr \start, [\part, #PART_BIAS]
    cmp \start, #0
    bne 1f
    movs \start, \sums
1:  ldm \start!, {\offset}
.endm
#endif
/* clang-format on */

#endif
