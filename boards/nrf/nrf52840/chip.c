/* SPDX-License-Identifier: Apache-2.0 */
/* The nRF52840 on its DK: 64 MHz from the crystal, through the DC/DC converter, with the instruction cache on. */
#include "drivers.h"

#define TASKS_HFCLKSTART REGISTER(0x40000000, 0x000)
#define EVENTS_HFCLKSTARTED REGISTER(0x40000000, 0x100)
#define APPROTECT_DISABLE REGISTER(0x40000000, 0x558)
#define DCDCEN REGISTER(0x40000000, 0x578)
#define ICACHECNF REGISTER(0x4001E000, 0x540)
#define FICR_VARIANT REGISTER(0x10000000, 0x104)
#define UICR_PSELRESET(copy) REGISTER(0x10001000, 0x200 + 4 * (copy))
#define UICR_APPROTECT REGISTER(0x10001000, 0x208)
#define OUTSET REGISTER(0x50000000, 0x508)
#define OUTCLR REGISTER(0x50000000, 0x50C)
#define DIRSET REGISTER(0x50000000, 0x518)

enum { LED1 = 1 << 13 /* lit when low */, MARKER = 1 << 3, RESET_PIN = 18, DEBUG_OPEN = 0x5A };

/* From build code F on, the debug port locks at every reset unless both of these say otherwise, and only erasing the
 * whole chip, budget included, opens it again. On earlier chips the same value would lock it. */
static void keep_debug_port_open(void)
{
    if ((FICR_VARIANT >> 8 & 0xFF) < 'F') return;
    if (UICR_APPROTECT == UINT32_MAX) nvmc_write((uint32_t)&UICR_APPROTECT, DEBUG_OPEN);
    APPROTECT_DISABLE = UICR_APPROTECT;
}

/* A new or erased chip ignores the DK's reset button until both copies name its pin, and it has restarted. */
static void connect_reset_pin(void)
{
    bool changed = false;
    for (int copy = 0; copy < 2; copy++) {
        if (UICR_PSELRESET(copy) != UINT32_MAX) continue;
        nvmc_write((uint32_t)&UICR_PSELRESET(copy), RESET_PIN);
        changed |= UICR_PSELRESET(copy) == RESET_PIN; /* A write that fails must not restart it for ever. */
    }
    if (!changed) return;
    chip_restart();
    for (;;) {
    }
}

void chip_start(void)
{
    keep_debug_port_open();
    connect_reset_pin();
    DCDCEN = 1;
    ICACHECNF = 1;
    TASKS_HFCLKSTART = 1;
    while (!EVENTS_HFCLKSTARTED) {
    }
    OUTCLR = LED1 | MARKER;
    DIRSET = LED1 | MARKER;
}

void board_marker(bool high)
{
    *(high ? &OUTSET : &OUTCLR) = MARKER;
}

void chip_restart(void)
{
    AIRCR = SYSTEM_RESET_REQUEST;
}
