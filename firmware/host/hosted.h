/* The commands of donor.h on this computer, for any study. There is one device at a time. */
#include "donor.h"
#include "ram_storage.h"

enum { HOSTED_BLOCK_SIZE = 8192 };

/* In place of donor_start. The study's state must fit a block, and `memory` holds HC_STORAGE_MIN_BLOCKS of them. */
void hosted_start(const hc_study *study, uint8_t *memory);
