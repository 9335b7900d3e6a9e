"""Reports and estimates for tests, straight from the device's encoders."""

import numpy as np
import polars as pl

from hushcount.core.device import text_reading
from hushcount.donor.report_file import SCHEMA
from hushcount.study.locking import draft
from hushcount.study.privacy import encoding
from hushcount.study.reports import as_binary
from hushcount.study.schema import Study

PULSE = {"kind": "distribution", "column": "heart_rate", "range": [0, 219], "epsilon": 2}
MEAN = {"kind": "mean", "column": "x", "range": [0, 100], "epsilon": 2}  # Up to ε = 10, a level is its value.
COUNTS = {"kind": "counts", "column": "heart_rate", "range": [0, 219], "epsilon": 3}
DECILES = {"kind": "rank", "column": "steps", "cohort": "unused.csv", "epsilon": 2}
FLAG = {"kind": "counts", "column": "flag", "range": [0, 1], "epsilon": 2}
WORDS = {"kind": "counts", "column": "word", "text": True, "epsilon": 4}
BLOOM = COUNTS | {"range": [0, 19], "epsilon": 4, "rappor": {"k": 32, "h": 2, "cohorts": 8}}


def lock_for(measure, periods=1, **keys):
    """A lock whose one measure is named x."""
    study = {"format": 1, "name": "test", "start": "2027-03-01", "days": 7 * periods, "epsilon_total": 4000}
    return draft(Study.model_validate(study | keys | {"measure": {"x": measure}}))


def encoded(lock, values, random):
    """Each value is a level, a string, or -1 for no data."""
    values = np.asarray(values)
    if values.dtype.kind == "U":
        strings, positions = np.unique(values, return_inverse=True)
        answers = np.array([text_reading(string) for string in strings])[positions]
    else:
        answers = np.where(values < 0, encoding.NO_DATA, values * encoding.LEVEL)
    asked = encoding.questions(answers, encoding.new_keys(len(answers), random))
    return encoding.encode(lock.releases["x"].mechanism, asked)


def reports_of(lock, values, random, *, period=0, donor=None, group=None):
    donor = random.integers(1 << 63, size=len(values)) if donor is None else donor
    columns = {"donor": donor, "measure": "x", "digest": lock.digests["x"], "period": period, "group": group}
    return pl.DataFrame(columns | {"report": as_binary(encoded(lock, values, random))}).cast(SCHEMA)
