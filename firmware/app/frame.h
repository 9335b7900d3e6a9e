/* SPDX-License-Identifier: Apache-2.0 */
/* Checksummed frames on the serial line. */
#ifndef FRAME_H
#define FRAME_H

#include <stdint.h>

#include "protocol.h"

/* The build defines these, as multiples of 4, for an image with a wide kernel. */
#ifndef REQUEST_ROOM
#define REQUEST_ROOM MAX_REQUEST
#endif
#ifndef REPLY_ROOM
#define REPLY_ROOM MAX_REPLY
#endif

enum { FRAME_HEADER = 5, FRAME_CHECKSUM = 4 };

/* The bytes from `code` on are those of the line. The payload is word-aligned, and has room for the checksum. */
#define FRAME(capacity)                                                                                                \
    struct {                                                                                                           \
        uint8_t padding[3];                                                                                            \
        uint8_t code; /* a request's opcode or a reply's hc_status */                                                  \
        uint32_t sequence;                                                                                             \
        uint32_t payload[((capacity) + FRAME_CHECKSUM) / 4];                                                           \
    }

typedef FRAME(REQUEST_ROOM) request_frame;
typedef FRAME(REPLY_ROOM) reply_frame;

/* Keys pass through requests. Wiping a large one outlasts a UART's FIFO, so do it before the reply, while the host
 * still waits. */
void frame_wipe(request_frame *request);

/* Wait for the next sound request and return the size of its payload. Anything else is dropped. */
uint32_t frame_receive(request_frame *request);

void frame_send(reply_frame *reply, uint32_t payload_size);

#endif
