"""Renode's UART queues any number of bytes. A chip's holds a few, so the firmware must keep up with the line."""

from itertools import pairwise

from hushcount import boards, cortex
from hushcount.base import resources
from hushcount.base.native import C
from hushcount.device.link.session import BAUD, ReplyDecoder, encode_request

BOARD = boards.board("nrf52840")  # It has the most RAM, and the smallest FIFO.
FIFO_BYTES, REQUEST_ROOM = 6, 64 << 10
BYTE_CYCLES = BOARD.clock_hz * 10 / BAUD

# The UART's driver, which stops the firmware as it asks for or sends its nth byte.
STOPPING_BOARD = """
#include <setjmp.h>
#include "board.h"

static jmp_buf stop;
static const uint8_t *from;
static uint8_t *to;
static uint32_t left;

uint8_t board_receive(void) { if (!left--) longjmp(stop, 1); return *from++; }
void board_send(uint8_t byte) { if (!left--) longjmp(stop, 2); *to++ = byte; }
void board_marker(bool high) {}
void board_timer_start(void) {}
uint32_t board_timer_stop(void) { return 0; }
uint32_t board_stack_mark(void) { return 0; }

bool receives(const uint8_t *in, uint8_t *out, uint32_t nth)
{
    from = in, to = out, left = nth;
    switch (setjmp(stop)) {
    case 0: serve();
    case 1: return true;
    default: return false;
    }
}
"""


def test_a_large_request_buffer_does_not_make_the_uart_overrun():
    sources = resources.sources(resources.APP, "*.h") | {"board.c": STOPPING_BOARD}
    for name in "serve.c", "frame.c", "image.c":
        sources |= resources.sources(resources.APP, name)
    sources |= resources.sources(resources.RUNTIME, "hc_crc.c")
    elf = cortex.link(sources, BOARD, ["receives"], ["-Os", f"-DREQUEST_ROOM={REQUEST_ROOM}"])
    # A glitch as the port opens, and then two requests. Each starts the moment that the board has finished sending.
    requests = [b"\xff" + encode_request(C.OP_HELLO, 7, b""), encode_request(C.OP_STACK_MARK, 8, b"")]
    line = b"".join(requests)

    events, received = [], 0
    while received <= len(line):
        events.append(cortex.Machine(elf, BOARD, waits=False).call("receives", line, 100, extra_args=[len(events)]))
        received += events[-1].r0
    assert [reply.sequence for reply in ReplyDecoder().feed(events[-1].output)] == [C.NO_SESSION, 7, 8]

    now = arrived = 0.0  # in cycles since the board last sent
    for before, event in pairwise(events):
        if event.r0:
            arrived += BYTE_CYCLES
            now = max(now + event.cycles - before.cycles, arrived)
            assert (now - arrived) / BYTE_CYCLES < FIFO_BYTES
        else:
            now = arrived = 0.0
