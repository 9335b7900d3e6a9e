"""The synthetic inputs of commands.py. At a `scale` of 10, each is ten times its usual size."""

import datetime as dt
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import polars as pl

from hushcount import api
from hushcount.core.calendar import day_number
from hushcount.study.locking import open_lock
from hushcount.study.servers.store import Row, Store
from hushcount.study.synthetic import FIRST_DAY

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.models import random_mlp

RANK = '[measure.activity]\nkind = "rank"\ncolumn = "steps"\ncohort = "days.csv"\n'
SLEEP = '[measure.sleep]\nkind = "distribution"\ncolumn = "sleep_min"\nrange = [180, 720]\nepsilon = 2\n'
KINDS = ('kind = "distribution"\ncolumn = "sleep_min"', 'kind = "mean"\ncolumn = "steps"')


def write_study(path: Path, measures: str, days: int = 28, total: int = 8) -> None:
    head = f'format = 1\nname = "timing"\nstart = {FIRST_DAY}\ndays = {days}\nepsilon_total = {total}\n'
    path.write_text(head + measures)


def day(number: int) -> dt.date:
    return FIRST_DAY + dt.timedelta(number)


def write_inputs(folder: Path, scale: int) -> None:
    write_study(folder / "study.toml", RANK + SLEEP)
    write_study(folder / "long.toml", SLEEP, 364 * scale, 104 * scale)
    several = (f"[measure.m{at}]\n{KINDS[at % 2]}\nepsilon = {1 + at / 100}\n" for at in range(scale))
    (folder / "wide").mkdir()
    write_study(folder / "wide" / "study.toml", "".join(several), 7, 2 * scale)

    random = np.random.default_rng(scale)
    api.synthetic_cohort(3000 * scale, 28, seed=scale).write_csv(folder / "days.csv")
    api.synthetic_cohort(300 * scale, 365).drop("weight_kg").write_csv(folder / "years.csv")
    api.synthetic_cohort(1, 364 * scale).write_csv(folder / "mine.csv")
    api.synthetic_curves(1500 * scale, anomalous_share=0.03, seed=scale).write_csv(folder / "curves.csv")
    dates = [dt.date(1990, 1, 1) + dt.timedelta(number) for number in range(1000 * scale)]
    steps = {"date": dates, "value": random.integers(1000, 20_000, len(dates))}
    pl.DataFrame(steps).write_csv(folder / "aggregates_steps.csv")
    (folder / "model.tflite").write_bytes(random_mlp((*[round(100 * scale**0.5)] * 3, 10)))

    sample = np.arange(500_000 * scale)
    marker = sample % 10_000 // 1000 == 5
    current = 1000 + 2500 * marker + random.normal(0, 20, len(sample))
    trace = {"Timestamp(ms)": sample / 100, "Current(uA)": current, "D0": marker.astype(np.int8)}
    pl.DataFrame(trace).write_csv(folder / "trace.csv", float_precision=2)


def apple_export(days: int) -> bytes:
    """With a record of steps every quarter of an hour."""
    start = dt.datetime.combine(FIRST_DAY, dt.time())
    stamps = (f"{start + dt.timedelta(minutes=15 * at)} +0100" for at in range(96 * days))
    record = '<Record type="HKQuantityTypeIdentifierStepCount" sourceName="Watch" unit="count" value="80" {}/>\n'
    records = "".join(record.format(f'startDate="{stamp}" endDate="{stamp}"') for stamp in stamps)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<HealthData locale="en_GB">\n{records}</HealthData>\n'.encode()


def fill_store(study: api.Study, donors: int) -> None:
    """With each donor's four reports."""
    api.simulate(study, None, study.folder / "stored.parquet", donors=donors, seed=0)
    reports = pl.read_parquet(study.folder / "stored.parquet").with_columns(
        donor=pl.col("donor") // 2, ends=day_number(day(7)) + 7 * pl.col("period").cast(int)
    )
    rows = list(map(Row._make, reports.sort("donor").select(Row._fields).iter_rows()))
    with closing(Store(study.store)) as store:
        store.remember(open_lock(study))
        store.add([rows])
