/* SPDX-License-Identifier: Apache-2.0 */
#include "hc_noise.h"

/* clang-format off */
#define DOUBLE_ROUND(QUARTER)                                                                 \
    QUARTER(0, 4, 8, 12)  QUARTER(1, 5, 9, 13)  QUARTER(2, 6, 10, 14) QUARTER(3, 7, 11, 15)   \
    QUARTER(0, 5, 10, 15) QUARTER(1, 6, 11, 12) QUARTER(2, 7, 8, 13)  QUARTER(3, 4, 9, 14)
/* clang-format on */

#if defined(__ARM_ARCH_6M__) && defined(__GNUC__)

/* The M0 has too few low registers for a compiler to do well here. The first row stays in high ones, but not in r9,
 * which a platform may reserve. r4-r6 hold three of the four rotations. */
/* clang-format off */
#define ROW_0 "r8"
#define ROW_1 "lr"
#define ROW_2 "r10"
#define ROW_3 "r11"
#define QUARTER_IN_THUMB(a, b, c, d)                                                  \
    "ldr r1, [r0, #4*" #b "]\n ldr r2, [r0, #4*" #c "]\n ldr r3, [r0, #4*" #d "]\n"   \
    "add " ROW_##a ", r1\n mov r7, " ROW_##a "\n eors r3, r7\n rors r3, r4\n"         \
    "adds r2, r3\n eors r1, r2\n rors r1, r5\n"                                       \
    "add " ROW_##a ", r1\n mov r7, " ROW_##a "\n eors r3, r7\n rors r3, r6\n"         \
    "adds r2, r3\n eors r1, r2\n movs r7, #25\n rors r1, r7\n"                        \
    "str r1, [r0, #4*" #b "]\n str r2, [r0, #4*" #c "]\n str r3, [r0, #4*" #d "]\n"

__attribute__((naked, noinline)) static void twenty_rounds(uint32_t *x __attribute__((unused)))
{
    __asm__(".syntax unified\n"
            "push {r4-r7, lr}\n mov r4, r8\n mov r6, r10\n mov r7, r11\n push {r4, r6, r7}\n"
            "ldm r0!, {r4-r7}\n subs r0, #16\n mov r8, r4\n mov lr, r5\n mov r10, r6\n mov r11, r7\n"
            "movs r4, #16\n movs r5, #20\n movs r6, #24\n movs r7, #10\n"
            "1: mov ip, r7\n"
            DOUBLE_ROUND(QUARTER_IN_THUMB)
            "mov r7, ip\n subs r7, #1\n beq 2f\n b 1b\n"
            "2: mov r4, r8\n mov r5, lr\n mov r6, r10\n mov r7, r11\n stm r0!, {r4-r7}\n"
            "pop {r4, r6, r7}\n mov r8, r4\n mov r10, r6\n mov r11, r7\n pop {r4-r7, pc}\n");
}
/* clang-format on */

#else

#define MIX(sum, added, mixed, bits) (sum += added, mixed ^= sum, mixed = mixed << bits | mixed >> (32 - bits))
#define QUARTER_IN_C(a, b, c, d)                                                                                       \
    MIX(x[a], x[b], x[d], 16), MIX(x[c], x[d], x[b], 12), MIX(x[a], x[b], x[d], 8), MIX(x[c], x[d], x[b], 7);

static void twenty_rounds(uint32_t *x)
{
    for (int i = 0; i < 10; i++) {
        DOUBLE_ROUND(QUARTER_IN_C)
    }
}

#endif

/* Copied whole, a row moves as words; the C library's memcpy may move bytes. */
typedef struct {
    uint32_t words[4];
} row;

static void next_block(hc_noise *noise)
{
    const row *input = (const row *)noise->input;
    row *block = (row *)noise->block;
    block[0] = input[0], block[1] = input[1], block[2] = input[2], block[3] = input[3];
    twenty_rounds(noise->block);
    for (int i = 0; i < HC_NOISE_WORDS; i++) noise->block[i] += noise->input[i];
    noise->input[12]++;
    noise->used = 0;
}

void hc_noise_start(hc_noise *noise, const uint32_t key[HC_KEY_WORDS], const uint32_t place[4])
{
    static const row expand_32_byte_k = {{0x61707865, 0x3320646E, 0x79622D32, 0x6B206574}};
    row *input = (row *)noise->input;
    input[0] = expand_32_byte_k;
    input[1] = *(const row *)key;
    input[2] = *(const row *)(key + 4);
    input[3] = *(const row *)place;
    noise->used = HC_NOISE_WORDS;
}

const uint32_t *hc_noise_take(hc_noise *noise, uint32_t count)
{
    if (noise->used + count > HC_NOISE_WORDS) next_block(noise);
    noise->used += count;
    return &noise->block[noise->used - count];
}
