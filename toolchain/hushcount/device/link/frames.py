"""The bytes on the serial line. firmware/app/frame.c is the other end, and docs/design/formats.md the description."""

from __future__ import annotations

import struct
import zlib
from typing import NamedTuple

from hushcount.base.native import C

_HEADER = struct.Struct("<BI")
_CHECKSUM_SIZE = 4
_END, _ESCAPE = bytes([C.SLIP_END]), bytes([C.SLIP_ESCAPE])
_ESCAPED_END = _ESCAPE + bytes([C.SLIP_ESCAPED_END])
_ESCAPED_ESCAPE = _ESCAPE + bytes([C.SLIP_ESCAPED_ESCAPE])
_LONGEST_REPLY = 1 << 20  # more than any board's RAM, with every byte escaped


class Reply(NamedTuple):
    status: int
    sequence: int
    payload: bytes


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
