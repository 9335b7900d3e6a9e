"""Requests and replies over a serial line that may be noisy, to a board that may restart.

firmware/app/frame.c is the other end, and firmware/README.md describes the bytes.
"""

from __future__ import annotations

import secrets
import struct
import sys
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.core.device import BoardReset, Refused

if TYPE_CHECKING:
    import serial

if sys.platform == "win32":
    _PORT_ERRORS = (OSError,)
else:
    import termios

    _PORT_ERRORS = (OSError, termios.error)

BAUD = 115_200
_BYTE_SECONDS = 10 / BAUD
# While its drive is on, the J-Link of Nordic's boards corrupts USB transfers of over 64 bytes. A full packet of 64
# would not end its transfer.
_WRITE_BYTES = 63
RESEND_SECONDS = 0.5
PATIENCE_SECONDS = 10.0
_HEADER = struct.Struct("<BI")
_CHECKSUM_SIZE = 4
_END, _ESCAPE = bytes([C.SLIP_END]), bytes([C.SLIP_ESCAPE])
_ESCAPED_END = _ESCAPE + bytes([C.SLIP_ESCAPED_END])
_ESCAPED_ESCAPE = _ESCAPE + bytes([C.SLIP_ESCAPED_ESCAPE])
_LONGEST_REPLY = 1 << 20  # more than any board's RAM, with every byte escaped


class NoAnswer(HushcountError):
    """The line is dead or too noisy. The request may or may not have been executed."""


class Reply(NamedTuple):
    status: int
    sequence: int
    payload: bytes


@dataclass(frozen=True)
class Hello:
    board: str
    build_id: str
    fresh_boot: bool  # no session was open, as after a reset


def line_seconds(size: int) -> float:
    """The longest that a payload takes on the line, with every byte escaped."""
    return 2 * size * _BYTE_SECONDS


def opcode(name: str) -> int:
    return getattr(C, name)


class Link:
    """A session with one board. Payloads can hold keys, so they never appear in a message."""

    def __init__(self, port: serial.Serial, restart: Callable[[], None] | None = None) -> None:
        """`restart` resets the board. Without it a serial break does, and the board is taken to be real."""
        self.port = port
        self.emulated = restart is not None
        self.patience = PATIENCE_SECONDS
        self._restart = restart or self._send_break
        self._decoder = ReplyDecoder()
        self._sequence: int | None = None  # of the last request, while a session is open

    def hello(self) -> Hello:
        """Open a new session. `request` does so itself when it has to."""
        # Random, so that no reply from an earlier session can pass for one of ours. It leaves room to count up.
        sequence = 1 + secrets.randbelow(2**31)
        payload = self._exchange(C.OP_HELLO, sequence, b"").payload
        version = int.from_bytes(payload[:4], "little")
        if version != C.PROTOCOL_VERSION:
            self._sequence = None
            raise HushcountError(
                f"the board speaks protocol {version} and this hushcount speaks {C.PROTOCOL_VERSION}; "
                "load a matching image with `hushcount flash`"
            )
        marker, build_id, board = struct.unpack_from("<I8s8s", payload, 4)
        return Hello(board.rstrip(b"\0").decode("ascii", "replace"), build_id.hex(), marker == C.NO_SESSION)

    def request(self, opcode: int, payload: bytes = b"") -> bytes:
        """Have the board execute a command at most once."""
        if len(payload) > C.MAX_REQUEST:
            raise HushcountError(f"a request carries at most {C.MAX_REQUEST} bytes, not {len(payload):,}")
        return self._request(opcode, payload)

    def _request(self, opcode: int, payload: bytes, busy_seconds: float = 0) -> bytes:
        if self._sequence is None:
            self.hello()
        assert self._sequence is not None
        reply = self._exchange(opcode, self._sequence + 1, payload, busy_seconds)
        if reply.status:
            raise Refused(opcode, reply.status)
        return reply.payload

    def run(
        self, kernel: int, data: bytes, repeats: int = 1, *, busy_seconds: float = 0, marked: bool = False
    ) -> tuple[bytes, int]:
        """A kernel's output, and the ticks of the board's timer that all the repeats took.

        `busy_seconds` allows for a long run and a long reply. `marked` raises the marker pin meanwhile.
        """
        opcode = C.OP_MARKED_RUN if marked else C.OP_RUN
        reply = self._request(opcode, struct.pack("<II", kernel, repeats) + data, busy_seconds)
        return reply[4:], int.from_bytes(reply[:4], "little")

    def stack_mark(self) -> int:
        """The most stack that the firmware has used since it booted, in bytes."""
        return int.from_bytes(self.request(C.OP_STACK_MARK), "little")

    def reset(self) -> None:
        self.close_session()
        self._restart()

    def close_session(self) -> None:
        """For a restart that is expected: the next request opens a new session instead of raising `BoardReset`."""
        self._sequence = None

    def _send_break(self) -> None:
        try:
            try:
                self.port.send_break()
            except _PORT_ERRORS:
                # On Linux an mbed board can fail this with the break begun, and is held in reset until it ends.
                self.port.break_condition = False
        except OSError as error:
            raise NoAnswer(f"{self.port.name} cannot send a break ({error}); press the board's reset button") from error

    def _exchange(self, opcode: int, sequence: int, payload: bytes, busy_seconds: float = 0) -> Reply:
        self._sequence = None  # Until the answer comes, nobody knows where the board stands.
        frame = encode_request(opcode, sequence, payload)
        busy_seconds += len(frame) * _BYTE_SECONDS
        patience = self.patience + busy_seconds
        give_up = time.monotonic() + patience
        try:
            while time.monotonic() < give_up:
                self._write(frame)
                if reply := self._await(sequence, busy_seconds, greeting=opcode == C.OP_HELLO):
                    self._sequence = sequence
                    return reply
        except OSError as error:
            raise NoAnswer(f"the serial line {self.port.name} failed ({error}); plug the board in again") from error
        raise NoAnswer(
            f"no answer from {self.port.name} in {patience:.0f} s; check the cable, "
            "and that the board runs an image from `hushcount flash`"
        )

    def _write(self, frame: bytes) -> None:
        size = 4096 if self.emulated else _WRITE_BYTES  # The port's timeout is for each write.
        for start in range(0, len(frame), size):
            if start and not self.emulated:
                # Or the driver could join this piece to the last. `flush` would wait for ever on a stuck port.
                time.sleep(size * _BYTE_SECONDS)
            self.port.write(frame[start : start + size])

    def _await(self, sequence: int, busy_seconds: float, greeting: bool) -> Reply | None:
        resend = time.monotonic() + RESEND_SECONDS + busy_seconds
        while time.monotonic() < resend:
            for reply in self._decoder.feed(self.port.read(1) + self.port.read(self.port.in_waiting)):
                if reply.sequence == sequence:
                    return reply
                if reply.sequence == C.NO_SESSION and not greeting:
                    raise BoardReset("the board restarted, so the last command may not have been carried out")
        return None


def open_port(name: str) -> serial.Serial:
    import serial  # A donor's install has no boards.

    try:
        return serial.Serial(name, BAUD, timeout=0.05, write_timeout=PATIENCE_SECONDS, exclusive=True)
    except _PORT_ERRORS as error:
        raise HushcountError(
            f"cannot open the serial port {name} ({error}); check that the board is plugged in, "
            "that no other program has the port open, and on Linux that you are in the dialout group"
        ) from error


def encode_request(opcode: int, sequence: int, payload: bytes) -> bytes:
    body = _HEADER.pack(opcode, sequence) + payload
    body += _checksum(body, C.REQUEST_CRC_START)
    return _END + body.replace(_ESCAPE, _ESCAPED_ESCAPE).replace(_END, _ESCAPED_END) + _END


class ReplyDecoder:
    """Finds the sound replies in a stream of bytes, and drops everything else."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, received: bytes) -> list[Reply]:
        *finished, unfinished = (self._unfinished + received).split(_END)
        self._unfinished = unfinished[: _LONGEST_REPLY + 1]
        replies = []
        for escaped in finished:
            frame = escaped.replace(_ESCAPED_END, _END).replace(_ESCAPED_ESCAPE, _ESCAPE)
            body, checksum = frame[:-_CHECKSUM_SIZE], frame[-_CHECKSUM_SIZE:]
            if len(body) >= _HEADER.size and checksum == _checksum(body, C.REPLY_CRC_START):
                status, sequence = _HEADER.unpack_from(body)
                replies.append(Reply(status, sequence, body[_HEADER.size :]))
        return replies


def _checksum(body: bytes, start: int) -> bytes:
    return zlib.crc32(body, start).to_bytes(_CHECKSUM_SIZE, "little")
