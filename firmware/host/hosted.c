#include "hosted.h"

/* What a study's generated header gives donor.c. */
#define DONOR_HOSTED
#define hc_this_study (*hosted_study)
static const hc_study *hosted_study;
typedef union {
    hc_state common;
    uint64_t room[HOSTED_BLOCK_SIZE / 8];
} hc_this_state;

#include "donor.c"

void hosted_start(const hc_study *study, uint8_t *memory)
{
    static ram_storage ram;
    ram_storage_start(&ram, memory, HOSTED_BLOCK_SIZE);
    hosted_study = study;
    donor_start(&ram.storage);
}
