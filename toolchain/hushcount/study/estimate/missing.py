"""How far a trial's differences depend on the people whose outcome is missing."""

from dataclasses import dataclass

from hushcount.study.estimate.analysis import Analysis
from hushcount.study.estimate.ratio import Interval, Z
from hushcount.study.estimate.results import Estimate


@dataclass(frozen=True)
class Sensitivity:
    """Of one group less the first. Each pair of figures is for that group and then for the first."""

    measure: str
    outcome: str
    group: str
    against: str
    missing: tuple[float, float]  # shares of those who consented. The noise makes them estimates
    # How far one group's missing people would have to lie from its others, on average, for the interval to reach 0.
    # None if the group has none.
    tipping_points: tuple[float | None, float | None]
    bounds: Interval  # the difference with the missing at the ends of the range, and its interval widened to match


def sensitivities(results: Analysis) -> list[Sensitivity]:
    consented, found = {each.group: each.consented for each in results.flow}, []

    def missing_in(arm: Estimate) -> float:
        """Over the periods that have reports. A donor who takes turns owes only some of them."""
        own = results.of_group(arm.estimand.label, arm.group)
        periods = sum(bool(each.reports) for each in results.by_measure[arm.estimand.label])
        owed = consented[arm.group] * periods * results.lock.turns[arm.measure].share
        return 1 - min(sum(each.reports for each in own) / owed, 1) * (arm.with_data.value if arm.with_data else 0)

    for each in results.contrasts:
        if not (each.interval and each.group and each.against == results.lock.groups[0]):
            continue
        arms = [results.whole[each.label][results.lock.groups.index(name)] for name in (each.group, each.against)]
        if not all(consented.get(arm.group) for arm in arms):
            continue
        (value, low, high), shares, ends = each.interval, [missing_in(arm) for arm in arms], arms[0].estimand.ends
        nearest = min(low, high, key=abs)
        points = [side * nearest / share if share else None for side, share in zip((-1, 1), shares, strict=True)]
        means = [arm.estimand.possible(arm.mean_within(Z)) for arm in arms]
        shifts = [mean and Interval(0, ends[0] - mean.value, ends[1] - mean.value) for mean in means]
        if (one := shifts[0]) and (other := shifts[1]):
            one, other = one.times(shares[0]), other.times(-shares[1])
            bounds = Interval(value, low + one.low + other.low, high + one.high + other.high)
            found.append(
                Sensitivity(
                    each.measure,
                    each.outcome,
                    each.group,
                    each.against,
                    (shares[0], shares[1]),
                    (points[0], points[1]),
                    bounds,
                )
            )
    return found
