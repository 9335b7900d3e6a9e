"""From what a user names on the command line to its image."""

from __future__ import annotations

import hashlib
from pathlib import Path

from hushcount import resources
from hushcount.boards import Board
from hushcount.build import model_program, program_for
from hushcount.firmware.image import Image, build_image


def image_for(source: Path | None, board: Board) -> Image:
    """The image of a study file, of a lone `.tflite` model, or with None of the built-in demo study."""
    if source is None:
        return build_image(program_for(None, board), board, resources.CACHE / "images" / "demo")
    if source.suffix.lower() == ".tflite":
        # A model may lie in a folder that is not ours to write in.
        name = hashlib.sha256(bytes(source.resolve())).hexdigest()[:16]
        return build_image(model_program(source, board), board, resources.CACHE / "images" / name)
    return build_image(program_for(source, board), board, source.parent / "build" / "images" / source.stem)
