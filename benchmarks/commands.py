"""Every command, `api` function and route, on a usual input and on one ten times its size."""

import inspect
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from figures import Usage, machine, peak_megabytes, run_hushcount, table, write_figures

from hushcount import api

SCALES = (1, 10)
NEEDS_A_BOARD = {"flash"}
WIDE, DAYS, ME = "1 measure", "3,000 people × 28 days", "--home me --today"
# In the order in which they run. N is the first number of the size.
COMMANDS = {
    "--help": "",
    "init new": "",
    "train study.toml": f"{DAYS}; 10 networks",
    "lock study.toml": "3,000 people, trained already",
    "lock wide/study.toml": WIDE,
    "plan wide/study.toml": WIDE,
    "plan study.toml --donors N": "10,000 donors",
    "rank study.toml days.csv -o ranks.csv": DAYS,
    "simulate study.toml days.csv -o reports.parquet": DAYS,
    "simulate study.toml --donors N -o many.parquet": "100,000 donors × 4 reports",
    "simulate long.toml --donors 1000 -o long.parquet": "52 periods",
    "estimate study.toml many.parquet --json": "400,000 reports",
    "estimate study.toml many.parquet --html report.html": "400,000 reports",
    "estimate long.toml long.parquet --json": "52 periods",
    "estimate study.toml study.sqlite": "40,000 reports stored",
    "status study.toml --csv links.csv": "40,000 reports stored",
    "backup study.toml -o copy": "40,000 reports stored",
    "archive study.toml -o archived": "40,000 reports stored",
    "export study.toml -o exported.parquet": "40,000 reports stored",
    "invite study.toml -n N": "10,000 tokens",
    "invite study.toml -n N --url https://study.example --cards cards.html": "100 cards",
    "audit wide/study.toml --no-boards": WIDE,
    "audit wide/study.toml": WIDE,
    "anomalies curves.csv -o scores.csv": "1,500 people × 4 × 96 samples",
    "anomalies years.csv --own -o own.csv": "300 people × 365 days",
    "import aggregates_steps.csv -o imported.csv": "1,000 days",
    "energy trace.csv --volts 3": "500,000 samples",
    "compile model.tflite --core cortex-m4 --name model -o model": "21,000 weights",
    "build wide/study.toml --core cortex-m4": WIDE,
    "emulate wide/study.toml --board nrf52840": f"{WIDE}; until it runs",
    "bench wide/study.toml --board nrf52840": WIDE,
    f"collect join long.toml --board host --to mine.parquet --yes {ME} START": "52 periods",
    f"collect sync mine.csv {ME} END": "364 days",
    f"collect send --at-once {ME} END": "52 reports",
    "collect status --home me": "364 days",
    "collect sent --home me": "52 reports",
    "collect leave --home me": "364 days",
    "page -o site": "with its parts fetched",
    "demo --donors N -o demo": "600 donors",
}


class Given:
    """The arguments of the calls. They are made before the clock starts."""

    def __init__(self, folder: Path, scale: int) -> None:
        self.folder, self.scale, self.study = folder, scale, api.load_study(folder / "study.toml")

    def frame(self, name: str) -> object:
        import polars as pl

        return pl.read_csv(self.folder / name, try_parse_dates=True)

    @cached_property
    def results(self) -> object:
        return api.estimate(self.folder / "long.toml", self.folder / "long.parquet")

    @cached_property
    def axes(self) -> object:
        from matplotlib.figure import Figure

        return Figure().subplots()


# Each function's usual size, and its arguments.
CALLS: dict[str, tuple[str, Callable[[Given], tuple[object, ...]]]] = {
    "init": ("", lambda g: (g.folder / "started",)),
    "status": ("40,000 reports stored", lambda g: (g.study,)),
    "load_study": (WIDE, lambda g: (g.folder / "wide" / "study.toml",)),
    "lock": (WIDE, lambda g: (g.folder / "wide" / "study.toml",)),
    "plan": (WIDE, lambda g: (g.folder / "wide" / "study.toml",)),
    "train": ("3,000 people, trained already", lambda g: (g.study,)),
    "rank": (DAYS, lambda g: (g.study, g.frame("days.csv"))),
    "simulate": (DAYS, lambda g: (g.study, g.frame("days.csv"), g.folder / "reports.parquet")),
    "tally": ("400,000 reports", lambda g: (g.study, g.folder / "many.parquet")),
    "estimate": ("400,000 reports", lambda g: (g.study, g.folder / "many.parquet")),
    "html_report": ("52 periods", lambda g: (g.results,)),
    "draw_means": ("52 periods", lambda g: (g.axes, g.results.estimates)),
    "anomalies": ("1,500 people × 4 × 96 samples", lambda g: (g.frame("curves.csv"),)),
    "departures": ("300 people × 365 days", lambda g: (g.frame("years.csv"),)),
    "import_exports": ("1,000 days", lambda g: ([g.folder / "aggregates_steps.csv"],)),
    "synthetic_cohort": (DAYS, lambda g: (3000 * g.scale, 28)),
    "synthetic_curves": ("1,500 people", lambda g: (1500 * g.scale,)),
}


def be_the_caller(name: str, folder: str, scale: str) -> None:
    arguments = CALLS[name][1](Given(Path(folder), int(scale)))
    began = time.perf_counter()
    result = getattr(api, name)(*arguments)
    if name == "estimate":  # Its figures are worked out when they are first asked for.
        assert all(each.mean and each.quantiles for each in result.estimates)
    print(time.perf_counter() - began, peak_megabytes())


def time_calls(folder: Path, scale: int) -> Iterator[tuple[str, Usage]]:
    for name in CALLS:
        done = subprocess.run([sys.executable, __file__, name, folder, str(scale)], capture_output=True, text=True)
        assert done.returncode == 0, f"{name}: {done.stderr}"
        seconds, megabytes = map(float, done.stdout.split()[-2:])
        yield name, Usage(seconds, 0, megabytes)


def time_commands(folder: Path, scale: int) -> Iterator[tuple[str, Usage]]:
    from commands_inputs import day, fill_store

    for line, size in COMMANDS.items():
        if "study.sqlite" in line:
            fill_store(api.load_study(folder / "study.toml"), 10_000 * scale)
        count = int(size.split()[0].replace(",", "")) * scale if "N" in line.split() else None
        words = {"N": count, "START": day(0), "END": day(364 * scale + 30)}
        yield line, run_hushcount(*(words.get(word, word) for word in line.split()), cwd=folder)


def untimed(folder: Path) -> list[object]:
    """The commands, functions and routes that the product has and this benchmark lacks."""
    import commands_routes
    import typer.main

    from hushcount.cli.app import app

    def leaves(name: str, command: object) -> list[str]:
        inner = getattr(command, "commands", {})
        return [leaf for word, each in inner.items() for leaf in leaves(f"{name}{word} ", each)] or [name]

    lines = [f"{line} " for line in (*COMMANDS, *commands_routes.COMMANDS, *NEEDS_A_BOARD)]
    commands = [c for c in leaves("", typer.main.get_command(app)) if not any(line.startswith(c) for line in lines)]
    functions = {name for name in api.__all__ if inspect.isfunction(getattr(api, name))} - {
        *CALLS,
        *commands_routes.CALLS,
    }
    return [*commands, *functions, *commands_routes.all_routes(folder) - set(commands_routes.ROUTES)]


def main() -> None:
    import commands_routes as servers
    from commands_inputs import write_inputs

    found = defaultdict(list)
    # Beside this file, since /tmp may be in memory.
    with tempfile.TemporaryDirectory(dir=Path(__file__).parent) as scratch:
        if lacking := untimed(Path(scratch)):
            sys.exit(f"these are not timed; add them to benchmarks/commands.py: {lacking}")
        for scale in SCALES:
            folder = Path(scratch, str(scale)).resolve()
            folder.mkdir()
            write_inputs(folder, scale)
            for part in time_commands, time_calls, servers.one_server, servers.two_servers, servers.donating:
                for key, usage in part(folder, scale):
                    found[part is time_calls, key].append(usage)

    def row(name: str, size: str, usages: list[Usage], unit: int = 1) -> list[str]:
        times = "→".join(f"{each.seconds * unit:,.{int(each.seconds * unit < 10)}f}" for each in usages)
        return [f"`{name}`", size, times, "→".join(f"{each.megabytes:,.0f}" for each in usages)]

    def section(heading: str, timed: list[tuple[str, str, list[Usage]]], unit: int, quick: float) -> str:
        """Only what a user could wait for gets a row."""
        slow = [row(*each, unit) for each in timed if max(usage.seconds for usage in each[2]) * unit >= quick]
        named = "s" if unit == 1 else "ms"
        rest = f"The other {len(timed) - len(slow)} take under {quick} {named} at both sizes."
        return f"{table([heading, 'Usual size', named, 'MB'], slow)}\n\n{rest}"

    commands = [(line, size, found[False, line]) for line, size in (COMMANDS | servers.COMMANDS).items()]
    calls = [(name, size, found[True, name]) for name, (size, _) in CALLS.items()]
    calls += [(name, size, found[False, name]) for name, size in servers.CALLS.items()]
    routes = [(" ".join(key), size, found[False, key]) for key, size in servers.ROUTES.items()]
    write_figures(
        "commands",
        f"""# Time and memory of each command, function and route

Elapsed time and peak memory, measured on {machine()}. All inputs are synthetic.
Each figure is for the usual size, and then for ten times its first number.

## Commands

Each ran once, in this order, and its time includes starting Python. Memory is that of the largest process, which is
Renode where a board is emulated. `audit` builds the images that `emulate` and `bench` use. `flash` needs a board, so it
is not timed.

{section("Command", commands, 1, 1)}

## Functions of `hushcount.api`

Each was called once in a new process, so its time includes the modules that it loads. Tables are passed as frames.
Memory is that of the whole process.

{section("Function", calls, 1000, 500)}

## Routes

One client asks over loopback. Each time is the median of {servers.REPEATS} requests, or of {servers.SLOW_REPEATS} for
the slow routes. The buttons of `donate` are pressed once. Memory is the server's.
[Load on the collector](collector.md) has many clients at once.

{section("Route", routes, 1000, 20)}
""",
    )


if __name__ == "__main__":
    be_the_caller(*sys.argv[1:]) if sys.argv[1:] else main()
