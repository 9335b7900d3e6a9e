"""The keys that say how a measure leaves the device, and the least noisy integers whose loss is within its ε."""

import bisect
import math
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, PrivateAttr, model_validator

from hushcount.base.errors import HushcountError
from hushcount.core.lock import HelperUrl
from hushcount.core.privacy.mechanisms import (
    CHANCE_SIDES,
    COIN_SIDES,
    MAX_LEVELS,
    MAX_SUBSET_LEVELS,
    MICRO,
    Mechanism,
    Rappor,
    Subset,
    Unary,
    Window,
    format_epsilon,
)
from hushcount.core.privacy.release import Bands, DayNumber, Release, Scale
from hushcount.core.privacy.shared import MAX_SYMBOLS, MOMENT_LEVELS, Shared, Sums, Symbols
from hushcount.core.section import Days, Section

Epsilon = Annotated[float, Field(ge=0.01, le=100, strict=True)]
Chosen = TypeVar("Chosen", bound=Mechanism)
Chance = Annotated[float, Field(ge=0, le=1)]
_FOR_STRINGS = {"k": 127, "h": 1, "cohorts": 32}
_MEAN_LEVELS, _MAX_SEARCHED_EPSILON = 101, 10
_AFFORDABLE_VARIANCE = 1.025  # Wide unary reports accept this much more variance to draw fewer random bits.
_CLOSE_VARIANCE = 1.5  # Up to this much more variance, a running study does better to keep its mechanism.


class HelperOptions(Section):
    url: HelperUrl
    local_epsilon: Epsilon | None = None  # of noise on the device too, in case the two servers collude


class RapporOptions(Section):
    """The parameters of Erlingsson, Pihur and Korolova (2014). Those left out follow from epsilon."""

    k: int | None = Field(None, ge=1, le=1023)  # Bloom filter bits; without it, one bit for each bin
    h: int = Field(1, ge=1, le=8)
    cohorts: int = Field(1, ge=1, le=256)
    f: float | None = Field(None, ge=0, lt=1)
    p: Chance | None = None
    q: Chance | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.p is None) != (self.q is None):
            raise ValueError("p and q go together; give both or neither")
        if self.p is not None and self.q is not None and self.q - self.p < 0.02:
            raise ValueError("q, the chance that a set bit is sent as 1, must be at least 0.02 above p")
        return self


class ReleaseOptions(Section):
    epsilon: Epsilon | None = None  # without it, the result stays on the device
    every_days: Days = 7
    min_days: Days = 1  # with fewer valid days a period is "no data"
    mechanism: Literal["square_wave", "grr", "subset", "unary", "rappor"] | None = None
    rappor: RapporOptions | None = None
    most_periods: Days | None = None  # later ones are not reported
    window: tuple[DayNumber, DayNumber] | None = None  # the first and last day that count, from day 0
    update_days: Days | None = None  # between reports of a period so far
    by_age: tuple[Annotated[int, Field(ge=0, le=120, strict=True)], ...] = Field((), max_length=20)  # first ages

    _helper: HelperOptions | None = PrivateAttr(None)

    @property
    def helper(self) -> HelperOptions | None:
        """The study's, unless the measure asks for a mechanism of local noise."""
        return None if self.mechanism or self.rappor else self._helper

    @property
    def bands(self) -> Bands | None:
        return Bands(by="age", edges=self.by_age) if self.by_age else None

    def with_helper(self, helper: HelperOptions | None) -> Self:
        copy = self.model_copy()
        copy._helper = helper
        return copy

    def mechanism_or(self, usual: str | None) -> str | None:
        return "rappor" if self.rappor else self.mechanism or usual

    @model_validator(mode="before")
    @classmethod
    def _one_period_in_a_window(cls, keys: Any) -> Any:
        match keys:
            case {"window": [int(first), int(last)]} if first <= last:
                return {"every_days": last - first + 1} | keys
        return keys

    @model_validator(mode="after")
    def _check_release(self) -> Self:
        if self.epsilon is None and (self.window or self.update_days):
            raise ValueError("`window` and `update_days` are about reports; add an `epsilon`")
        if (self.update_days or 0) >= self.every_days:
            raise ValueError(f"a period has only {self.every_days} days; lower `update_days` or raise `every_days`")
        if self.rappor and self.mechanism not in (None, "rappor"):
            raise ValueError(f'`rappor` parameters do not apply to "{self.mechanism}"; remove one of the two')
        if self.min_days > self.every_days:
            raise ValueError(f"a period has only {self.every_days} days; lower `min_days` or raise `every_days`")
        if self.epsilon is None and (self.mechanism or self.rappor):
            raise ValueError("a mechanism needs an `epsilon`; add one, or remove the mechanism")
        if self.by_age and (self.epsilon is None or any(young >= old for young, old in pairwise(self.by_age))):
            raise ValueError("`by_age` needs an `epsilon`, and lists each band's first age, rising, such as [18, 50]")
        return self


def release_for(
    options: ReleaseOptions,
    name: str | None,
    scale: Scale | None,
    fixed: bool = False,
    baseline_days: int | None = None,
) -> Release | None:
    """With no mechanism's `name`, whichever counts with less variance. With no `scale`, strings."""
    epsilon, levels = options.epsilon, scale.levels if scale else 0
    if epsilon is None:
        return None
    mechanism: Any
    if name == "rappor":
        given = options.rappor.model_dump(exclude_unset=True) if options.rappor else {}
        bloom = RapporOptions.model_validate(({} if scale else _FOR_STRINGS) | given)
        if bloom.k is None and (bloom.h > 1 or bloom.cohorts > 1):
            raise HushcountError("h and cohorts belong to a Bloom filter; add its size, k")
        mechanism = rappor(bloom.k or levels, epsilon, bloom, hashed=bool(bloom.k), memoised=fixed)
    elif options.helper and scale:
        mechanism = _shared(options, scale, "histogram")
    else:
        makers: dict[str | None, Any] = {"square_wave": square_wave, "grr": grr, "unary": unary, "subset": subset}
        mechanism = makers.get(name, for_counting)(levels, epsilon)
    encoding: Literal[1, 2] = 2 if scale and mechanism.c_field("hashes") else 1
    return _release(options, scale, mechanism, encoding=encoding, baseline_days=baseline_days)


def release_of_mean(options: ReleaseOptions, ends: tuple[float, float], baseline_days: int | None) -> Release:
    """For a mean and SD alone, with the narrowest margin."""
    assert options.epsilon is not None
    local = None if options.helper else for_mean(options.epsilon)
    scale = Scale.between(ends, local.levels if local else MOMENT_LEVELS, "random", bins=1)
    return _release(options, scale, local or _shared(options, scale, "moments"), baseline_days=baseline_days)


def release_of_sums(options: ReleaseOptions, outcomes: int, covariates: int, baseline_days: int | None) -> Release:
    assert options.epsilon is not None
    counts = {
        "outcomes": outcomes,
        "covariates": covariates,
        "bands": len(options.bands.labels) if options.bands else 1,
    }
    mechanism = Sums(name="sums", epsilon_millionths=to_micro(options.epsilon), **counts)
    return _release(options, None, mechanism, baseline_days=baseline_days)


def _shared(options: ReleaseOptions, scale: Scale, statistic: Literal["histogram", "moments"]) -> Symbols:
    assert options.helper is not None and options.epsilon is not None
    bands, local = len(options.bands.labels) if options.bands else 1, options.helper.local_epsilon
    if scale.levels * bands >= MAX_SYMBOLS:
        raise HushcountError(
            f"with a helper a report has under {MAX_SYMBOLS} values, and this would have {scale.levels * bands:,}; "
            "use fewer `bins` or bands"
        )
    return Symbols(
        name="two_servers",
        levels=scale.levels,
        statistic=statistic,
        epsilon_millionths=to_micro(options.epsilon),
        bands=bands,
        keep=grr(scale.levels * bands, local).keep if local else COIN_SIDES,
    )


def _release(options: ReleaseOptions, scale: Scale | None, mechanism: Any, **keys: Any) -> Release:
    if options.bands and not isinstance(mechanism, Shared):
        raise HushcountError("bands inside a report need a `[helper]`, and no `mechanism`, `text` or `fixed`")
    keys |= options.model_dump(include={"every_days", "min_days", "most_periods", "window", "update_days"})
    return Release(scale=scale, mechanism=mechanism, bands=options.bands, **keys)


def to_micro(epsilon: float) -> int:
    """An allowance in millionths, rounded down."""
    return int(Decimal(repr(epsilon)) * MICRO)


def _least_noisy(model: type[Chosen], epsilon: float, **fields: object) -> Chosen:
    """The one with the largest `keep` whose exact loss is within ε."""

    def make(keep: int) -> Chosen:
        return model.model_validate(fields | {"keep": keep})

    return make(bisect.bisect_right(range(1, COIN_SIDES), to_micro(epsilon), key=lambda keep: make(keep).charge))


@lru_cache
def grr(levels: int, epsilon: float) -> Window:
    return _least_noisy(Window, epsilon, name="grr", levels=levels, window=1)


def square_wave(levels: int, epsilon: float) -> Window:
    """The window of Li et al. (2020) suits a shape. Above ε = 2 it is too narrow for a good mean, so by ε = 3 it has
    moved most of the way, in ratio, to the window of the piecewise mechanism (Wang et al., 2019)."""
    odds = math.exp(epsilon)
    for_shape = (epsilon * odds - odds + 1) / (2 * odds * (odds - 1 - epsilon))
    for_mean = 1 / (2 * (math.sqrt(odds) - 1))
    reach = int(levels * for_shape * (for_mean / for_shape) ** (0.75 * min(max(epsilon - 2, 0), 1)))
    return _least_noisy(Window, epsilon, name="square_wave", levels=levels, window=min(2 * reach + 1, levels))


@lru_cache
def for_mean(epsilon: float) -> Window:
    """The window with the least variance for a mean, of values in the middle of the range and with a tenth missing.

    On few levels this family is Duchi's mechanism or randomised response, and at no ε do those do better.
    """
    import numpy as np

    from hushcount.study.privacy import counting

    if epsilon > _MAX_SEARCHED_EPSILON:  # Rounding now matters as much as the noise, and this many levels balance them.
        return grr(min(round(2 * math.exp(epsilon / 3)), MAX_LEVELS), epsilon)
    values = np.linspace(-0.5, 0.5, _MEAN_LEVELS)
    shares = np.exp(-((6 * values) ** 2) / 2)
    shares = np.append(0.9 * shares / shares.sum(), 0.1)

    def variance(window: int) -> float:
        keep = 1 / (1 + (_MEAN_LEVELS + 2 * window - 1) / (window * math.expm1(epsilon)))
        rough = Window(name="square_wave", levels=_MEAN_LEVELS, window=window, keep=int(keep * COIN_SIDES))
        return float(shares @ counting.channel(rough) @ counting.unbiased_weights(rough, values[None])[0] ** 2)

    best = min(range(2, _MEAN_LEVELS + 1), key=variance)
    return _least_noisy(Window, epsilon, name="square_wave", levels=_MEAN_LEVELS, window=best)


def _variance(symbols: int, if_other: float, if_true: float) -> float:
    """Of one report's unbiased estimates, summed over all symbols."""
    gap = if_true - if_other
    return symbols * if_other * (1 - if_other) / gap**2 + (1 - if_true - if_other) / gap


@lru_cache
def unary(levels: int, epsilon: float) -> Unary:
    odds = math.exp(epsilon)

    def variance(noise: int) -> float:
        if_clear = noise / CHANCE_SIDES
        return _variance(levels + 1, if_clear, odds * if_clear / (1 - if_clear + odds * if_clear))

    choices = sorted(range(1, CHANCE_SIDES // 2 + 1), key=variance)
    noise = choices[0]
    if levels >= 32:  # Each binary digit of the chance costs a random bit for every level.
        near_best = (choice for choice in choices if variance(choice) <= _AFFORDABLE_VARIANCE * variance(choices[0]))
        noise = max(near_best, key=lambda choice: choice & -choice)
    return _least_noisy(Unary, epsilon, name="unary", levels=levels, noise=noise)


@lru_cache
def subset(levels: int, epsilon: float) -> Subset:
    if levels > MAX_SUBSET_LEVELS:
        raise HushcountError(f"a subset has at most {MAX_SUBSET_LEVELS} bins, and this has {levels:,}; use unary")
    # The best size is one of the two whole numbers around this (Ye and Barg, 2018).
    ideal = (levels + 1) / (math.exp(epsilon) + 1)
    sizes = {max(size, 1) for size in (math.floor(ideal), min(math.ceil(ideal), (levels + 1) // 2))}
    both = (_least_noisy(Subset, epsilon, name="subset", levels=levels, members=size) for size in sorted(sizes))
    return min(both, key=_variance_of)


def _variance_of(mechanism: Window | Unary | Subset) -> float:
    symbols = mechanism.levels + 1
    if isinstance(mechanism, Window):
        keep = mechanism.keep / COIN_SIDES
        return _variance(symbols, (1 - keep) / symbols, keep + (1 - keep) / symbols)
    # The decoder holds the shares to a sum of 1, which takes away one symbol's worth of the unary form's noise.
    left = mechanism.levels / symbols if isinstance(mechanism, Unary) else 1
    return _variance(symbols, *map(float, mechanism.chances)) * left


def _counting_rivals(levels: int, epsilon: float) -> list[Window | Unary | Subset]:
    """A subset of one is generalised randomised response."""
    few = [subset(levels, epsilon)] if levels <= MAX_SUBSET_LEVELS else []
    return [grr(levels, epsilon), unary(levels, epsilon), *(each for each in few if each.members > 1)]


def for_counting(levels: int, epsilon: float) -> Window | Unary | Subset:
    """Whichever has the least variance."""
    return min(_counting_rivals(levels, epsilon), key=_variance_of)


def is_close_second(mechanism: Mechanism, chosen: Mechanism, epsilon: float) -> bool:
    """Whether `for_counting` gave `chosen`, and gained little by passing over `mechanism`."""
    best, *others = sorted(_counting_rivals(chosen.levels, epsilon), key=_variance_of)
    close = [each for each in others if _variance_of(each) <= _CLOSE_VARIANCE * _variance_of(best)]
    return chosen == best and mechanism in close


def rappor(levels: int, epsilon: float, options: RapporOptions, *, hashed: bool, memoised: bool) -> Rappor:
    """Every chance is rounded towards more noise."""
    # Fresh noise gains nothing from a second stage. A memoised value needs one, or its reports are all alike.
    usual_p, usual_q = (0.5, 0.75) if memoised else (0.0, 1.0)
    p, q = (usual_p, usual_q) if options.p is None or options.q is None else (options.p, options.q)
    fields = {
        "name": "rappor",
        "levels": levels,
        "hashes": options.h if hashed else 0,
        "cohorts": options.cohorts,
        "p": math.ceil(p * CHANCE_SIDES),
        "q": math.floor(q * CHANCE_SIDES),
        "memoised": memoised,
    }
    least_flip = 1 if memoised or p == 0 or q == 1 else 0
    flips = range(least_flip, CHANCE_SIDES // 2)
    if options.f is not None:
        flips = flips[max(0, math.ceil(options.f / 2 * CHANCE_SIDES) - least_flip) :][:1] or flips[-1:]
    for flip in flips:
        mechanism = Rappor.model_validate(fields | {"flip": flip})
        if mechanism.charge <= to_micro(epsilon):
            return mechanism
    raise HushcountError(
        f"these RAPPOR parameters cost epsilon = {format_epsilon(mechanism.charge)}, above the measure's "
        f"{epsilon:g}; raise its epsilon, lower h, or leave f out"
    )
