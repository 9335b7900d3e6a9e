/* SPDX-License-Identifier: Apache-2.0 */
/* The serial protocol's constants, which the host reads from this file. firmware/README.md describes it. */
#ifndef PROTOCOL_H
#define PROTOCOL_H

enum { PROTOCOL_VERSION = 1 };

enum {
    OP_HELLO = 0x01,      /* start a session, and say what this image is */
    OP_RUN = 0x02,        /* run a kernel a number of times, on the timer */
    OP_STACK_MARK = 0x03, /* the most stack used since boot */
    OP_MARKED_RUN = 0x04, /* OP_RUN, with the marker pin high */
    OP_FIRST_DONOR = 0x20 /* from here up, opcodes go to donor_command */
};

/* Payload sizes, in bytes. An image whose kernels need more room has it. */
enum { MAX_REQUEST = 808, MAX_REPLY = 256, RUN_REQUEST_HEAD = 8, RUN_REPLY_HEAD = 4 };

/* Frames are delimited and escaped as in SLIP (RFC 1055). */
enum { SLIP_END = 0xC0, SLIP_ESCAPE = 0xDB, SLIP_ESCAPED_END = 0xDC, SLIP_ESCAPED_ESCAPE = 0xDD };

/* The checksums of the two directions start differently, so that an echo is never taken for an answer. */
enum { REQUEST_CRC_START = 0, REPLY_CRC_START = 1 };

/* The sequence number of the reply that asks for OP_HELLO, because no session is open. */
enum { NO_SESSION = 0 };

#endif
