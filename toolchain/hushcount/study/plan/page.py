"""One page for an ethics board: the donors' own statement, and then the precision and an audit."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hushcount.base import pages
from hushcount.core.lock import Lock
from hushcount.core.quoting import quoted
from hushcount.core.statement import ABOUT, sections
from hushcount.study.plan.forecast import MeasurePlan, Plan
from hushcount.study.plan.text import forecast_paragraphs, margins_table

_OPTION = re.compile(r" \(--[a-z-]+\)")  # These readers have no command line.


def as_html(plan: Plan, lock: Lock, findings: Sequence[object], is_written: bool) -> str:
    """`findings` are an audit's, of this lock, which is the one that ships even if it is not yet in a file."""
    plan = replace(plan, measures=list(map(_with_quoted_name, plan.measures)))
    return pages.render(
        Path(__file__).with_name("ethics.html"),
        lock=lock,
        quoted=quoted,
        sections=sections(lock),
        table=margins_table(plan),
        forecast=[(_OPTION.sub("", each), each in plan.objections) for each in forecast_paragraphs(plan)],
        missing=[key for key in ABOUT if not getattr(lock, key)],
        findings=findings,
        is_written=is_written,
    )


def _with_quoted_name(plan: MeasurePlan) -> MeasurePlan:
    name = quoted(plan.measure)
    return replace(plan, measure=name, objection=plan.objection and plan.objection.replace(repr(plan.measure), name))
