"""The noisy histograms that ranks are learnt from. They are kept beside the study file, so that locking again keeps
the ranks."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.core.privacy.release import Release
from hushcount.core.section import Section, explain
from hushcount.study.context import Context

SUFFIX = ".learn"  # of the measure that gathers them


class Histogram(Section):
    release: Release
    reports: int
    counts: list[list[float]]  # unbiased, by band and level
    variance: float  # of the noise in each
    rehearsed: bool  # The reports came from `simulate`.


class _Kept(Section):
    format: Literal[1]
    study: str
    measures: dict[str, tuple[str, Histogram]]  # each with its column


def keep(context: Context, histograms: dict[str, Histogram]) -> None:
    measures = {name: (_column(context, name), each) for name, each in histograms.items()}
    files.write(_path(context), _Kept(format=1, study=context.name, measures=measures).model_dump_json())


def kept(context: Context, name: str) -> Histogram | None:
    """None until the reports are in, or if the measure has changed since."""
    try:
        found = _Kept.model_validate_json(_path(context).read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        raise HushcountError(
            f"{_path(context)} cannot be read: {explain(error, _Kept)}. If it is damaged, remove it and run "
            "`train --reports` again"
        ) from None
    column, histogram = found.measures.get(name, (None, None))
    release = context.measure[name + SUFFIX].release()
    same = (found.study, column) == (context.name, _column(context, name))
    return (
        histogram if same and histogram and release and histogram.release.model_dump() == release.model_dump() else None
    )


def _column(context: Context, name: str) -> str:
    return str(dict(context.measure[name])["column"])


def _path(context: Context) -> Path:
    return context.path.with_suffix(".learnt.json")
