"""The kind `rank`: the decile of the wearer's last seven days among their peers."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from hushcount.base import resources
from hushcount.base.csource import Table
from hushcount.base.native import C
from hushcount.core.kinds.column import Daily
from hushcount.core.kinds.kind import Benchmark, Kind, Locked, Options, Traits, Wiring
from hushcount.core.kinds.ranking import SEX_CODES, WEEK, Peers, Ranking, Scenario
from hushcount.core.kinds.summary import DistributionMeasure
from hushcount.core.privacy.release import NumericRelease, Release, release_for
from hushcount.core.privacy.scale import Scale
from hushcount.core.section import Label
from hushcount.core.units import MILLI
from hushcount.study.rank import histograms
from hushcount.study.rank.options import RankOptions
from hushcount.study.typical import NOON, Typical

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

    from hushcount.boards import Chip
    from hushcount.core.kinds.kind import Readings
    from hushcount.study.context import Context

Learnt = Literal["pooled", "by sex and age"]
_DAYS_TO_LEARN_FROM, _STEPS_TO_LEARN_FROM = 4, 5
_TIMED_WEEKS = 24
_RANK_A_WEEK = """\
const hc_scenario *scenario = hc_rank_scenario(measure->settings, in[0], in[1]);
*out = scenario ? hc_rank_days(measure->settings, scenario, (const void *)(in + 4)) : 0;"""


class RankMeasure(RankOptions, Options):
    kind: Literal["rank"]

    @classmethod
    def inherited(cls, keys: Mapping[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
        return {"range" if key == "plausible" else key: x for key, x in columns.get(keys["column"], {}).items()}

    @property
    def columns_named(self) -> Sequence[str]:
        return (self.column,)

    def release(self) -> Release | None:
        return release_for(self, self.mechanism_or(None), Scale.of_bins((1, self.bins), None))

    @property
    def companions(self) -> dict[str, Options]:
        if self.learn_epsilon is None:
            return {}
        keys = {"plausible": self.range, "combine": self.combine, "by_age": () if self.pooled else self.age_bands}
        first_week = {
            "every_days": WEEK,
            "most_periods": 1,
            "min_days": _DAYS_TO_LEARN_FROM,
            "bins": _STEPS_TO_LEARN_FROM,
        }
        given = {"kind": "distribution", "column": self.column, "epsilon": self.learn_epsilon}
        return {histograms.SUFFIX: DistributionMeasure.model_validate(given | keys | first_week)}

    def lock(self, name: str, context: Context, draft: bool) -> LockedRank:
        if draft or (self.learn_epsilon and not histograms.kept(context, name)):
            low, high = (round(end * MILLI) for end in self.ends)
            scenario = Scenario(sex=None if self.pooled else "F", cuts=tuple(range(1, self.bins)))
            scenarios = () if self.learn_epsilon else (scenario,)
            ranking = Ranking(
                low=low, high=high, bins=self.bins, adds_up=self.adds_up, aggregate=self.aggregate, scenarios=scenarios
            )
        else:
            from hushcount.study.rank.training import train_study

            ranking = context.once(train_study).rankings[name]
        learnt: Learnt | None = None if not self.learn_epsilon else "pooled" if self.pooled else "by sex and age"
        return LockedRank(
            kind=self.kind, columns=(self.column,), release=self.release(), ranking=ranking, learnt=learnt
        )


class LockedRank(Locked):
    kind: Literal["rank"]
    columns: tuple[Label, ...] = Field(min_length=1, max_length=1)
    release: NumericRelease | None = None
    ranking: Ranking = Field(description="other cut points or models")
    learnt: Learnt | None = None  # if the cut points come from donors' reports

    @model_validator(mode="after")
    def _check(self) -> Self:
        scenarios = self.ranking.scenarios
        if not (scenarios or self.learnt) or (self.learnt == "pooled" and any(each.sex for each in scenarios)):
            raise ValueError("a rank needs scenarios unless it is to be learnt, and a pooled one has no sexes")
        return self

    @property
    def traits(self) -> Traits:
        ranking = self.ranking
        first = ranking.scenarios[0] if ranking.scenarios else Peers(sex=None if self.learnt == "pooled" else "F")
        later = ", which comes once the study has learnt the ranks from its donors' first week" * bool(self.learnt)
        of = "the variability of " * (ranking.aggregate == "variability")
        return Traits(
            subject=f"the rank of {of}your week of {self.columns[0]} among peers{later}",
            quantity=f"rank of {self.columns[0]}",
            value="rank",
            daily=Daily(low=ranking.low, high=ranking.high, combine="sum" if ranking.adds_up else "mean"),
            joined=(),
            peer=_wearer_in(first) if first.sex else None,
            outcome_text=self._outcome_text,
            trained=("ranking",),
            models=ranking.model_hashes,
            index=None,
            flaw=None,
            minutes=[NOON],
            needs_every_day=True,
        )

    @property
    def day_rules(self) -> tuple[Daily, ...]:
        return (self.traits.daily,)

    def _outcome_text(self, value: int, reason: int, alert: bool) -> str:
        from hushcount.study.rank.deciles import REASONS

        bins = self.ranking.bins
        if not self.ranking.scenarios:
            return "no rank: the study has yet to learn them"
        return f"no rank: {REASONS[reason]}" if reason else f"{'decile' if bins == 10 else 'bin'} {value} of {bins}"

    def wiring(self, symbol: str) -> Wiring:
        return Wiring(
            files=resources.runtime_files("hc_weekly", "hc_rank"),
            add_row="hc_weekly_add_row",
            end_day="hc_weekly_end_day",
            settings=Table("hc_ranker", f"{symbol}_ranker", None),
            state_bytes=C.sizeof("hc_week"),
            shown_bytes=0,
            code_bytes=1450,
            table_bytes=0,
        )

    def settings_on_host(self, symbol: str, models: Path) -> Table:
        from hushcount.device.codegen.rankers import host_ranker

        return host_ranker(self.ranking, models)

    @classmethod
    def compile_models(
        cls, measures: Mapping[str, Self], models: Path, board: Chip | None, flash_bytes: int | None
    ) -> dict[str, str]:
        from hushcount.device.codegen.rankers import emit

        return emit(rankings(measures), models, board, flash_bytes).files

    def benchmarks(self, row: Sequence[str], random: np.random.Generator) -> list[Benchmark]:
        """Synthetic weeks, for each scenario in turn."""
        from hushcount.study.rank.generated import generated_weeks

        scenarios = islice(cycle(self.ranking.scenarios), max(_TIMED_WEEKS, len(self.ranking.scenarios)))
        weeks = (week_input(*_wearer_in(s), generated_weeks(self.ranking, s, 1, random)) for s in scenarios)
        return [Benchmark("rank", "rank", _RANK_A_WEEK, 1, tuple(weeks))] if self.ranking.scenarios else []

    def typical_shares(self, expected: Typical | None) -> tuple[Typical | None, NDArray[np.float64]]:
        import numpy as np

        assert self.release and self.release.scale
        scale = self.release.scale
        return expected, expected.shares(scale) if expected else np.full(scale.levels, 1 / scale.levels)

    def typical_days(self, people: int, days: int, random: np.random.Generator) -> Readings:
        typical = Typical.within(self.ranking.low, self.ranking.high, self.columns[0])
        return typical.days(people, days, self.traits.daily, random)

    def probe(self, place: float, day: int) -> tuple[int, int | None]:
        low, high = self.ranking.low, self.ranking.high
        return low if self.ranking.aggregate == "variability" and day % 2 else round(low + place * (high - low)), None

    def readings(self, days: Readings, random: np.random.Generator) -> list[Readings]:
        return [days[:, :, None]]


def rankings(measures: Mapping[str, Locked]) -> dict[str, Ranking]:
    return {name: measure.ranking for name, measure in measures.items() if isinstance(measure, LockedRank)}


def _wearer_in(scenario: Peers) -> tuple[int, int]:
    return SEX_CODES[scenario.sex], scenario.age_min


def week_input(sex: int, age: int, days: ArrayLike) -> bytes:
    """What a rank's benchmark takes. The days are plausible, and in thousandths."""
    import numpy as np

    return struct.pack("<BBxx", sex, age) + np.asarray(days).astype("<i4").tobytes()


RANK = Kind(RankMeasure, LockedRank)
