#include "hc_store.h"

#include "hc_crc.h"

enum { LINE = HC_STORAGE_LINE, MAGIC = 0x4C4348 /* "HCL" */, TAG = HC_STORE_FORMAT << 24 | MAGIC };

typedef struct {
    uint32_t tag, size, sequence;
    uint32_t crc; /* of the three words above and the body */
} header;

typedef enum { UNREADABLE, WRITTEN, BLANK } contents;

static uint32_t address(const hc_store *place)
{
    return place->block * place->storage->block_size + place->offset;
}

/* Read `size` bytes that start `skip` bytes into a record, and add them to `crc`. */
static contents inspect(const hc_store *place, uint32_t skip, uint32_t size, uint32_t *crc)
{
    const hc_storage *storage = place->storage;
    uint32_t line[LINE / 4], ones = ~0u;
    for (uint32_t at = address(place) + skip, end = at + size; at < end; at += LINE) {
        if (!storage->read(storage->context, at, line, LINE)) return UNREADABLE;
        ones &= line[0] & line[1] & line[2] & line[3];
        if (crc) *crc = hc_crc32(*crc, line, LINE);
    }
    return ~ones ? WRITTEN : BLANK;
}

/* Is a whole, unreplaced record here? If so, fill in its size and sequence number.
 * HC_ERR_NO_KEY: nothing of ours starts here. HC_ERR_DAMAGED: something does, but not that. */
static hc_status find_record(hc_store *place)
{
    const hc_storage *storage = place->storage;
    header head;
    if (!storage->read(storage->context, address(place), &head, LINE)) return HC_ERR_STORAGE;
    if ((head.tag & 0xFFFFFF) != MAGIC) return HC_ERR_NO_KEY;
    if (head.tag != TAG || head.size % LINE || head.size > storage->block_size ||
        place->offset + head.size + HC_STORE_OVERHEAD > storage->block_size)
        return HC_ERR_DAMAGED;

    contents mark = inspect(place, LINE + head.size, LINE, 0);
    if (mark == WRITTEN) return HC_ERR_DAMAGED;
    uint32_t crc = hc_crc32(0, &head, LINE - 4);
    if (mark == UNREADABLE || inspect(place, LINE, head.size, &crc) == UNREADABLE) return HC_ERR_STORAGE;
    place->size = head.size;
    place->sequence = head.sequence;
    return crc == head.crc ? HC_OK : HC_ERR_DAMAGED;
}

/* Make the newer of two records current, and mark the other as replaced. */
static bool adopt(hc_store *store, hc_store *found)
{
    hc_store older = *store;
    if (older.size && older.sequence > found->sequence)
        older = *found;
    else
        *store = *found;
    if (!older.size) return true;

    const hc_storage *storage = store->storage;
    const uint32_t zeros[LINE / 4] = {0};
    return storage->write(storage->context, address(&older) + LINE + older.size, zeros, LINE) &&
           inspect(&older, LINE + older.size, LINE, 0) == WRITTEN;
}

hc_status hc_store_open(hc_store *store, const hc_storage *storage, void *body, uint32_t capacity)
{
    hc_status if_none = HC_OK;
    hc_store place = {storage, 0, 0, 0, 0};
    *store = place;
    for (; place.block < storage->block_count; place.block++) {
        for (place.offset = 0; place.offset < storage->block_size; place.offset += LINE) {
            hc_status status = find_record(&place);
            if (status == HC_ERR_DAMAGED) if_none = status;
            if (status == HC_ERR_STORAGE || (status == HC_OK && !adopt(store, &place))) return HC_ERR_STORAGE;
        }
    }
    if (!store->size) return if_none;
    if (capacity > store->size) capacity = store->size;
    return storage->read(storage->context, address(store) + LINE, body, capacity) ? HC_OK : HC_ERR_STORAGE;
}

hc_status hc_store_save(hc_store *store, const void *body, uint32_t size, bool forget)
{
    const hc_storage *storage = store->storage;
    uint32_t extent = size + HC_STORE_OVERHEAD;
    if (extent > storage->block_size) return HC_ERR_ARGUMENT;

    /* Go on in this block only if the room is untouched: an earlier write may have been cut there. */
    hc_store next = *store;
    next.offset += store->size + HC_STORE_OVERHEAD;
    if (forget || !store->size || next.offset + extent > storage->block_size || inspect(&next, 0, extent, 0) != BLANK) {
        next.offset = 0;
        if (++next.block == storage->block_count) next.block = 0;
        if (!storage->erase(storage->context, next.block)) return HC_ERR_STORAGE;
    }

    header head = {TAG, size, store->sequence + 1, 0};
    head.crc = hc_crc32(hc_crc32(0, &head, LINE - 4), body, size);
    if (!storage->write(storage->context, address(&next) + LINE, body, size) ||
        !storage->write(storage->context, address(&next), &head, LINE) || find_record(&next) != HC_OK ||
        !adopt(store, &next))
        return HC_ERR_STORAGE;

    for (uint32_t block = 0; forget && block < storage->block_count; block++)
        if (block != next.block && !storage->erase(storage->context, block)) return HC_ERR_STORAGE;
    return HC_OK;
}
