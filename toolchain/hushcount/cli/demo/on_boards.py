"""The demo's second part: held-out people's weeks over the serial line, and what each kernel costs."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import polars as pl

from hushcount import boards
from hushcount.base.notices import progress
from hushcount.base.units import to_milli
from hushcount.boards import Board
from hushcount.cli.demo.study import RANK
from hushcount.cli.demo.terminal import held
from hushcount.device.image import Image
from hushcount.device.link import Emulator, Link, bench
from hushcount.device.source import image_for, networks_image
from hushcount.measures.rank.kind import week_input
from hushcount.measures.rank.readings import wearers
from hushcount.study.schema import Study

BOARDS = boards.NAMES[:2]  # the papers' two; a third would add time, and show nothing new
_STAGES = 4


@dataclass(frozen=True)
class Run:
    emulator: Emulator  # still running the study's image
    figures: list[bench.Figures]  # the study's image comes last
    deciles: pl.Series

    @property
    def image(self) -> Image:
        return self.figures[-1].image


def run_boards(study: Study, weeks: pl.DataFrame, running: ExitStack) -> list[Run]:
    """Both at once. The emulators stay up until `running` closes."""
    with progress("Building and running", _STAGES * len(BOARDS)) as advance, ThreadPoolExecutor() as pool:
        return list(pool.map(lambda name: _run(boards.board(name), study, weeks, running, advance), BOARDS))


@held(shows_progress=False)
def _run(board: Board, study: Study, weeks: pl.DataFrame, running: ExitStack, advance: Callable[[int], None]) -> Run:
    networks = networks_image(study.path, board)
    advance(1)
    image = image_for(study.path, board)
    advance(1)
    emulator, figures = running.enter_context(Emulator(networks or image)), []
    if networks:
        figures.append(bench.measure(networks, emulator.link))
        emulator.load(image)
    advance(1)
    figures.append(bench.measure(image, emulator.link))
    deciles = _rank_on_board(emulator.link, image, weeks)
    emulator.release_port()
    advance(1)
    return Run(emulator, figures, deciles)


def _rank_on_board(link: Link, image: Image, weeks: pl.DataFrame) -> pl.Series:
    kernel = [kernel.name for kernel in image.kernels].index(f"{RANK}: rank")
    people = zip(wearers(weeks).tolist(), weeks["days"], strict=True)
    return pl.Series([link.run(kernel, week_input(sex, age, to_milli(days)))[0][0] for (sex, age), days in people])
