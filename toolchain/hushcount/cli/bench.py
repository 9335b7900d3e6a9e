from __future__ import annotations

from pathlib import Path

import typer

from hushcount import boards
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.printing import print_json


def command(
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
    from hushcount.device.link import bench, bench_report, board_on, connect, renode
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
        print_json({"boards": [bench_report.as_json(figures) for figures in results]})
        return
    for figures in results:
        bench_report.show(figures)
