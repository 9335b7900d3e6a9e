from __future__ import annotations

from pathlib import Path

import typer

from hushcount import boards


def command(
    study: Path | None = typer.Argument(
        None, help="A study file, a .tflite model, or a .bin of your own. Without one, a built-in study."
    ),
    board: str = typer.Option(..., help=" or ".join(boards.NAMES)),
    drive: Path | None = typer.Option(None, help="The MBED drive, if it is not found by itself, or a JLINK drive."),
    port: str | None = typer.Option(None, help="The board's serial port, if it is not found by itself."),
    unlock: bool = typer.Option(False, "--unlock", help="If the debug port is locked, erase the chip to open it."),
) -> None:
    """Build an image, load it on a board and confirm that it runs."""
    from hushcount.device.image import Image
    from hushcount.device.link.flash import flash
    from hushcount.study.firmware import binary_for

    binary = binary_for(study, boards.board(board))
    port = flash(binary, drive, port, unlock=unlock)
    if isinstance(binary, Image):
        print(f"The {binary.board.name} on {port} runs build {binary.build_id} ({binary.flash_bytes:,} bytes).")
    else:
        print(f"The {binary.board.name} on {port} was given {study}.")
