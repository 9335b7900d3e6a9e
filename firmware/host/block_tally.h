/* Hooks for the Unicorn emulator. They count how often each basic block follows another, and what waits for flash. */
#ifndef BLOCK_TALLY_H
#define BLOCK_TALLY_H

#include <stdint.h>

enum { BLOCK_TALLY_EDGES = 1 << 17, BLOCK_TALLY_SLOTS = 1 << 18, BLOCK_TALLY_LINES = 1 << 12 };

/* A block is named by its address << 32 | its size. */
typedef struct {
    uint64_t source, target, count;
} block_edge;

typedef struct {
    int (*read_register)(void *core, int which, void *value);
    int (*write_register)(void *core, int which, void *value);
    int (*stop)(void *core);
    int sp_register, status_register;
    uint32_t it_state;                     /* its bits in the status register */
    uint32_t flash_end, line_bytes, lines; /* of a direct-mapped cache of code, if there are any lines */
    uint32_t lowest_sp, used;
    uint64_t last, blocks_left, misses, words_read;
    uint32_t tags[BLOCK_TALLY_LINES]; /* 1 + the number of the line that is held, or 0 */
    block_edge edges[BLOCK_TALLY_EDGES];
    uint32_t slots[BLOCK_TALLY_SLOTS]; /* a hash table: 1 + the index of an edge, or 0 */
} block_tally;

void block_tally_reset(block_tally *tally, uint64_t max_blocks);

/* It stops the emulator once the blocks or the room for edges run out. */
void block_tally_count(void *core, uint64_t address, uint32_t size, block_tally *tally);

/* For reads of flash. */
void block_tally_read(void *core, int kind, uint64_t address, int size, int64_t value, block_tally *tally);

#endif
