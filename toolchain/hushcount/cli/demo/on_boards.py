"""The demo's second part: held-out people's weeks over the serial line, and what each kernel costs."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import polars as pl

from hushcount import boards
from hushcount.base.notices import progress
from hushcount.boards import Board
from hushcount.cli.demo.study import RANK
from hushcount.cli.demo.terminal import held
from hushcount.device.image import Image
from hushcount.device.link import Emulator, Link, bench
from hushcount.study.firmware import image_for, networks_image, week_input
from hushcount.study.privacy.encoding import to_milli
from hushcount.study.rank.host import wearers
from hushcount.study.schema import Study

BOARDS = boards.NAMES[:2]  # the papers' two; a third would add time, and show nothing new
_STAGES = 4


@dataclass(frozen=True)
class Run:
    figures: list[bench.Figures]  # the study's image comes last
    deciles: pl.Series

    @property
    def image(self) -> Image:
        return self.figures[-1].image


def run_boards(study: Study, weeks: pl.DataFrame) -> list[Run]:
    """Both at once."""
    with progress("Building and running", _STAGES * len(BOARDS)) as advance, ThreadPoolExecutor() as pool:
        return list(pool.map(lambda name: _run(boards.board(name), study, weeks, advance), BOARDS))


@held(shows_progress=False)
def _run(board: Board, study: Study, weeks: pl.DataFrame, advance: Callable[[int], None]) -> Run:
    networks = networks_image(study.path, board)
    advance(1)
    image = image_for(study.path, board)
    advance(1)
    figures = []
    with Emulator(networks or image) as emulator:
        if networks:
            figures.append(bench.measure(networks, emulator.link))
            emulator.load(image)
        advance(1)
        figures.append(bench.measure(image, emulator.link))
        deciles = _rank_on_board(emulator.link, image, weeks)
    advance(1)
    return Run(figures, deciles)


def _rank_on_board(link: Link, image: Image, weeks: pl.DataFrame) -> pl.Series:
    kernel = [kernel.name for kernel in image.kernels].index(f"{RANK}: rank")
    people = zip(wearers(weeks).tolist(), weeks["days"], strict=True)
    return pl.Series([link.run(kernel, week_input(sex, age, to_milli(days)))[0][0] for (sex, age), days in people])
