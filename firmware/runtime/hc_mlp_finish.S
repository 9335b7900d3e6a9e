/* hc_mlp1_finish(sums, out, neurons): rescale a layer's sums to int8.
 *
 * `neurons` has a header word (see LOAD_LIMITS) and the lowest output, then for each output two words:
 * the right shift + 14, and the multiplier. */
#include "hc_mlp_thumb.h"
#ifdef HC_MLP_M0

    .equ EXCESS, 0
    .equ FRAME, 4

FUNCTION hc_mlp1_finish, FRAME
    mov r12, r1
    ldm r0!, {r3}
    str r3, [sp, #EXCESS]
    ldm r2!, {r3, r4}
    mov lr, r4
    LOAD_LIMITS r3, r4
    lsrs r3, #17
    adds r3, r1
    mov r8, r3
    movs r1, r2
.Lneuron:                       /* r0: sums.  r1: neurons.  r12: out.  r8: its end.  lr: the lowest output */
    ldm r1!, {r3, r4}
    ldr r5, [sp, #EXCESS]
    ldm r0!, {r2}
    subs r2, r5
    ACTIVATE
    mov r3, r12
    add r2, lr
    strb r2, [r3]
    adds r3, #1
    mov r12, r3
    cmp r3, r8
    bne .Lneuron
    RETURN FRAME
    ACTIVATE_RARE
    .size hc_mlp1_finish, . - hc_mlp1_finish

#endif
