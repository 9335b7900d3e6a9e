/* The commands of donor.h on this computer, for any study and any number of devices. */
#include "donor.h"
#include "ram_storage.h"

enum { HOSTED_BLOCK_SIZE = 8192, HOSTED_STATE_WORDS = HOSTED_BLOCK_SIZE / 8 };

/* One device's variables. The caller owns them, and must not move them or use them on two threads at once. */
typedef struct {
    const hc_study *study;
    ram_storage ram;
    hc_device device;
    uint64_t state[HOSTED_STATE_WORDS];
} hosted_device;

/* In place of donor_start. The study's state must fit a block, and `memory` holds HC_STORAGE_MIN_BLOCKS of them. */
void hosted_start(hosted_device *hosted, const hc_study *study, uint8_t *memory);

/* In place of donor_command. */
hc_status hosted_command(hosted_device *hosted, uint8_t opcode, const uint8_t *in, uint32_t in_size, uint8_t *out,
                         uint32_t *out_size);
