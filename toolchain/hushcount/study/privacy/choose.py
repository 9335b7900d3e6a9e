"""The least noisy integers whose exact loss stays within a requested ε."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache, partial

from hushcount.base.errors import HushcountError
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
from hushcount.core.privacy.options import RapporOptions

_MEAN_LEVELS, _MAX_SEARCHED_EPSILON = 101, 10
_AFFORDABLE_VARIANCE = 1.025  # Wide unary reports accept this much more variance to draw fewer random bits.
_CLOSE_VARIANCE = 1.5  # Up to this much more variance, a running study does better to keep its mechanism.


def to_micro(epsilon: float) -> int:
    """An allowance in millionths, rounded down."""
    return int(Decimal(repr(epsilon)) * MICRO)


def _largest_keep(make: Callable[[int], Mechanism], epsilon: float) -> int:
    return bisect.bisect_right(range(1, COIN_SIDES), to_micro(epsilon), key=lambda keep: make(keep).charge)


def _window(levels: int, epsilon: float, name: str, window: int) -> Window:
    def make(keep: int) -> Window:
        return Window.model_validate({"name": name, "levels": levels, "window": window, "keep": keep})

    return make(_largest_keep(make, epsilon))


@lru_cache
def grr(levels: int, epsilon: float) -> Window:
    return _window(levels, epsilon, "grr", 1)


def square_wave(levels: int, epsilon: float) -> Window:
    """The window of Li et al. (2020) suits a shape. Above ε = 2 it is too narrow for a good mean, so by ε = 3 it has
    moved most of the way, in ratio, to the window of the piecewise mechanism (Wang et al., 2019)."""
    odds = math.exp(epsilon)
    for_shape = (epsilon * odds - odds + 1) / (2 * odds * (odds - 1 - epsilon))
    for_mean = 1 / (2 * (math.sqrt(odds) - 1))
    reach = int(levels * for_shape * (for_mean / for_shape) ** (0.75 * min(max(epsilon - 2, 0), 1)))
    return _window(levels, epsilon, "square_wave", min(2 * reach + 1, levels))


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

    return _window(_MEAN_LEVELS, epsilon, "square_wave", min(range(2, _MEAN_LEVELS + 1), key=variance))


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

    def make(keep: int) -> Unary:
        return Unary(name="unary", levels=levels, noise=noise, keep=keep)

    return make(_largest_keep(make, epsilon))


@lru_cache
def subset(levels: int, epsilon: float) -> Subset:
    if levels > MAX_SUBSET_LEVELS:
        raise HushcountError(f"a subset has at most {MAX_SUBSET_LEVELS} bins, and this has {levels:,}; use unary")

    def make(members: int, keep: int) -> Subset:
        return Subset(name="subset", levels=levels, members=members, keep=keep)

    # The best size is one of the two whole numbers around this (Ye and Barg, 2018).
    ideal = (levels + 1) / (math.exp(epsilon) + 1)
    sizes = {max(size, 1) for size in (math.floor(ideal), min(math.ceil(ideal), (levels + 1) // 2))}
    return min((make(size, _largest_keep(partial(make, size), epsilon)) for size in sorted(sizes)), key=_variance_of)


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
