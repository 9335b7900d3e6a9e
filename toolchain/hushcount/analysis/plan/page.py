"""One page for an ethics board."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from hushcount.analysis.plan.forecast import Plan
from hushcount.analysis.plan.text import forecast_paragraphs, margins_table
from hushcount.base import pages
from hushcount.study.lock import Lock
from hushcount.study.statement import epsilon_in_words

_ABOUT = ("purpose", "contact", "retention")
_OPTION = re.compile(r" \(--[a-z-]+\)")  # These readers have no command line.


def as_html(plan: Plan, lock: Lock, findings: Sequence[object], is_draft: bool) -> str:
    """`findings` are an audit's, of this lock. A draft has no trained models yet."""
    traits = {name: measure.traits for name, measure in lock.measures.items()}
    return pages.render(
        Path(__file__).with_name("ethics.html"),
        plan=plan,
        lock=lock,
        traits=traits,
        table=margins_table(plan),
        forecast=[(_OPTION.sub("", each), each in plan.objections) for each in forecast_paragraphs(plan)],
        about=_ABOUT,
        missing=[key for key in _ABOUT if not getattr(lock, key)],
        epsilon=epsilon_in_words(lock.epsilon_total_millionths),
        findings=findings,
        is_draft=is_draft,
    )
