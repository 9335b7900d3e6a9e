"""The commands for making firmware, and for running it on a board or in Renode."""

from __future__ import annotations

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hushcount import boards
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.printing import print_json, print_table
from hushcount.cli._options import Json

_MOST_ROWS = 200


def build_command(
    studies: Annotated[list[Path], typer.Argument(help="The study file. Several share one folder and one runtime.")],
    core: Annotated[str | None, typer.Option(help=f"{', '.join(boards.CORES)}.")] = None,
    board: Annotated[
        str | None, typer.Option(help=f"In place of --core: {' or '.join(boards.NAMES)}.", show_default=boards.DEFAULT)
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="By default build/BOARD or build/CORE.")] = None,
    flash_budget: Annotated[
        int | None, typer.Option(min=1, help="Bytes for this code. By default, what a board's serial firmware leaves.")
    ] = None,
    image: Annotated[bool, typer.Option("--image", help="Also link the serial firmware, into build/images.")] = False,
) -> None:
    """Write the study's C folder, ready to drop into other firmware, and print what it takes."""
    from hushcount.core.tables import block_bytes
    from hushcount.cortex import MissingCompiler
    from hushcount.device.codegen import vendored
    from hushcount.device.image import build_image
    from hushcount.study import locking as lock
    from hushcount.study.firmware import study_program
    from hushcount.study.schema import load_study

    chip = boards.chip(core, board if board or core else boards.DEFAULT)
    if image and (len(studies) > 1 or not isinstance(chip, boards.Board)):
        raise HushcountError("the serial firmware holds one study, on a board; with --image give one file and --board")
    loaded = [load_study(study) for study in studies]
    locks = [lock.current(study) for study in loaded]
    prefixes = vendored.prefixes([each.name for each in locks])
    if len(set(prefixes.values())) < len(locks):
        raise HushcountError("two of these studies have the same name, and so the same budget; give each study once")

    share = max(1, (flash_budget or chip.flash_bytes) // len(locks)) if len(locks) > 1 else flash_budget
    programs = {
        prefixes[each.name]: study_program(each, study.models, chip, share)
        for study, each in zip(loaded, locks, strict=True)
    }
    folder = output or loaded[0].build / (chip.name if isinstance(chip, boards.Board) else chip.core.name)
    vendored.write_folder(programs, folder)
    print(f"C folder: {folder}")
    for each in locks:
        print(f"Include {prefixes[each.name]}hc_this_study.h. Storage blocks must hold {block_bytes(each):,} bytes.")
    try:
        sizes = vendored.footprint(programs, chip)
        print(
            f"Flash: {sizes.flash_bytes:,} bytes. RAM: {sizes.ram_bytes:,} bytes. "
            f"Stack: at most {sizes.stack_bytes:,} bytes, and what your storage functions take."
        )
    except MissingCompiler as error:
        notice(f"The C is written, but its sizes were not measured: {error}")

    if image and isinstance(chip, boards.Board):
        built = build_image(programs[""], chip, loaded[0].images)
        print(
            f"Image: {built.bin} (build {built.build_id}): {built.flash_bytes:,} bytes of flash, "
            f"{built.ram_bytes:,} of RAM and at most {built.stack_bytes:,} of stack"
        )


def flash_command(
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
    from hushcount.device.link.flash import LOADERS, flash
    from hushcount.study.firmware import binary_for

    chosen = boards.board(board)
    LOADERS[chosen.loader].check_drive(chosen, drive)
    binary = binary_for(study, chosen)
    port = flash(binary, drive, port, unlock=unlock)
    if isinstance(binary, Image):
        print(f"The {binary.board.name} on {port} runs build {binary.build_id} ({binary.flash_bytes:,} bytes).")
    else:
        print(f"The {binary.board.name} on {port} was given {study}.")


def emulate_command(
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


def bench_command(
    study: Path | None = typer.Argument(None, help="A study file or a .tflite model. Without one, a built-in study."),
    board: str | None = typer.Option(None, help=f"{' or '.join(boards.NAMES)}. Without it, all, or the one on --port."),
    port: str | None = typer.Option(None, help="The serial port of a flashed board. Without it, Renode is used."),
    load: bool = typer.Option(False, "--flash", help="First load the image on the --board that is plugged in."),
    trace: Path | None = typer.Option(None, help="A meter's CSV of an earlier run on a board, to take energy from."),
    volts: float | None = typer.Option(None, help="The supply, if the trace has no voltage."),
    milliwatts: float | None = typer.Option(None, help="Your meter's reading, in place of the data sheet's power."),
    loop: str | None = typer.Option(None, metavar="KERNEL", help="Only repeat this kernel, for reading a meter."),
    seconds: float = typer.Option(30, help="How long --loop lasts."),
    json: bool = typer.Option(False, "--json", help="Print JSON instead of tables."),
) -> None:
    """Check each kernel's outputs over the serial line, and report its latency and energy."""
    from hushcount.core.device import TooBig
    from hushcount.device.energy import measure_trace
    from hushcount.device.link import bench, board_on, connect, renode
    from hushcount.device.link.flash import flash
    from hushcount.study.firmware import image_for, networks_image

    for option, value in (("--milliwatts", milliwatts), ("--seconds", seconds)):
        if value is not None and not 0 < value <= 100_000:
            raise HushcountError(f"{option} is {value:g}; give a number above 0, up to 100,000")
    mistakes = {
        "--loop is for reading a meter on a real board; name its serial port with --port": loop and not (port or load),
        "--flash loads one board; name it with --board": load and not board,
        "a trace is of one board; name it with --board or --port": trace and not (board or port),
        "the power comes from --trace or --milliwatts; give one": trace and milliwatts,
        "--volts is the supply during a trace; give --trace too": volts is not None and not trace,
    }
    if mistake := next((message for message, made in mistakes.items() if made), None):
        raise HushcountError(mistake)
    if not (port or load):
        renode.require_support("name a real board with --port")
    windows = measure_trace(trace, volts) if trace else None
    names = [board] if board else [board_on(port)] if port else boards.NAMES

    results: list[bench.Figures] = []
    for chosen in map(boards.board, names):
        notice(f"Building for the {chosen.name}, and running {'on the board' if port or load else 'in Renode'} ...")
        try:
            image = image_for(study, chosen)
        except TooBig as error:
            if chosen.name == names[-1].lower() and not results:
                raise
            notice(f"Leaving out the {chosen.name}: {error}")
            continue
        port = flash(image, port=port) if load else port
        with connect(image, port) as link:
            if loop:
                notice(f"Looping {loop} for {seconds:g} s. Read the meter now, and pass the result as --milliwatts.")
                notice(f"It ran {bench.loop(image, link, loop, seconds):,} times.")
                return
            figures = bench.measure(image, link, milliwatts)
            if port and not windows:
                notice(f"Running a batch of each kernel with pin {chosen.power.marker_pin} high, for a meter ...")
                bench.run_batches(figures, link)
        results.append(bench.with_trace(figures, windows) if windows else figures)
        if not (port or windows) and (networks := networks_image(study, chosen)):
            with connect(networks) as link:
                results.append(bench.measure(networks, link, milliwatts))

    if json:
        print_json({"boards": [bench.as_json(figures) for figures in results]})
        return
    for figures in results:
        bench.show(figures)


def energy_command(
    trace: Annotated[Path, typer.Argument(help="A CSV from a Power Profiler or a Joulescope.")],
    volts: Annotated[float | None, typer.Option(help="The supply.", show_default="the trace's own voltage")] = None,
    plot: Annotated[Path | None, typer.Option("--plot", "-o", help="A .png to draw the trace in.")] = None,
    json: Json = False,
) -> None:
    """Give the energy of each window in which the meter's first digital channel was high."""
    from hushcount.base import outputs
    from hushcount.device.energy import measure_trace
    from hushcount.device.energy.plot import PLOT, Plot

    if plot and plot.suffix.lower() != ".png":
        raise HushcountError(f"cannot write {plot}; end the name in .png")
    outputs.check((plot, PLOT), inputs=[trace])
    picture = Plot()
    windows = measure_trace(trace, volts, picture.add if plot else None)
    if plot:
        picture.write(plot)
        notice(f"The plot is {plot}")
    if not all(window.whole for window in windows):
        notice("The trace begins or ends with the marker high, so that window is cut short.")
    if json:
        print_json({"windows": [asdict(window) for window in windows]})
        return
    rows = [
        (
            number,
            f"{w.start_seconds:.6f}",
            f"{1000 * w.seconds:,.3f}",
            *tuple(f"{each:,.3f}" for each in (w.microjoules, w.above_idle_microjoules, w.idle_microwatts)),
        )
        for number, w in enumerate(windows[:_MOST_ROWS], 1)
    ]
    print_table(["Window", "Start, s", "Length, ms", "µJ", "µJ above idle", "Idle, µW"], rows)
    if len(windows) > _MOST_ROWS:
        print(f"These are the first {_MOST_ROWS} of {len(windows):,} windows; --json gives them all.")
