"""Talking to a board, real or emulated: the serial link, Renode, flashing and benchmarks."""

from hushcount.core.device import BoardReset, Refused, Requester
from hushcount.device.link.connection import board_on, connect
from hushcount.device.link.emulator import Emulator
from hushcount.device.link.session import Hello, Link, NoAnswer, opcode

__all__ = [
    "BoardReset",
    "Emulator",
    "Hello",
    "Link",
    "NoAnswer",
    "Refused",
    "Requester",
    "board_on",
    "connect",
    "opcode",
]
