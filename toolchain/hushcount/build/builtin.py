"""The study that `flash` and `bench` use when none is named."""

from __future__ import annotations

from pathlib import Path

from hushcount import files
from hushcount.lock.format import fingerprint

_STUDY = """\
format = 1
name = "built-in"
start = 2027-03-01
days = 84
epsilon_total = 12

[measure.pulse]
kind = "distribution"
column = "heart_rate"
range = [0, 219]
every_days = 28
epsilon = 3
"""


def builtin_study(parent: Path) -> Path:
    path = parent / fingerprint(_STUDY)[:16] / "study.toml"
    if not path.exists():
        files.write(path, _STUDY)
    return path
