"""A detector that is fit to publish in a lock: it must not show who is in its reference.

Each number that a lock gives exactly helps to tell members from others. So this detector has few of them, each person
has a bounded influence on each, and noise is added that shrinks as the reference grows. It is not differential privacy.
"""

import hashlib
import math
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.base.notices import notice
from hushcount.core.device import MISSING
from hushcount.core.kinds.anomaly import MINUTES_A_DAY, Detector
from hushcount.study.anomaly import fitting, host
from hushcount.study.anomaly.curves import MINUTE, Curves, CurveTable
from hushcount.study.anomaly.fitting import (
    DIRECTIONS,
    Floats,
    Groups,
    Mask,
    level_groups,
    members_of,
    strides,
    summary_for,
)
from hushcount.study.context import Context

CROWD = 30  # the fewest people in a reference
_ENOUGH = 200  # With this many people, the noise costs little accuracy.
_GROUP = 25  # people in a group of similar days
_COVERED = 60  # people that a feature needs, or half of those who have its sensor if that is fewer
_MAX_CENTRES = 4  # Each costs flash and cycles.
_NOISE = 6.5  # in standard deviations, times √numbers / people
_SPREAD_NOISE = 0.35  # of that, in a spread's logarithm
_THRESHOLD_NOISE = 20  # in standard deviations of the scores' logarithms, times people
_BEYOND = 10  # A threshold is fitted to quantiles that have at least this many people's days above them.
_SEED_PEOPLE = 3  # whose readings seed the noise


def detector_for(
    context: Context, table: Path, columns: tuple[str, ...] | None, false_alarms: float
) -> tuple[tuple[str, ...], Detector]:
    """The columns that a measure with this reference reads, and its detector."""
    reference = CurveTable(context.folder / table, context.table, columns, calendar=True)
    curves = reference.device_curves(columns=context.column)
    _check_crowd(curves, reference.name)
    summary = summary_for(curves, np.random.default_rng(0))  # only to carry the times and the plausible ranges
    if (usual := summary.model_copy(update=usual_times(curves))) != summary:
        curves = reference.device_curves(usual)
    detector = published(curves, false_alarms=false_alarms, seed=context.seed)
    return columns or curves.sensors, detector


def _check_crowd(curves: Curves, name: str) -> None:
    for sensor, has_readings in zip(curves.sensors, (curves.readings != MISSING).any(axis=1).T, strict=True):
        if (people := curves.days["person"].filter(has_readings).n_unique()) < CROWD:
            raise HushcountError(
                f"{name} has {sensor!r} from too few people ({people}), and the lock, which is published, would show "
                f"who they are; give at least {CROWD}, however many days each has"
            )


def published(curves: Curves, *, false_alarms: float, seed: int) -> Detector:
    curves, people, secret = _even_votes(curves)
    summary = summary_for(curves, secret)
    features = host.features(summary, curves.readings)
    covering = _people_by_feature(features > 0, people).reshape(len(summary.sensors), -1)
    enough = np.clip(covering.max(axis=1, keepdims=True) / 2, CROWD // 2, _COVERED)
    features[:, (covering < enough).ravel()] = 0
    fewest = fitting.fewest_features(features)
    scored = np.count_nonzero(features, axis=1) >= fewest
    features, people = features[scored], people[scored]
    if (crowd := len(np.unique(people))) < CROWD // 2:
        raise HushcountError(f"only {crowd} people of the reference have days with few gaps; give {CROWD} or more")

    random, some = np.random.default_rng(seed), slice(fitting.ENOUGH_TO_FIT)
    index_seed = int(random.integers(2**32))
    exact = fitting.scaled(summary, features[some], fewest)
    detector, groups = _with_noise(exact, features[some], people[some], random, secret)
    detector = fitting.with_groups(detector, groups, features[some], True, index_seed, secret.lognormal(0, 12 / crowd))

    if crowd < _ENOUGH:
        notice(f"The reference has {crowd} people. Hiding them blurs the detector; {_ENOUGH} or more would find more")
    fitting.notice_if_few(len(features), false_alarms)
    error = secret.normal()
    thresholds = [
        _noisy_threshold(scores, false_alarms, crowd, error) for scores in fitting.both_scores(detector, features)
    ]
    return fitting.with_thresholds(detector, *thresholds)


def usual_times(curves: Curves) -> dict[str, int]:
    """The times of a `DaySummary`, from what many people share. Those of `curves` span the earliest to the latest."""
    curves, people, _ = _even_votes(curves)
    covered = (curves.readings[: fitting.ENOUGH_TO_FIT] != MISSING).any(axis=2)
    first, step = curves.grid.first // MINUTE, curves.grid.step // MINUTE
    days, samples = np.nonzero(covered)
    by_person = pl.DataFrame({"person": people[days], "minute": first + step * samples}).group_by("person")
    starts, ends = by_person.min()["minute"], by_person.max()["minute"]
    start, end = starts.bottom_k(CROWD // 2).to_numpy().max(), ends.top_k(CROWD // 2).to_numpy().min()

    by_day = pl.DataFrame(strides(covered), ["day", "stride"]).group_by("day").quantile(0.25, "lower")["stride"]
    step *= int(by_day.quantile(0.5, "lower") or 1)
    start, end = start // 60 * 60 // step * step, min(end // 60 * 60 + 60, MINUTES_A_DAY)
    return {"first_minute": int(start), "step_minutes": step, "samples": int(-((start - end) // step))}


def _even_votes(curves: Curves) -> tuple[Curves, NDArray[np.int64], np.random.Generator]:
    """The curves with nobody having more days than the median person, each day's person, and the source of noise.

    Noise from the study's `seed` could be worked out and taken off. This follows from the readings of the few people
    with the lowest hashes, so it also stays the same through most edits, and cannot be averaged away.
    """
    hashes = [hashlib.sha256(day.tobytes()).digest() for day in curves.readings]
    days = curves.days.with_columns(hash=pl.Series(hashes)).with_row_index().sort("hash", "person", "date")
    turn = pl.int_range(pl.len()).over("person")
    most = days["person"].unique_counts().quantile(0.5, "lower")
    days = days.filter(turn < most).sort(turn, maintain_order=True).head(fitting.ENOUGH_TO_CALIBRATE)
    # Hashed again, or whoever has the most days would usually be among the few.
    by_person = {hashlib.sha256(own).digest() for own in days.filter(turn == 0)["hash"]}
    secret = np.random.default_rng(list(b"".join(sorted(by_person)[:_SEED_PEOPLE])))
    kept = replace(curves, days=days.select("person", "date"), readings=curves.readings[days["index"].to_numpy()])
    return kept, days["person"].rank("dense").to_numpy().astype(np.int64), secret


def _people_by_feature(present: Mask, people: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.array([np.count_nonzero(np.bincount(people[column])) for column in present.T])


def _with_noise(
    exact: Detector,
    features: fitting.Features,
    people: NDArray[np.int64],
    random: np.random.Generator,
    secret: np.random.Generator,
) -> tuple[Detector, Groups]:
    """Noisy middles and gains, and the kinds of day among the points that those give."""
    size, sensors, present = exact.features, len(exact.sensors), features > 0
    points, live = fitting.standardised(exact, features), np.array(exact.gains) > 0
    spreads = 256 * C.HC_ANOMALY_DEVIATION / np.maximum(exact.gains, 1) * live
    noise = _NOISE * math.sqrt(size + 3 * sensors)
    wearers = _people_by_feature(present, people).reshape(sensors, -1).max(axis=1).clip(CROWD // 2)
    spread_noise = secret.lognormal(0, _SPREAD_NOISE * noise / wearers, (3, sensors))

    members = sorted(members_of(points, people, _MAX_CENTRES, True, random, _GROUP), key=np.sum, reverse=True)
    medians = [np.median(points[each], axis=0) for each in members]
    apart = [_clipped_to_median(points[each] - median) for each, median in zip(members, medians, strict=True)]
    shape = _noise_shape(np.concatenate(apart))
    centres = np.array(
        [
            median + own.mean(axis=0) + noise / _people_by_feature(present[each], people[each]).clip(CROWD // 2) * error
            for each, median, own, error in zip(
                members, medians, apart, secret.normal(size=(_MAX_CENTRES, size)) @ shape, strict=False
            )
        ]
    )

    # A sensor has one spread for all its blocks, one for its roughness, and one for its level.
    of_blocks = live.reshape(sensors, -1)[:, :-1]
    blocks = of_blocks.sum(axis=1).clip(1)
    pooled = spreads.reshape(sensors, -1).copy()
    pooled[:, :-1] = np.sqrt((pooled[:, :-1] ** 2).sum(axis=1) / blocks)[:, None] * spread_noise[0, :, None]
    pooled[:, -1] *= spread_noise[1]
    gains = fitting.gains_for(pooled.ravel().clip(1)) * live
    middles = np.rint(exact.middles + centres[0] * spreads).clip(1, 2**16 - 1).astype(int) * live
    detector = exact.model_copy(update={"middles": tuple(middles.tolist()), "gains": tuple(gains.tolist())})

    rescale = gains / np.maximum(exact.gains, 1)
    levels = np.repeat(np.eye(sensors), exact.blocks + 1, axis=1) * np.pad(of_blocks, [(0, 0), (0, 1)]).ravel()
    levels /= np.sqrt(blocks)[:, None]
    deviations = np.concatenate([points[each] - median for each, median in zip(members, medians, strict=True)])
    variances = (np.quantile(np.abs(deviations * rescale @ levels.T), 0.68, axis=0) * spread_noise[2]) ** 2
    return detector, level_groups((centres - centres[0]) * rescale, levels, variances, fitting.of_counts(exact))


def _clipped_to_median(apart: Floats) -> Floats:
    """Clip each row to the median length, which bounds any day's influence on a mean."""
    lengths = np.linalg.norm(apart, axis=1, keepdims=True) + 1e-9
    return apart * np.minimum(np.median(lengths) / lengths, 1)


def _noise_shape(apart: Floats) -> Floats:
    """A matrix that widens noise in the few directions of most variance. More directions would reveal members."""
    variances, axes = np.linalg.eigh(apart.T @ apart / len(apart))
    rest = slice(max(len(variances) - DIRECTIONS, 1))
    variances[rest] = variances[rest].mean()
    return axes * np.sqrt(variances.clip(0)) @ axes.T


def _noisy_threshold(scores: NDArray[np.int32], rate: float, people: int, error: float) -> int:
    """A quantile with many people above it, extrapolated along a log-normal tail. `error` is standard normal."""
    normal, tail = NormalDist(), min(max(rate, _BEYOND / people), 0.25)
    shares = [1 - tail, max(1 - 8 * tail, 0.5 - tail)]
    (high, low), (far, near) = np.quantile(np.log(scores + 1.0), shares), map(normal.inv_cdf, shares)
    # Both the noise and the sampling error would raise the mean rate, so the aim is a little further out.
    noise = _THRESHOLD_NOISE / people
    aim = normal.inv_cdf(1 - rate) * math.sqrt(1 + noise**2 + 15 / people) + noise * error
    return int(min(math.exp(high + (aim - far) * (high - low) / (far - near)), 2**31 - 1))
