import os
import random
import struct
import time
import zlib
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushcount.base.errors import HushcountError
from hushcount.cortex.elf import Elf
from hushcount.device.link import BoardReset, Link, NoAnswer, Refused, opcode
from hushcount.device.link import session as link_module
from hushcount.device.link.session import ReplyDecoder, encode_request, open_port
from support.probe import Op, fold


@pytest.fixture(autouse=True)
def quick_resends(monkeypatch):
    monkeypatch.setattr(link_module, "RESEND_SECONDS", 0.02)


class Line:
    """A port whose traffic passes through two functions."""

    def __init__(self, port, sent=bytes, received=bytes):
        self.port, self.sent, self.received = port, sent, received

    def __getattr__(self, name):
        return getattr(self.port, name)

    def write(self, data):
        self.port.write(self.sent(data))

    def read(self, size):
        return self.received(self.port.read(size))


def count(link):
    return int.from_bytes(link.request(Op.COUNT), "little")


def documented_reply(status, sequence, payload):
    """As docs/design/formats.md spells it."""
    body = struct.pack("<BI", status, sequence) + payload
    body += struct.pack("<I", zlib.crc32(body, 1))
    return b"\xc0" + body.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc") + b"\xc0"


def test_hello_names_the_image_and_tells_a_fresh_boot(board):
    first, second = board.link.hello(), board.link.hello()
    assert (first.board, first.build_id) == (board.image.board.name, board.image.build_id)
    assert first.fresh_boot and not second.fresh_boot
    board.link.reset()
    assert board.link.hello().fresh_boot


def test_every_byte_and_the_largest_payloads_get_through(board):
    for payload in (b"", bytes(range(256)), b"\xc0" * 256, b"\xdb\xdc\xdb\xdd" * 64):
        assert board.link.request(Op.ECHO, payload) == payload
    assert board.link.request(Op.SUM, b"\xc0" * 808) == struct.pack("<I", 0xC0 * 808)
    with pytest.raises(HushcountError, match="at most 808 bytes"):
        board.link.request(Op.SUM, bytes(809))


def test_a_kernel_runs_on_the_timer_and_within_the_proven_stack(board):
    data = os.urandom(800)
    output, once = board.link.run(0, data)
    _, tenfold = board.link.run(0, data, repeats=10)
    assert output == fold(data)
    assert once > 1600 and tenfold == pytest.approx(10 * once, rel=0.01)
    assert 800 < board.link.stack_mark() <= board.image.stack_bytes


@pytest.mark.parametrize(
    ("code", "payload", "name"),
    [
        (0x1F, b"", "HC_ERR_UNSUPPORTED"),
        (0xFF, b"", "HC_ERR_ARGUMENT"),
        (opcode("OP_RUN"), b"", "HC_ERR_ARGUMENT"),
        (opcode("OP_RUN"), struct.pack("<II", 1, 1) + bytes(800), "HC_ERR_ARGUMENT"),
        (opcode("OP_RUN"), struct.pack("<II", 0, 0) + bytes(800), "HC_ERR_ARGUMENT"),
        (opcode("OP_RUN"), struct.pack("<II", 0, 1) + bytes(799), "HC_ERR_ARGUMENT"),
    ],
    ids=["unknown", "unknown to the donor", "empty", "no such kernel", "no repeats", "short input"],
)
def test_a_bad_command_is_refused_by_name_and_the_session_goes_on(m0, code, payload, name):
    with pytest.raises(Refused, match=name):
        m0.link.request(code, payload)
    assert count(m0.link) == 101


def test_noise_and_cut_or_oversized_frames_are_dropped(board):
    assert count(board.link) == 101
    whole = encode_request(Op.COUNT, board.link._sequence + 1, b"")
    oversized = encode_request(Op.COUNT, board.link._sequence + 1, bytes(809))
    cuts = [whole[:end] for end in range(len(whole) - 1)]
    for junk in (random.Random(1).randbytes(3000), *cuts, oversized, b"\xc0\xdb", bytes(2000)):
        board.link.port.write(junk)
    assert count(board.link) == 102


def test_each_request_is_executed_once_on_a_line_that_loses_and_flips_bytes(board):
    rng = random.Random(2)
    damaged = []

    def damage(data):
        if data and rng.random() < 0.15:
            at = rng.randrange(len(data))
            damaged.append(at)
            return data[:at] + rng.choice([b"", bytes([data[at] ^ 1 << rng.randrange(8)])]) + data[at + 1 :]
        return data

    link = Link(Line(board.link.port, damage, damage))
    assert [count(link) for _ in range(40)] == list(range(101, 141))
    assert len(damaged) > 5


class JLinkLine(Line):
    """Writes that follow one another at once share a USB transfer, and one of over 64 bytes is corrupted."""

    queued = b""

    def write(self, data):
        self.queued += data

    def pause(self, seconds):
        if seconds >= len(self.queued) * 10 / 115_200 - 1e-9:
            self.port.write(self.queued if len(self.queued) <= 64 else b"USBS" + self.queued[4:])
            self.queued = b""

    def read(self, size):
        self.pause(1)
        return self.port.read(size)


def test_a_long_request_gets_through_a_j_link_whose_drive_is_on(m4, monkeypatch):
    m4.link.hello()
    line, payload = JLinkLine(m4.link.port), bytes(range(202)) * 4
    monkeypatch.setattr(link_module, "time", SimpleNamespace(monotonic=time.monotonic, sleep=line.pause))
    assert Link(line).request(Op.SUM, payload) == struct.pack("<I", sum(payload))


def test_a_reset_between_request_and_reply_is_told_and_the_request_not_repeated(board):
    link = Link(Line(board.link.port))
    assert count(link) == 101

    def lose_the_reply_to_a_reset(data):
        if data:
            link.port.received = bytes
            link.port.reset_input_buffer()
            board.reset()
        return b""

    link.port.received = lose_the_reply_to_a_reset
    with pytest.raises(BoardReset):
        count(link)
    assert count(link) == 101


def test_a_reset_is_told_even_if_its_announcement_is_lost(m0):
    assert count(m0.link) == 101
    m0.reset()
    while not m0.link.port.read(11).endswith(b"\xc0"):
        pass
    with pytest.raises(BoardReset):
        count(m0.link)
    assert count(m0.link) == 101


def test_a_fault_restarts_the_board(board):
    with pytest.raises(BoardReset):
        board.link.request(Op.CRASH)
    assert count(board.link) == 101


def test_a_payload_leaves_no_trace_in_the_receive_buffer(m0):
    buffer = Elf(m0.image.elf.read_bytes()).extent("request")
    m0.link.request(Op.SUM, b"\x77" * 808)
    m0.link.port.write(b"\xc0" + b"\x77" * 500)
    m0.link.request(Op.COUNT)
    dump = m0.command(f"sysbus ReadBytes {buffer.start} {len(buffer)}")
    assert dump.count("0x") == len(buffer) and "0x77, 0x77" not in dump


@pytest.fixture
def dead_line():
    board_end, host_end = os.openpty()
    with os.fdopen(board_end, "wb", 0) as far_end, open_port(os.ttyname(host_end)) as port:
        os.close(host_end)
        yield far_end, port


@pytest.mark.parametrize("echoes", [False, True])
def test_a_silent_or_echoing_line_gives_a_clear_error(dead_line, echoes):
    far_end, port = dead_line

    def maybe_echo(data):
        far_end.write(data if echoes else b"")
        return b""

    link = Link(Line(port, sent=maybe_echo))
    link.patience = 0.2
    with pytest.raises(NoAnswer, match="check the cable"):
        link.request(Op.ECHO, b"secret")


def test_an_unplugged_board_gives_a_clear_error(dead_line):
    far_end, port = dead_line
    far_end.close()
    with pytest.raises(NoAnswer, match="plug the board in again"):
        Link(port).hello()


def test_another_protocol_version_is_refused(dead_line, monkeypatch):
    far_end, port = dead_line
    monkeypatch.setattr("secrets.randbelow", lambda _: 6)
    far_end.write(documented_reply(0, 7, struct.pack("<I", 2)))
    with pytest.raises(HushcountError, match="speaks protocol 2"):
        Link(port).hello()


@given(st.binary(max_size=900), st.binary(max_size=256), st.integers(1, 64))
def test_a_reply_is_found_after_any_noise_however_it_is_split(noise, payload, step):
    stream, decoder = noise + documented_reply(3, 0xC0DB, payload), ReplyDecoder()
    found = [reply for at in range(0, len(stream), step) for reply in decoder.feed(stream[at : at + step])]
    assert found == [(3, 0xC0DB, payload)]
