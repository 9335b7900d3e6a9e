"""The study that `flash` and `bench` use when none is named."""

from __future__ import annotations

from importlib.metadata import version
from importlib.util import find_spec

from hushcount.base import files, resources
from hushcount.base.notices import notice
from hushcount.core.lock import fingerprint
from hushcount.device.codegen.tables import render
from hushcount.study import locking as lock
from hushcount.study.anomaly.synthetic import synthetic_curves
from hushcount.study.rank.synthetic import synthetic_cohort
from hushcount.study.schema import Study, load_study
from hushcount.study.tables.write import write_table

_PEOPLE, _DAYS, _SAMPLES = 2000, 14, 96


def benchmark_study() -> Study:
    """It has every kernel, and is made and trained once, on synthetic people."""
    rendered = render("study.toml", network=can_train())
    folder = resources.CACHE / "studies" / fingerprint(version("hushcount"), rendered)[:16]
    with files.locked(folder):
        if not (folder / "study.lock").exists():
            if not can_train():
                notice("TensorFlow (the `train` extra) is not installed, so ranks come from cut points, not networks.")
            write_table(synthetic_cohort(_PEOPLE, _DAYS), folder / "cohort.parquet")
            write_table(synthetic_curves(_PEOPLE, samples=_SAMPLES)[0], folder / "reference.parquet")
            files.write(folder / "study.toml", rendered["study.toml"])
            lock.update(load_study(folder / "study.toml"))
    return load_study(folder / "study.toml")


def can_train() -> bool:
    return find_spec("tensorflow") is not None
