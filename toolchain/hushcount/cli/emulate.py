from __future__ import annotations

import sys
from pathlib import Path

import typer

from hushcount import boards
from hushcount.base.notices import notice


def command(
    firmware: Path = typer.Argument(..., help="A .bin of your own, a study file or a .tflite model."),
    board: str = typer.Option(..., help=" or ".join(boards.NAMES)),
    memory: Path | None = typer.Option(None, help="A file that keeps the board's storage between runs."),
) -> None:
    """Boot firmware in Renode, and print the name of its serial port. It runs until standard input ends."""
    from hushcount.device.link import Emulator, renode
    from hushcount.study.firmware import binary_for

    renode.require_support()
    with Emulator(binary_for(firmware, boards.board(board)), memory) as emulator:
        print(emulator.port, flush=True)
        notice("The board is running. Enter presses its reset button, and Ctrl-D switches it off.")
        for _ in sys.stdin:
            emulator.reset()
            print("reset", flush=True)
        for complaint in emulator.complaints():
            notice(complaint)
