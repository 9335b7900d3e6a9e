#include "block_tally.h"

#include <string.h>

void block_tally_reset(block_tally *tally, uint64_t max_blocks)
{
    memset(tally->slots, 0, sizeof tally->slots);
    memset(tally->tags, 0, sizeof tally->tags);
    tally->misses = tally->words_read = tally->last = tally->used = 0;
    tally->lowest_sp = UINT32_MAX;
    tally->blocks_left = max_blocks;
}

void block_tally_count(void *core, uint64_t address, uint32_t size, block_tally *tally)
{
    if (!tally->blocks_left || tally->used == BLOCK_TALLY_EDGES) {
        tally->stop(core);
        return;
    }
    tally->blocks_left--;

    uint64_t block = address << 32 | size;
    for (uint64_t hash = (tally->last * 31 + block) * 0x9E3779B97F4A7C15u >> 40;; hash++) {
        uint32_t *slot = &tally->slots[hash % BLOCK_TALLY_SLOTS];
        if (!*slot) {
            tally->edges[tally->used] = (block_edge){tally->last, block, 0};
            *slot = ++tally->used;
        }
        block_edge *edge = &tally->edges[*slot - 1];
        if (edge->source == tally->last && edge->target == block) {
            edge->count++;
            break;
        }
    }
    tally->last = block;

    if (tally->lines && address < tally->flash_end) {
        uint32_t last = (uint32_t)(address + size - 1) / tally->line_bytes;
        for (uint32_t line = (uint32_t)address / tally->line_bytes; line <= last; line++) {
            tally->misses += tally->tags[line % tally->lines] != line + 1;
            tally->tags[line % tally->lines] = line + 1;
        }
    }

    uint32_t sp;
    tally->read_register(core, tally->sp_register, &sp);
    if (sp < tally->lowest_sp) tally->lowest_sp = sp;
}

void block_tally_read(void *core, int kind, uint64_t address, int size, int64_t value, block_tally *tally)
{
    (void)kind, (void)value;
    uint32_t status; /* Unicorn stores an IT block's state to call a hook, and would never clear it. */
    tally->read_register(core, tally->status_register, &status);
    if (status & tally->it_state) {
        status &= ~tally->it_state;
        tally->write_register(core, tally->status_register, &status);
    }
    tally->words_read += (address + (uint64_t)size - 1) / 4 - address / 4 + 1;
}
