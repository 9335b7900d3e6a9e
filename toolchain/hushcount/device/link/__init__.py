"""Talking to a board, real or emulated: the serial link, Renode, flashing and benchmarks."""

from hushcount.core.device import BoardReset, Refused
from hushcount.device.link.renode import Emulator, board_on, connect
from hushcount.device.link.session import Link, NoAnswer, opcode

__all__ = ["BoardReset", "Emulator", "Link", "NoAnswer", "Refused", "board_on", "connect", "opcode"]
