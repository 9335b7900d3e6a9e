#include "quick_crc.h"

#include <stddef.h>

#define hc_crc32 bitwise_crc32
#include "hc_crc.c"
#undef hc_crc32

static __thread const crc_tables *in_use;

void quick_crc_start(crc_tables *tables)
{
    for (uint32_t zeros = 0; zeros < 8; zeros++)
        for (uint32_t byte = 0; byte < 256; byte++)
            tables->of[zeros][byte] = ~bitwise_crc32(~0u, (const uint8_t[8]){(uint8_t)byte}, zeros + 1);
    in_use = tables;
}

void quick_crc_stop(void)
{
    in_use = NULL;
}

uint32_t hc_crc32(uint32_t crc, const void *bytes, uint32_t size)
{
    const crc_tables *tables = in_use;
    const uint8_t *next = bytes;
    for (; tables && size >= 8; size -= 8, next += 8) {
        uint64_t before = (uint32_t)~crc;
        crc = ~0u;
        for (int i = 0; i < 8; i++) crc ^= tables->of[7 - i][(uint8_t)(before >> 8 * i) ^ next[i]];
    }
    return bitwise_crc32(crc, next, size);
}
