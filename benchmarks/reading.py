"""How fast tables and exports are read, beside a bare pass of the library underneath."""

from __future__ import annotations

import datetime as dt
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.parsers import expat

import numpy as np
import polars as pl
from figures import machine, run_hushcount, table, write_figures

from hushcount.study.tables.read import read_table

ROWS, ROUNDS = 2_000_000, 5
ISO = "%Y-%m-%dT%H:%M:%S"
APPLE_BYTES = 1_000_000_000
RECORD = (
    ' <Record type="HKQuantityTypeIdentifier{kind}" sourceName="{source}" sourceVersion="17.3" '
    'device="&lt;&lt;HKDevice: 0x{serial:09x}&gt;, name:Apple Watch, manufacturer:Apple Inc., model:Watch&gt;" '
    'unit="count" creationDate="{stamp}" startDate="{stamp}" endDate="{stamp}" value="{value}"/>\n'
)


def quickest(*jobs: Callable[[], object]) -> list[tuple[float, float]]:
    """Each job's least CPU time and least elapsed time, over interleaved runs."""
    runs = np.zeros((ROUNDS, len(jobs), 2))
    for run in runs:
        for times, job in zip(run, jobs, strict=True):
            cpu, elapsed = time.process_time(), time.perf_counter()
            job()
            times[:] = time.process_time() - cpu, time.perf_counter() - elapsed
    return [(cpu, elapsed) for cpu, elapsed in runs.min(axis=0)]


def table_rows(folder: Path) -> Iterator[list[str]]:
    random, row = np.random.default_rng(0), np.arange(ROWS)
    days = pl.DataFrame(
        {
            "person": (row // 200 + 10_000).astype(str),
            "date": pl.Series(row % 200 + 19_000, dtype=pl.Int32).cast(pl.Date),
            "sex": np.where(row // 200 % 2, "F", "M"),
            "age": row // 200 % 60 + 18,
            "steps": random.integers(1, 20_000, ROWS),
            "weight_kg": random.normal(80, 12, ROWS).round(2),
        }
    )
    pulse = pl.DataFrame(
        {
            "person": (row // 100_000).astype(str),
            "time": pl.Series((1_700_000_000 + row * 7) * 1_000_000).cast(pl.Datetime("us")),
            "heart_rate": random.integers(45, 180, ROWS),
        }
    )
    cases: list[tuple[str, pl.DataFrame, dict]] = [
        ("Days, CSV", days, {}),
        ("Days, gzipped CSV", days, {"compression": "gzip", "check_extension": False}),
        (
            "Days, `;`, decimal commas, `31.01.2024`",
            days,
            {"separator": ";", "decimal_comma": True, "date_format": "%d.%m.%Y"},
        ),
        ("Days, CSV, 20,000 rows", days.head(20_000), {}),
        ("Pulse, ISO times", pulse, {"datetime_format": ISO}),
        ("Pulse, ISO times with an offset", pulse, {"datetime_format": "%Y-%m-%dT%H:%M:%S+01:00"}),
        ("Pulse, ISO times in milliseconds", pulse, {"datetime_format": "%Y-%m-%d %H:%M:%S%.3f"}),
        ("Pulse, ISO times, shuffled", pulse.sample(fraction=1, shuffle=True, seed=0), {"datetime_format": ISO}),
        ("Pulse, `1/31/2024 1:05:00 PM`", pulse, {"datetime_format": "%-m/%-d/%Y %-I:%M:%S %p"}),
    ]
    path = folder / "table"
    for name, frame, options in cases:
        frame.write_csv(path, **options)
        dialect = {key: options[key] for key in ("separator", "decimal_comma") if key in options}
        spelling = options.get("datetime_format") or options.get("date_format", "%Y-%m-%d")
        yield compare(name, path, frame, lambda dialect=dialect: pl.read_csv(path, **dialect), spelling)
    curves = pulse.drop("heart_rate").with_columns(**{axis: random.normal(0, 9, ROWS).round(3) for axis in "xyz"})
    curves.write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S", float_precision=3)
    yield compare("Three sensors, ISO times", path, curves, lambda: pl.read_csv(path), "%Y-%m-%d %H:%M:%S")
    days.write_parquet(path)
    yield compare("Days, Parquet", path, days, lambda: pl.read_parquet(path), None)


def compare(
    name: str, path: Path, frame: pl.DataFrame, bare: Callable[[], pl.DataFrame], spelling: str | None
) -> list[str]:
    def with_dates() -> pl.DataFrame:
        when = frame.columns[1]
        parsed = pl.col(when).str.strptime(frame[when].dtype, spelling, cache=when == "date")
        return bare().with_columns(parsed) if spelling else bare()

    columns = frame.columns[2:]
    assert read_table(path, columns).select(frame.columns).equals(frame)
    (our_cpu, ours), (bare_cpu, theirs), (dated_cpu, _) = quickest(lambda: read_table(path, columns), bare, with_dates)
    ratios = ours / theirs, our_cpu / bare_cpu, our_cpu / dated_cpu
    return [name, f"{ours * 1000:.0f} ms", f"{theirs * 1000:.0f} ms", *(f"{ratio:.1f}×" for ratio in ratios)]


def write_apple(path: Path, steps_every: int) -> int:
    """Write an export, and return its steps. Watch and phone take turns, so all of them count."""
    start, total = dt.datetime(2015, 1, 1), 0
    with path.open("w") as export:
        size, serial = export.write('<?xml version="1.0" encoding="UTF-8"?>\n<HealthData locale="en_US">\n'), 0
        while size < APPLE_BYTES:
            serial += 1
            is_steps, on_phone = serial % steps_every == 0, serial % 3 == 0
            value = 1 if on_phone else serial % 90 + 2
            total += value if is_steps else 0
            stamp = f"{start + dt.timedelta(seconds=50 * serial)} -0800"
            kind, source = "StepCount" if is_steps else "HeartRate", "Phone" if on_phone else "Watch"
            size += export.write(RECORD.format(kind=kind, source=source, serial=serial, stamp=stamp, value=value))
        export.write("</HealthData>\n")
    return total


def bare_pass(path: Path, handler: Callable[[str, dict[str, str]], None] | None) -> float:
    parser, start = expat.ParserCreate(), time.process_time()
    parser.StartElementHandler = handler
    with path.open("rb") as export:
        while piece := export.read(1 << 20):
            parser.Parse(piece)
    return time.process_time() - start


def apple_row(folder: Path, name: str, steps_every: int) -> list[str]:
    export, days = folder / "export.xml", folder / "days.csv"
    total = write_apple(export, steps_every)
    used = run_hushcount("import", export, "-o", days)
    assert pl.read_csv(days)["steps"].sum() == total
    ours = used.cpu_seconds
    passes = bare_pass(export, lambda *_: None), bare_pass(export, None)
    return [
        name,
        f"{used.megabytes:.0f} MB",
        f"{ours:.1f} s",
        *(f"{bare:.1f} s ({bare / ours:.2f}×)" for bare in passes),
    ]


def takeout_row(folder: Path) -> list[str]:
    """Two years of steps by the minute, of which one in five has any."""
    export, days, random = folder / "Takeout", folder / "takeout.csv", np.random.default_rng(0)
    export.mkdir()
    steps = random.integers(1, 120, (750, 1440)) * (random.random((750, 1440)) < 0.2)
    for first in range(0, len(steps), 30):
        start = dt.datetime(2022, 1, 1) + dt.timedelta(first)
        entries = [
            {"dateTime": f"{start + dt.timedelta(minutes=minute):%m/%d/%y %T}", "value": str(count)}
            for minute, count in enumerate(steps[first : first + 30].ravel().tolist())
        ]
        (export / f"steps-{start:%F}.json").write_text(json.dumps(entries, indent=2))
    used = run_hushcount("import", export, "--time-zone", "UTC", "-o", days)
    assert pl.read_csv(days)["steps"].to_list() == steps.sum(axis=1).tolist()
    return [f"{steps.size:,}", f"{used.megabytes:.0f} MB", f"{used.cpu_seconds:.1f} s"]


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tables = list(table_rows(Path(scratch)))
        apple = [apple_row(Path(scratch), "1 in 10", 10), apple_row(Path(scratch), "all", 1)]
        takeout = takeout_row(Path(scratch))
    headings = ["File", "`read_table`", "Bare Polars", "Ratio, elapsed", "Ratio, CPU time"]
    write_figures(
        "reading",
        f"""
# Reading speed

Measured on {machine()}, with Polars {pl.__version__}. All data is synthetic, and each result is checked.

## Tables

Bare Polars is `read_csv` or `read_parquet`. It leaves the dates in a CSV as text, and checks nothing. For the last
column Polars also parses the dates, and is told their format. Each file has {ROWS:,} rows unless stated. Times are the
best of {ROUNDS} interleaved runs.

{table([*headings, "Ratio, CPU time, to Polars with dates"], tables)}

## Apple Health

The whole `hushcount import` command on a {APPLE_BYTES / 1e9:.0f} GB `export.xml`, beside one pass of Python's expat
parser. Times are the CPU time of one run. In brackets is expat's time divided by the import's. The second row is the
worst case, since every record must be parsed and kept.

{table(["Records that are steps", "Peak memory", "Import", "expat, empty handler", "expat, no handler"], apple)}

## Google Takeout

The whole `hushcount import` command on two years of Fitbit's steps as JSON, in CPU time.

{table(["Minutes", "Peak memory", "Import"], [takeout])}
""",
    )


if __name__ == "__main__":
    main()
