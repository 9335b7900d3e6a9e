/* SPDX-License-Identifier: Apache-2.0 */
#include "frame.h"

#include <stdbool.h>
#include <stddef.h>

#include "board.h"
#include "hc_crc.h"

/* The CRC-32 of any message followed by its own CRC-32. */
#define CRC_OF_SOUND_FRAME 0x2144DF1Cu

enum { CAPACITY = FRAME_HEADER + REQUEST_ROOM + FRAME_CHECKSUM };

/* Read up to the next delimiter. Returns the length, which exceeds CAPACITY if the frame did not fit. */
static uint32_t unescape(uint8_t *bytes)
{
    uint32_t size = 0;
    bool escaped = false;
    for (uint8_t byte; (byte = board_receive()) != SLIP_END;) {
        if (byte == SLIP_ESCAPE) {
            escaped = true;
            continue;
        }
        if (escaped) byte = byte == SLIP_ESCAPED_END ? SLIP_END : SLIP_ESCAPE;
        escaped = false;
        if (size < CAPACITY) bytes[size] = byte;
        if (size <= CAPACITY) size++;
    }
    return size;
}

/* These stay out of line, as small pieces that image.ld can place before the CRP word. */
__attribute__((noinline)) void frame_wipe(request_frame *request)
{
    volatile uint32_t *words = (uint32_t *)(void *)request;
    for (uint32_t i = 0; i < sizeof *request / 4; i++) words[i] = 0;
}

__attribute__((noinline)) uint32_t frame_receive(request_frame *request)
{
    uint8_t *bytes = (uint8_t *)request + offsetof(request_frame, code);
    for (;;) {
        uint32_t size = unescape(bytes);
        if (size <= FRAME_HEADER) continue; /* This delimiter may open a frame, so there is no time to spare. */
        if (size >= FRAME_HEADER + FRAME_CHECKSUM && size <= CAPACITY &&
            hc_crc32(REQUEST_CRC_START, bytes, size) == CRC_OF_SOUND_FRAME) {
            return size - FRAME_HEADER - FRAME_CHECKSUM;
        }
        frame_wipe(request); /* Damaged frames hold keys too. */
    }
}

__attribute__((noinline)) void frame_send(reply_frame *reply, uint32_t payload_size)
{
    uint8_t *bytes = (uint8_t *)reply + offsetof(reply_frame, code);
    uint32_t size = FRAME_HEADER + payload_size;
    uint32_t crc = hc_crc32(REPLY_CRC_START, bytes, size);
    for (uint32_t shift = 0; shift < 32; shift += 8) bytes[size++] = (uint8_t)(crc >> shift);

    board_send(SLIP_END);
    for (uint32_t i = 0; i < size; i++) {
        uint8_t byte = bytes[i];
        if (byte == SLIP_END || byte == SLIP_ESCAPE) {
            board_send(SLIP_ESCAPE);
            byte = byte == SLIP_END ? SLIP_ESCAPED_END : SLIP_ESCAPED_ESCAPE;
        }
        board_send(byte);
    }
    board_send(SLIP_END);
}
