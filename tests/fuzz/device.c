/* Random commands and spoiled records against the donor's firmware. Usage: device SEED STEPS */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "donor.h"
#include "hc_crc.h"
#include "hc_this_study.h"
#include "ram_storage.h"

enum { BLOCK_SIZE = 2048, WORDS = HC_STORAGE_MIN_BLOCKS * BLOCK_SIZE / 4 };

static uint32_t memory[WORDS];
static uint64_t seed;

static uint32_t draw(uint32_t below)
{
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return below ? (uint32_t)(seed >> 32) % below : (uint32_t)(seed >> 32);
}

static uint32_t awkward_word(void)
{
    static const uint32_t edges[] = {0,     1,         255,        1439,       1440,      65535,
                                     65536, INT32_MAX, 0x80000000, 0x80000001, UINT32_MAX};
    return draw(2) ? edges[draw(sizeof edges / sizeof *edges)] : draw(0) >> draw(32);
}

/* Change words in every record, and mend the checksums, so that the damage gets past the store. */
static void forge(void)
{
    const uint32_t body = sizeof(hc_this_state) / 4;
    for (uint32_t *record = memory; record + 4 + body <= memory + WORDS; record += 4) {
        if (memcmp(record, "HCL", 3) != 0) continue;
        for (uint32_t count = 1 + draw(4); count--;) record[1 + draw(3 + body)] = awkward_word();
        record[3] = hc_crc32(hc_crc32(0, record, 12), record + 4, sizeof(hc_this_state));
    }
}

static uint32_t make_request(uint8_t opcode, uint32_t *in, uint32_t day)
{
    for (uint32_t i = 0; i < MAX_REQUEST / 4; i++) in[i] = draw(8) ? 40000 + draw(60000) : awkward_word();
    if (!draw(20)) return draw(MAX_REQUEST + 1);
    if (opcode == OP_ENROL) {
        ((hc_enrolment *)in)->mirror = (hc_budget){draw(9) ? 0 : awkward_word(), draw(9) ? 0 : awkward_word()};
        ((hc_enrolment *)in)->wearer = (hc_wearer){(uint8_t)draw(4), (uint8_t)draw(256)};
        return sizeof(hc_enrolment);
    }
    if (opcode == OP_READINGS) {
        uint32_t rows = MAX_REQUEST / 4 / (1 + HC_COLUMNS);
        for (uint32_t row = 0; row < rows; row++) in[row * (1 + HC_COLUMNS)] = draw(1440);
        return rows * 4 * (1 + HC_COLUMNS);
    }
    in[0] = opcode == OP_ADVANCE ? day : draw(HC_MEASURES + 1);
    in[1] = draw(8);
    return opcode == OP_ACKNOWLEDGE ? 8 : 4;
}

int main(int argc, char **argv)
{
    assert(argc == 3);
    seed = strtoull(argv[1], NULL, 10);
    ram_storage ram;
    ram_storage_start(&ram, (uint8_t *)memory, BLOCK_SIZE);
    uint32_t day = 0, reports = 0;
    for (long step = 0, steps = atol(argv[2]); step < steps; step++) {
        if (step % 300 == 0) {
            memset(memory, draw(2) ? 0xFF : 0, sizeof memory);
            day = hc_this_study.start - 3u;
            donor_start(&ram.storage);
        } else if (!draw(40)) {
            draw(2) ? forge() : (void)(memory[draw(WORDS)] = awkward_word());
            donor_start(&ram.storage);
        }

        static const uint8_t usual[] = {OP_ADVANCE, OP_READINGS, OP_READINGS, OP_NEXT_REPORT, OP_ACKNOWLEDGE};
        uint8_t opcode = draw(5) ? usual[draw(sizeof usual)] : draw(2) ? OP_ENROL : (uint8_t)(OP_RESUME + draw(9));
        day += opcode == OP_ADVANCE;
        uint32_t words[MAX_REQUEST / 4], size = make_request(opcode, words, draw(200) ? day : awkward_word());

        /* Buffers of the exact size, so that the sanitizer sees one byte too many. */
        uint8_t *in = memcpy(malloc(size + !size), words, size), *out = malloc(MAX_REPLY);
        uint32_t out_size = 0;
        hc_status status = donor_command(opcode, in, size, out, &out_size);
        assert(out_size <= MAX_REPLY);
        reports += opcode == OP_NEXT_REPORT && status == HC_OK;
        free(in);
        free(out);
    }
    printf("%u\n", reports);
    return 0;
}
