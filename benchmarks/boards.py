"""What the firmware takes on each board, what the built-in study's kernels cost, and how fast the emulator answers."""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from figures import machine, table, write_figures

from hushcount import boards
from hushcount.boards import Board
from hushcount.device.image import build_image, compiler_version
from hushcount.device.link import Link, bench, connect, opcode
from hushcount.study import locking as lock
from hushcount.study.firmware import benchmark_study, study_program

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.overhead import app_overhead

ROUNDS, ROUND_SECONDS = 5, 0.2


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def round_trips(link: Link, size: int) -> float:
    """A second, each with `size` bytes that the board checksums and then ignores."""
    hello, rates = opcode("OP_HELLO"), []
    link.hello()
    for _ in range(ROUNDS):
        started, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < ROUND_SECONDS:
            link.request(hello, bytes(size))
            count += 1
        rates.append(count / elapsed)
    return median(rates)


def board_figures(board: Board, folder: Path) -> tuple[dict[str, str], str, list[object], list[object]]:
    study = benchmark_study()
    program = study_program(lock.current(study), study.models, board)
    cold, warm = (seconds(lambda: build_image(program, board, folder)) for _ in range(2))
    image = build_image(program, board, folder)
    started = time.perf_counter()
    with connect(image) as link:
        link.hello()
        boot = time.perf_counter() - started
        figures = bench.measure(image, link)
        rates = [f"{round_trips(link, size):,.0f}" for size in (0, 64, 800)]
    kernels = {name: f"{worst}; {energy} µJ" for name, _, _, worst, _, _, energy in bench.rows(figures)}
    overhead = app_overhead(board)
    return (
        kernels,
        f"- **{board.name}:** {bench.sizes(figures)} {figures.method[figures.method.index('Energy') :]}",
        [board.name, f"{overhead.flash_bytes:,}", f"{overhead.ram_bytes:,}"],
        [board.name, f"{cold:.1f}", f"{1000 * warm:.0f}", f"{boot:.1f}", *rates],
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        measured = [board_figures(boards.board(name), Path(folder)) for name in boards.NAMES]
    kernels, sizes, overheads, speeds = zip(*measured, strict=True)
    speed_headings = ["Board", "Build, s", "Unchanged, ms", "Boot, s", "Empty requests/s", "64-byte/s", "800-byte/s"]
    sections = [
        "# Boards: figures",
        f"Nothing here was measured on a board. Sizes are those of images linked by {compiler_version()}.",
        "## The built-in study",
        "Each cell has the worst cycles and the mean energy on synthetic inputs, as `hushcount bench` prints them. "
        "They are modelled: the lower figure at zero wait states, and the higher with the chip's flash.",
        table(["Kernel", *boards.NAMES], ([name, *(each[name] for each in kernels)] for name in kernels[0])),
        "\n".join(sizes),
        "## The serial firmware",
        "Vectors, start-up, drivers, storage, framing and commands, with an empty study. RAM includes their stack.",
        table(["Board", "Flash, bytes", "RAM, bytes"], overheads),
        "## Building and emulating",
        f"Wall time for the built-in study's image on {machine()}. Request rates are round trips to Renode, "
        f"as the median of {ROUNDS} rounds.",
        table(speed_headings, speeds),
    ]
    write_figures("boards", "\n\n".join(sections))


if __name__ == "__main__":
    main()
