"""From noisy reports to figures with intervals. docs/estimating.md says what each one means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.printing import Shown, Summary
from hushcount.study.estimate import notes
from hushcount.study.estimate.alarms import FALSE_ALARMS, Look, is_watched, looks
from hushcount.study.estimate.comparisons import Comparison, Comparisons
from hushcount.study.estimate.results import Estimate, Overall, Question, by_period, overall
from hushcount.study.estimate.tally import LeftOut, Tally
from hushcount.study.schema import check_weights


class Estimates(Shown):
    """Every released measure has an estimate for every period, even with no reports."""

    def __init__(
        self,
        tally: Tally,
        candidates: Mapping[str, Sequence[str]] | None = None,
        weights: Mapping[str, float] | None = None,
        false_alarms: float = FALSE_ALARMS,
    ) -> None:
        """`candidates` has the strings to look for, by measure, and `weights` each group's size in the population."""
        if not 1e-6 <= false_alarms <= 0.5:
            raise HushcountError("the false-alarm rate is a share from 0.000001 to 0.5; for 5%, write 0.05")
        self.weights, self.false_alarms = weights or {}, false_alarms
        try:
            check_weights(self.weights, tally.lock.groups)
        except ValueError as error:
            raise HushcountError(str(error)) from None
        self.lock, self.tally, candidates = tally.lock, tally, candidates or {}
        for name in candidates:
            if name not in self.lock.releases or not self.lock.measures[name].reads_text:
                raise HushcountError(f"{name!r} is not a measure of strings in this study; give it no candidates")
        strings = {name: list(dict.fromkeys(candidates.get(name, ()))) for name in self.lock.releases}
        self.questions = {name: Question(self.lock, name, own) for name, own in strings.items()}
        self.by_measure = {name: by_period(question, tally) for name, question in self.questions.items()}

    @property
    def estimates(self) -> list[Estimate]:
        return [estimate for periods in self.by_measure.values() for estimate in periods]

    def of_group(self, measure: str, group: str) -> list[Estimate]:
        return self._of_groups[measure][group]

    @cached_property
    def _of_groups(self) -> dict[str, dict[str | None, list[Estimate]]]:
        return {
            name: {None: self.by_measure[name]} | {g: by_period(question, self.tally, g) for g in self.lock.groups}
            for name, question in self.questions.items()
        }

    @cached_property
    def comparisons(self) -> dict[str, Comparisons]:
        return {name: Comparisons(estimates, self.tally) for name, estimates in self._of_groups.items()}

    @property
    def differences(self) -> list[Comparison]:
        return [each for own in self.comparisons.values() for each in own.differences]

    @property
    def changes(self) -> list[Comparison]:
        return [each for own in self.comparisons.values() for each in own.changes]

    @property
    def differences_of_changes(self) -> list[Comparison]:
        return [each for own in self.comparisons.values() for each in own.differences_of_changes]

    @property
    def associations(self) -> list[Comparison]:
        return [each for own in self.comparisons.values() for each in own.associations]

    @cached_property
    def looks(self) -> dict[str, list[list[Look]]]:
        """By measure, group and period, for the measures with periods enough to watch."""
        groups: Sequence[str | None] = self.lock.groups or [None]
        return {
            name: [looks(self._of_groups[name][group], self.false_alarms) for group in groups]
            for name, question in self.questions.items()
            if is_watched(question)
        }

    @property
    def alarms(self) -> list[Look]:
        return [look for groups in self.looks.values() for periods in groups for look in periods if look.alarm]

    @property
    def by_band(self) -> list[Estimate]:
        return [band for estimate in self.estimates for band in estimate.bands]

    @cached_property
    def weighted(self) -> list[Comparison]:
        return [each for own in self.comparisons.values() if self.weights for each in own.weighted(self.weights)]

    def to_frame(self) -> pl.DataFrame:
        """A row for each figure, as in the CSV."""
        from hushcount.study.estimate.export import as_frame

        return as_frame(self)

    def summary(self) -> Summary:
        from hushcount.study.estimate.answers import answers
        from hushcount.study.estimate.tables import brief_tables

        return Summary([*answers(self), *self.notes], [t for name in self.questions for t in brief_tables(self, name)])

    @cached_property
    def by_group(self) -> list[Estimate]:
        return [e for measure in self.questions for group in self.lock.groups for e in self.of_group(measure, group)]

    @cached_property
    def overall(self) -> dict[str, Overall]:
        return {name: overall(periods, self.tally) for name, periods in self.by_measure.items()}

    @property
    def left_out(self) -> list[LeftOut]:
        return [entry for entry in self.tally.left_out.values() if entry.reason != "unprotected index"]

    @property
    def unprotected(self) -> list[LeftOut]:
        """Rows that hold an anomaly index, which has no privacy guarantee."""
        return [entry for entry in self.tally.left_out.values() if entry.reason == "unprotected index"]

    @cached_property
    def notes(self) -> list[str]:
        about_measures = (note for periods in self.by_measure.values() for note in notes.about_measure(periods))
        return [*notes.about_reports(self.tally), *about_measures]
