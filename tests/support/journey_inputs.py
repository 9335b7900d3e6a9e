"""Synthetic files for `journey.py`. Run as a script, it writes them to the folder that is named."""

import datetime as dt
import sys
import zipfile
from pathlib import Path

import polars as pl

from hushcount.study import locking as locks
from hushcount.study.schema import load_study
from hushcount.study.synthetic import FIRST_DAY, synthetic_cohort, synthetic_curves
from support.hosted import with_networks
from support.models import random_mlp

STUDY = """\
format = 1
name = "Frühling"
start = {start}
days = 28
epsilon_total = 40

[measure.activity]
kind = "rank"
column = "steps"
cohort = "data/days.csv"
method = "cuts"
age_bands = [18]
epsilon = 2

[measure.sleep]
kind = "mean"
column = "sleep_min"
epsilon = 2

[measure.ill]
kind = "departure"
columns = ["steps", "sleep_min"]
"""
RECORD = (
    '<Record type="HKQuantityTypeIdentifierStepCount" sourceName="Zoë" unit="count" '
    'startDate="{date} 09:00:00 -0800" endDate="{date} 10:00:00 -0800" value="{steps}"/>\n'
)


def write_inputs(folder):
    """The study began three weeks ago, as a collector takes only periods that are over."""
    (folder / "data").mkdir(parents=True)
    start = dt.date.today() - dt.timedelta(21)
    days = synthetic_cohort(300, 21).with_columns(pl.col("date") + (start - FIRST_DAY))
    days.write_csv(folder / "data" / "days.csv")
    mine = days.filter(person="p1").drop("person", "sex", "age")
    mine.write_excel(folder / "mine.xlsx")
    with zipfile.ZipFile(folder / "export.zip", "w") as export:
        records = "".join(RECORD.format(**day) for day in mine.to_dicts())
        export.writestr("apple_health_export/export.xml", f'<HealthData locale="en_US">\n{records}</HealthData>')
    synthetic_curves(200, anomalous_share=0.05, samples=24)[0].write_parquet(folder / "curves.parquet")
    (folder / "model.tflite").write_bytes(random_mlp([7, 16, 10]))
    for name in "cuts", "networks":
        (folder / f"{name}.toml").write_text(STUDY.format(start=start), "utf-8")
    study = load_study(folder / "networks.toml")
    study.lock_path.write_text(with_networks(locks.update(study), study.models).to_json(), "utf-8")


if __name__ == "__main__":
    write_inputs(Path(sys.argv[1]))
