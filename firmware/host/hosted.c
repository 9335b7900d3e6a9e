#include "hosted.h"

#include <string.h>

typedef union {
    hc_state common;
    uint64_t room[HOSTED_STATE_WORDS];
} hc_this_state;

static __thread hosted_device *current; /* set afresh by each call */

/* What donor.c has on a board: a study's generated tables, and one device's variables. */
#define DONOR_HOSTED
#define hc_this_study (*current->study)
#define device (current->device)
#define state (*(hc_this_state *)current->state)

#include "donor.c"

void hosted_start(hosted_device *hosted, const hc_study *study, uint8_t *memory)
{
    current = hosted;
    hosted->study = study;
    ram_storage_start(&hosted->ram, memory, HOSTED_BLOCK_SIZE);
    donor_start(&hosted->ram.storage);
}

hc_status hosted_command(hosted_device *hosted, uint8_t opcode, const uint8_t *in, uint32_t in_size, uint8_t *out,
                         uint32_t *out_size)
{
    current = hosted;
    return donor_command(opcode, in, in_size, out, out_size);
}
