/* hc_mlp1_sparse_m3(sums_before, sums, part, scratch): the ReLU of one layer, then the next layer's sums.
 *
 * Each input has four words and then its column of weights:
 *   a spare word, which keeps each block of weights within one line of flash,
 *   twice the multiplier, and the largest value << 8 | the right shift, that turn its sum into its value,
 *   span << 16 | lift, where lift makes the column's weights positive and span is the largest after that,
 *   a byte for each output: weight + lift, in the order 0 2 1 3 within each word, padded to whole lines.
 * Inputs above zero go on a list of (column, value). Summing value * w and value * rev16(w) over the list gives
 * four 16-bit sums for each word w. So that none can overflow, the list is cut into chunks in which value * span adds
 * up to less than 2^16. Before, between and after them stand links: (the next link, 0). The last points to itself.
 *
 * No register is left to say which 16 outputs are in hand, so the loop is repeated for 128 outputs. */
#include "hc_mlp_thumb.h"
#ifdef HC_MLP_M3

    .equ HEADING, 16            /* bytes before each column */
    .equ PANEL, 128

    .equ START, 0
    .equ SUMS, 4
    .equ CHUNK, 8               /* the link before it */
    .equ OUTPUTS_LEFT, 12
    .equ PART, 16
    .equ FIRST_SUM, 20
    .equ LAST_LINK, 24
    .equ LIFTED, 28             /* the total of value * lift in earlier chunks */
    .equ FRAME, 36

.macro INPUT value
    add r1, r12
    subs \value, r8
    ble .Lskip_\value
    ldmdb r1, {r9-r11}
    umull r9, \value, \value, r9
    add \value, \value, r9, lsr #31
    lsrs \value, \value, r10
    adcs \value, \value, #0
    beq .Lskip_\value
    cmp \value, r10, lsr #8
    bhi .Lclamp_\value
.Lclamped_\value:
    mul r11, r11, \value
    adds r3, r11
    bcs .Lcut_\value
.Lappend_\value:
    str \value, [r2, #4]
    str r1, [r2], #8
.Lskip_\value:
.endm

/* Close the chunk whose total is r3 with a link. */
.macro LINK
    ldr r9, [sp, #LAST_LINK]
    ldr r10, [sp, #LIFTED]
    uxth r3, r3
    add r10, r3
    str r10, [sp, #LIFTED]
    str r2, [r9]
    str r2, [sp, #LAST_LINK]
    movs r3, #0
    str r3, [r2, #4]
.endm

.macro INPUT_RARE value
.Lclamp_\value:
    lsr \value, r10, #8
    b .Lclamped_\value
.Lcut_\value:
    sub r3, r11
    LINK
    adds r2, #8
    mov r3, r11
    b .Lappend_\value
.endm

/* One unbroken run of loads, which the processor overlaps. A narrow block has its offsets in lr, r12 and r2. */
.macro LOAD_COLUMN entry, outputs, block
    ldr r3, [r5, #8 * \entry]
    ldr r4, [r5, #8 * \entry + 4]
.if \outputs == 16
    ldr r0, [r3, #16 * \block]
    ldr r1, [r3, #16 * \block + 4]
    ldr r2, [r3, #16 * \block + 12]
    ldr r3, [r3, #16 * \block + 8]
.else
    ldr r0, [r3, lr]
.if \outputs > 4
    ldr r1, [r3, r12]
.endif
.if \outputs > 8
    ldr r3, [r3, r2]
.endif
.endif
.endm

.macro SET_FOUR word, plain, swapped, offset
    mul \plain, \word, r4
    rev16 \word, \word
    mul \swapped, \word, r4
.endm

.macro ADD_FOUR word, plain, swapped, offset
    mla \plain, \word, r4, \plain
    rev16 \word, \word
    mla \swapped, \word, r4, \swapped
.endm

.macro EACH_FOUR action, outputs, block
    \action r0, r6, r7, (64*\block)
.if \outputs > 4
    \action r1, r8, r9, (64*\block+16)
.endif
.if \outputs > 8
    \action r3, r10, r11, (64*\block+32)
.endif
.if \outputs > 12
    \action r2, r12, lr, (64*\block+48)
.endif
.endm

/* With E and O the lanes of even and odd bytes, `plain` is E + (O << 8) and `swapped` is O + (E << 8).
 * So plain - (swapped << 8) is E * (1 - 2^16), and 1 + 2^16 is the inverse of that factor. */
.macro STORE_FOUR word, plain, swapped, offset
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

/* r5: the chunk's link, before and after. */
.macro BLOCK outputs, block
    LOAD_COLUMN 1, \outputs, \block
    EACH_FOUR SET_FOUR, \outputs, \block
    LOAD_COLUMN 2, \outputs, \block
    cmp r4, #0
    beq 2f
1:
.irp entry, 3, 4
    EACH_FOUR ADD_FOUR, \outputs, \block
    LOAD_COLUMN \entry, \outputs, \block
    cbz r4, 2f
.endr
    adds r5, #24
    EACH_FOUR ADD_FOUR, \outputs, \block
    LOAD_COLUMN 2, \outputs, \block
    cmp r4, #0
    bne 1b
2:  ldr r4, [sp, #START]
    ldr r5, [sp, #SUMS]
    EACH_FOUR STORE_FOUR, \outputs, \block
    ldr r5, [sp, #CHUNK]
.endm

FUNCTION hc_mlp1_sparse_m3, FRAME
    str r1, [sp, #FIRST_SUM]
    str r2, [sp, #PART]
    str r3, [sp, #CHUNK]
    str r3, [sp, #LAST_LINK]
    ldr r8, [r0], #4
    ldr r1, [r2, #PART_WEIGHTS]
    ldr r4, [r2, #PART_FIRST_INPUT]
    ldr r5, [r2, #PART_INPUTS]
    ldr r12, [r2, #PART_OUTPUTS]
    add r0, r0, r4, lsl #2
    add lr, r0, r5, lsl #2
    add r12, #15
    bic r12, #15
    sub r1, r12
    add r12, #HEADING
    add r2, r3, #8
    movs r3, #0
    str r3, [sp, #LIFTED]

/* r0: sums before.  lr: their end.  r8: their excess.  r1: the input's column.  r12: bytes to the next
 * r2: the list.  r3: the chunk's total of value * (span << 16 | lift)
 * The sums that pad the inputs to a multiple of four are never positive. */
.Linputs:
    ldm r0!, {r4-r7}
.irp value, r4, r5, r6, r7
    INPUT \value
.endr
    cmp r0, lr
    blo .Linputs

    ldr r5, [sp, #CHUNK]
    ldr r6, [sp, #PART]
    ldr r1, [sp, #FIRST_SUM]
    subs r0, r2, r5
    cmp r0, #8
    bne .Lclose
    str r3, [r2, #4]            /* An empty list gets an entry that adds nothing. */
    str r5, [r2], #8
.Lclose:
    LINK
    str r2, [r2]
    LOAD_START r0, r4, r6, r1
    add r4, r10
    stm r1!, {r4}
    str r1, [sp, #FIRST_SUM]
    b .Lchunk
.irp value, r4, r5, r6, r7
    INPUT_RARE \value
.endr

.Lnarrow:                       /* r0: the outputs that are left, less 16 */
    adds r0, #16
    bne .Llast_block
.Lchunk_done:
    ldr r5, [r5]
    ldr r6, [sp, #PART]
    ldr r0, [r5]
    ldr r1, [sp, #FIRST_SUM]
    cmp r0, r5
    bne .Lnext_chunk
    RETURN FRAME
.Lnext_chunk:
    str r5, [sp, #CHUNK]
    mov r0, r1
.Lchunk:                        /* r0: the sums to start from.  r1: sums.  r5: the chunk's link.  r6: the part */
    ldr r2, [r6, #PART_OUTPUTS]
.Lpanel:
    str r0, [sp, #START]
    str r1, [sp, #SUMS]
    str r2, [sp, #OUTPUTS_LEFT]
    subs r0, r2, #16
    blt .Lnarrow
.irp block, 0, 1, 2, 3, 4, 5, 6, 7
    BLOCK 16, \block
    ldr r0, [sp, #OUTPUTS_LEFT]
    subs r0, #16 * (\block + 2)
    blt .Lnarrow
.endr

    add r2, r0, #16             /* Move the chunk's columns and the sums on to the next 128 outputs. */
    ldr r4, [r5]
    add r3, r5, #8
.Lmove_on:
    ldr r0, [r3]
    adds r0, #PANEL
    str r0, [r3], #8
    cmp r3, r4
    bne .Lmove_on
    ldr r0, [sp, #START]
    ldr r1, [sp, #SUMS]
    add r0, #4 * PANEL
    add r1, #4 * PANEL
    b .Lpanel

.Llast_block:
    ldr r1, [sp, #OUTPUTS_LEFT]
    ldr r3, [sp, #START]
    ldr r4, [sp, #SUMS]
    sub lr, r1, r0
    add r12, lr, #4
    add r2, lr, #8
    add r3, r3, lr, lsl #2
    add r4, r4, lr, lsl #2
    str r3, [sp, #START]
    str r4, [sp, #SUMS]
    cmp r0, #8
    beq .Leight
    blo .Lfour
    BLOCK 12, 0
    b .Lchunk_done
.Leight:
    BLOCK 8, 0
    b .Lchunk_done
.Lfour:
    BLOCK 4, 0
    b .Lchunk_done
    .size hc_mlp1_sparse_m3, . - hc_mlp1_sparse_m3

#endif
