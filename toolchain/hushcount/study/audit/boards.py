"""Checks of the image itself, in Renode and in the cycle model."""

from concurrent.futures import Executor, Future
from pathlib import Path

from hushcount import boards
from hushcount.base.notices import notice
from hushcount.core.device import TooBig
from hushcount.core.lock import Lock
from hushcount.cortex import Machine
from hushcount.device.codegen.program import Kernel
from hushcount.device.image import Image, build_image
from hushcount.device.link import connect, renode
from hushcount.study.audit.noise import Finding
from hushcount.study.firmware import BLOCK_SUFFIX, ENCODER_SUFFIX, study_program


def start(lock: Lock, models: Path, folder: Path, pool: Executor) -> list[Future[list[Finding]]]:
    """Build and check an image for each board that the study fits."""
    renode.require_support("audit with --no-boards")

    def check(board: boards.Board) -> list[Finding]:
        try:
            return findings(build_image(study_program(lock, models, board), board, folder))
        except TooBig as error:
            notice(f"Not checking the {board.name}: {error}")
            return []

    return [pool.submit(check, boards.board(name)) for name in boards.NAMES]


def _encoders(image: Image, *suffixes: str) -> dict[int, Kernel]:
    return {index: kernel for index, kernel in enumerate(image.kernels) if kernel.symbol.endswith(suffixes)}


def _same_as_the_host(image: Image) -> list[bool]:
    with connect(image) as link:
        return [
            link.run(index, data)[0] == expected
            for index, kernel in _encoders(image, ENCODER_SUFFIX, BLOCK_SUFFIX).items()
            for data, expected in zip(kernel.inputs, kernel.expected, strict=True)
        ]


def findings(image: Image) -> list[Finding]:
    board, same = image.board.name, _same_as_the_host(image)
    found = [
        Finding(board, "the emulated board gives the host's bytes", all(same), f"{sum(same)} of {len(same)} reports")
    ]
    machine = Machine(image.elf.read_bytes(), image.board)
    for kernel in _encoders(image, ENCODER_SUFFIX).values():
        cycles = {machine.call(kernel.symbol, data, kernel.out_size).cycles for data in kernel.inputs}
        evidence = f"{min(cycles):,} to {max(cycles):,} modelled cycles over {len(kernel.inputs)} values and keys"
        found.append(Finding(board, f"{kernel.name} takes constant time", len(cycles) == 1, evidence))
    return found
