"""From reference curves to a detector, with thresholds for a stated rate of false alarms.

First each sensor's readings become levels and features. Then come the usual kinds of day, such as those of day and
night workers, and how days vary around them.
"""

import math
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.base.notices import notice
from hushcount.core.columns import MILLI
from hushcount.core.device import MISSING
from hushcount.core.kinds.anomaly import MAX_READING, DaySummary, Detector, IndexSettings, Sensor, blocks_for
from hushcount.study.anomaly import host
from hushcount.study.anomaly.curves import MINUTE, Curves

_ENOUGH_READINGS = 200_000
_SKEWED = 1.8  # how much further the high readings lie from the median than the low ones
_ENOUGH_OF_A_BLOCK = 0.3
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
_MIN_PEOPLE = 10  # to a group
_MIN_SHARE = 0.03
_APART = 3.8  # in standard deviations; the two halves of one bell curve are 2.7 apart
DIRECTIONS = 5
_RIDGE = 1.3  # in mean variances, added to each, so that directions of little variance do not count for too much
# Counts vary most in their daily total, and unusual days mostly differ in it too, so whitening shrinks it less. A low
# total is more often normal than a high one (the device was off, say), so centres are shifted towards low totals.
_RIDGE_OF_COUNTS = 5
_LEAN = 0.3  # in standard deviations of the level
_PIECES, _ROUNDS, _STARTS = 8, 8, 3  # of k-means
Features = NDArray[np.uint16]
MIN_DAYS = 3
ENOUGH_TO_FIT = 4000
ENOUGH_TO_CALIBRATE = 200_000
_ENOUGH_WITHOUT_FOLDS = 200  # Fewer days are fitted so closely that their own scores set too low a threshold.
_FOLDS = 5
_INDEX_STEP = 1.1  # in standard deviations of a rotated coordinate
_GAP = 0.7  # a missing feature's cost, as a share of a usual one's; under 1, as gaps add noise to the other features
_MIN_SPREAD_OF_COUNTS = 0.75  # of a sensor's pooled spread; a busy night should still show
_COMMON_SHARE = 0.15
_PENALTY = 2  # in median squared distances


def summary_for(curves: Curves, secret: np.random.Generator | None = None) -> DaySummary:
    """For a lock, give `secret`, a source of noise. Without it, sample i is taken as minute i, whatever its time."""
    grid = curves.grid
    some = curves.readings[:: len(curves.readings) * grid.samples // _ENOUGH_READINGS + 1]
    sensors = [
        _sensor(some[:, :, position], [end * per_unit for end in ends], secret)
        for position, (ends, per_unit) in enumerate(zip(curves.ranges, curves.per_unit, strict=True))
    ]
    blocks = blocks_for(len(sensors), grid.samples)
    summary = DaySummary(
        first_minute=grid.first // MINUTE if secret else 0,
        step_minutes=grid.step // MINUTE if secret else 1,
        samples=grid.samples,
        blocks=blocks,
        fewest_samples=_fewest_samples(some, sensors, blocks),
        sensors=tuple(sensors),
    )
    logarithms = host.features(summary, some)[:, summary.blocks :: summary.blocks + 1].T
    measured = [_with_roughness(sensor, logarithms[at], some[:, :, at], secret) for at, sensor in enumerate(sensors)]
    return summary.model_copy(update={"sensors": tuple(measured)})


def _with_roughness(
    sensor: Sensor, logarithms: NDArray[np.uint16], readings: NDArray[np.int32], secret: np.random.Generator | None
) -> Sensor:
    if not logarithms.any():
        return sensor
    roughness = 2 ** (np.median(logarithms[logarithms > 0]) / 256)
    days, apart = strides(readings != MISSING)
    by_day = np.bincount(days[apart <= sensor.reach])
    changes = float(np.median(by_day[by_day > 0]))
    if secret:
        roughness *= 2 ** secret.uniform(-0.5, 0.5)
        eighth = max((readings.shape[1] - 1) // sensor.reach, 1) / 8
        changes = round(changes / eighth) * eighth
    top = C.HC_ANOMALY_TOP_LEVEL
    return sensor.model_copy(update={"roughness": min(int(roughness), top), "changes": int(changes)})


def _sensor(readings: NDArray[np.int32], ends: list[float], secret: np.random.Generator | None) -> Sensor:
    present = readings != MISSING
    values = readings[present].astype(np.float64) if present.any() else np.zeros(1)
    if secret:  # Any one person may have the most extreme readings.
        values = values.clip(*np.quantile(values, [0.04, 0.96]))
    lowest, low, middle, high, highest = np.quantile(values, [0.01, 0.05, 0.5, 0.95, 0.99])
    counts = lowest >= 0 and low <= 0.25 * high
    if counts and high - middle >= _SKEWED * (middle - low) and (secret or values.max() > 0):
        origin, shift = 0.0, C.HC_ANOMALY_ROOT
    else:
        # Room for 8 times the usual span at least, around the median.
        span = high - low or highest - lowest or np.ptp(values) or abs(middle) or 1
        if secret:
            middle, span = middle + span * secret.uniform(-1, 1), span * 2 ** secret.uniform(0.5, 1.5)
        levels = C.HC_ANOMALY_TOP_LEVEL
        shift = max(math.ceil(math.log2(8 * span / levels)), 0)
        origin = middle - levels / 2 * 2**shift
    least, most, start = (int(np.clip(each, -MAX_READING, MAX_READING)) for each in (*ends, origin))
    apart = strides(present)[1]  # Some sensors are read less often than others.
    reach = min(int(np.median(apart)), 255) if len(apart) else 1
    return Sensor(least=least, most=most, origin=start, roughness=0, changes=0, shift=shift, reach=reach)


def _fewest_samples(readings: NDArray[np.int32], sensors: list[Sensor], blocks: int) -> int:
    """The mean of a block's last few minutes is too noisy to stand for the block."""
    samples = readings.shape[1]
    starts = -(-np.arange(blocks) * samples // blocks)
    counts = np.add.reduceat(readings != MISSING, starts, axis=1, dtype=np.int32).reshape(-1, len(sensors)).T
    usual = [np.median(own[own > 0]) * s.reach for own, s in zip(counts, sensors, strict=True) if own.any()]
    return max(int(_ENOUGH_OF_A_BLOCK * min([*usual, samples / blocks])), 1)


def strides(present: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each two successive readings of one day, that day and how many samples apart they are."""
    days, samples = np.nonzero(present)
    same_day = np.diff(days) == 0
    return days[1:][same_day], np.diff(samples)[same_day]


@dataclass(frozen=True)
class Groups:
    centres: Floats  # before whitening
    shares: Floats
    directions: Floats  # rows v, each of which takes v (v · x) from a point x


def squared_distances(points: Floats, centres: Floats) -> Floats:
    """Points × centres."""
    return (points**2).sum(axis=1)[:, None] - 2 * points @ centres.T + (centres**2).sum(axis=1)


def members_of(
    points: Floats,
    people: NDArray[np.int64],
    most: int,
    clean: bool,
    random: np.random.Generator,
    fewest: int = _MIN_PEOPLE,
) -> list[Mask]:
    """Trimmed k-means on standardised features. Groups that overlap are joined, and those of few people dropped."""
    trim = 0.01 if clean else 0.05 if len(points) > 40 else 0.2
    count = min(_PIECES, len(points) // _MIN_PEOPLE, math.isqrt(len(points)) // 2 + 1)
    if count > 1:
        tries = [_k_means(points, count, trim, random) for _ in range(_STARTS)]
        labels = _joined(points, min(tries, key=lambda found: found[1])[0], most)
        members = [labels == group for group in np.unique(labels[labels >= 0])]
        large = [m for m in members if m.mean() >= _MIN_SHARE and len(np.unique(people[m])) >= fewest]
        if large and len(members) > 1:
            return large
    return [_k_means(points, 1, trim, random)[0] == 0]


def _joined(points: Floats, labels: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    while pairs := list(combinations(np.unique(labels[labels >= 0]), 2)):
        apart, (kept, gone) = min((_apart(points[labels == a], points[labels == b]), (a, b)) for a, b in pairs)
        if apart >= _APART and len(pairs) <= math.comb(most, 2):
            break
        labels = np.where(labels == gone, kept, labels)
    return labels


def _apart(first: Floats, second: Floats) -> float:
    """The distance between two groups' means, in their standard deviations along that line."""
    line = first.mean(axis=0) - second.mean(axis=0)
    variance = np.average([(first @ line).var(), (second @ line).var()], weights=[len(first), len(second)])
    return float(line @ line / np.sqrt(variance + 1e-12))


def _k_means(points: Floats, count: int, trim: float, random: np.random.Generator) -> tuple[NDArray[np.int64], float]:
    """Labels, with -1 for the farthest points, and the sum of the others' squared distances."""
    centres = np.median(points, axis=0)[None]
    while len(centres) < count:
        distances = squared_distances(points, centres).min(axis=1).clip(1e-9)
        weights = np.minimum(distances, np.quantile(distances, 0.9)) ** 2
        centres = np.vstack([centres, points[random.choice(len(points), p=weights / weights.sum())]])
    kept = len(points) - int(trim * len(points))
    for _ in range(_ROUNDS):
        distances = squared_distances(points, centres)
        labels, nearest = distances.argmin(axis=1), distances.min(axis=1)
        labels[np.argpartition(nearest, kept - 1)[kept:]] = -1
        members = labels == np.arange(count)[:, None]
        centres = members @ points / members.sum(axis=1, keepdims=True).clip(1)
    return labels, float(nearest[labels >= 0].sum())


def describe(groups: list[Floats], counts: Mask) -> Groups:
    """`counts` marks the features of skewed counts."""
    centres = np.stack([group.mean(axis=0) for group in groups])
    apart = np.concatenate([group - centre for group, centre in zip(groups, centres, strict=True)])
    variances, axes = np.linalg.eigh(apart.T @ apart / len(apart))
    variances, axes = variances[::-1].clip(0), axes.T[::-1]
    count = min(DIRECTIONS, len(variances) - 1, len(apart) // 4)
    ridge = variances.mean() * (_usual_ridge(counts) + len(variances) / len(apart)) + 1e-3
    levels = apart @ counts
    per_deviation = levels @ apart / (len(apart) * levels.std() + 1e-9)
    return Groups(
        centres - _LEAN * per_deviation,
        np.array([len(group) for group in groups]) / len(apart),
        _shrinking(axes[:count], variances[:count], variances[count:].mean(), ridge),
    )


def level_groups(centres: Floats, levels: Floats, variances: Floats, counts: Mask) -> Groups:
    """As `describe`, from fewer numbers: the only directions are the sensors' `levels`, which have `variances`."""
    widest = np.argsort(-variances)[:DIRECTIONS]
    rest = max(1 - variances[widest].sum() / len(counts), 0.1)
    directions = _shrinking(levels[widest], variances[widest], rest, _usual_ridge(counts))
    lean = _LEAN * np.sqrt(variances) @ levels * counts
    return Groups(centres - lean, np.full(len(centres), 1 / len(centres)), directions)


def _usual_ridge(counts: Mask) -> float:
    return float(np.where(counts, _RIDGE_OF_COUNTS, _RIDGE).mean())


def _shrinking(axes: Floats, variances: Floats, rest: float, ridge: float) -> Floats:
    kept = np.sqrt((rest + ridge) / (variances + ridge))
    return axes * np.sqrt(1 - kept.clip(0.1, 1))[:, None]


def fit(curves: Curves, *, clean: bool, false_alarms: float, seed: int = 0) -> Detector:
    """`clean` says that every curve is normal. Otherwise most must be, and the rate of false alarms is an estimate."""
    detector, scores = fit_and_score(curves, clean=clean, seed=seed)
    scores = scores[:, scores[0] != host.NO_SCORE]
    if clean:
        notice_if_few(scores.shape[1], false_alarms)
    return with_thresholds(detector, *(threshold_for(each, false_alarms, clean=clean) for each in scores))


def notice_if_few(days: int, false_alarms: float) -> None:
    if (days + 1) * false_alarms < 1:
        notice(
            f"The reference has {days:,} curves, and a false-alarm rate of {false_alarms:g} needs "
            f"{math.ceil(1 / false_alarms) - 1:,} to be measured, so the threshold is extrapolated"
        )


def with_thresholds(detector: Detector, of_scores: int, of_indexes: int) -> Detector:
    assert detector.index
    index = detector.index.model_copy(update={"threshold": of_indexes})
    return detector.model_copy(update={"threshold": of_scores, "index": index})


def fit_and_score(curves: Curves, *, clean: bool, seed: int) -> tuple[Detector, NDArray[np.int32]]:
    """A detector with no thresholds, and two rows to set them by: each curve's score, and that of its index.

    A curve that is not used for that has `NO_SCORE`.
    """
    summary = summary_for(curves)
    random = np.random.default_rng(seed)
    # In order of name, so that the order of a table's rows changes nothing.
    order = curves.days.with_row_index().sort("person", "date")["index"].to_numpy()
    chosen = order[random.permutation(len(order))[:ENOUGH_TO_CALIBRATE]]
    features = host.features(summary, curves.readings[chosen])
    people = curves.days["person"].rank("dense").to_numpy()[chosen].astype(np.int64)

    present, fewest = np.count_nonzero(features, axis=1), fewest_features(features)
    chosen, features, people = (each[present >= fewest] for each in (chosen, features, people))
    if len(features) < MIN_DAYS:
        raise HushcountError(
            f"{len(features)} curves are too few to tell what is usual; give at least {MIN_DAYS}, and better "
            "hundreds, in the table or in a reference"
        )
    index_seed = int(random.integers(2**32))

    def trained(rows: NDArray[np.bool_] | slice) -> Detector:
        some = slice(ENOUGH_TO_FIT)
        return _detector(summary, features[rows][some], people[rows][some], fewest, clean, index_seed)

    detector = trained(slice(None))
    scores = np.full((2, len(order)), host.NO_SCORE, np.int32)
    if not clean and len(features) >= _ENOUGH_WITHOUT_FOLDS:
        scores[:, chosen] = both_scores(detector, features)
    elif len(features) >= 3 * ENOUGH_TO_FIT:  # A day that helped to shape a detector scores too low on it.
        scores[:, chosen[ENOUGH_TO_FIT:]] = both_scores(detector, features[ENOUGH_TO_FIT:])
    else:
        folds = (people if len(np.unique(people)) >= _FOLDS else np.arange(len(people))) % _FOLDS
        for fold in np.unique(folds):
            scores[:, chosen[folds == fold]] = both_scores(trained(folds != fold), features[folds == fold])
        if not clean:  # The fitted days are the ones to be flagged, so take the mean of in- and out-of-sample scores.
            scores[:, chosen] = np.sqrt(scores[:, chosen] * both_scores(detector, features).astype(np.float64))
    return detector, scores


def fewest_features(features: Features) -> int:
    return max(math.ceil(np.quantile(np.count_nonzero(features, axis=1), 0.75) / 3), 1)


def index_for(points: NDArray[np.int16], seed: int, error: float = 1) -> IndexSettings:
    """An index whose steps suit these points. Its threshold is not set."""
    lengths = np.linalg.norm(points[:ENOUGH_TO_FIT].astype(np.float64), axis=1)
    step = error * _INDEX_STEP * np.quantile(lengths, 0.6) if len(points) else 0
    return IndexSettings(seed=seed, gain=int(2**16 / max(step, 2**16 / C.HC_INDEX_MAX_GAIN)), threshold=0)


def both_scores(detector: Detector, features: Features) -> NDArray[np.int32]:
    scores, points = host.scores(detector, features)
    return np.stack([scores, host.index_scores(detector, host.indexes(detector, points))])


def threshold_for(scores: NDArray[np.int32], rate: float, *, clean: bool) -> int:
    """The threshold for a rate of false alarms, from the scores that `fit_and_score` found."""
    logarithms, widening = np.log(scores + 1.0), 1 + 3 / len(scores)  # wider for few, as Student's t is
    if not clean:  # A log-normal tail fitted to the quartiles, which anomalies do not move.
        low, middle, high = np.quantile(logarithms, [0.25, 0.5, 0.75])
        return _log_normal_quantile(middle, (high - low) / 1.349 * widening, rate)
    # The order statistic that a fresh normal day passes with a chance of at most `rate`, if there is one.
    rank = math.ceil((len(scores) + 1) * (1 - rate) - 1e-9)
    if rank <= len(scores):
        return int(np.partition(scores, rank - 1)[rank - 1])
    return max(int(scores.max()), _log_normal_quantile(logarithms.mean(), logarithms.std(ddof=1) * widening, rate))


def _log_normal_quantile(middle: float, spread: float, rate: float) -> int:
    return int(min(math.exp(middle + NormalDist().inv_cdf(1 - rate) * spread), 2**31 - 1))


def _detector(
    summary: DaySummary, features: Features, people: NDArray[np.int64], fewest: int, clean: bool, seed: int
) -> Detector:
    """Each stage is fitted to what the device's own arithmetic makes of the stages before it."""
    detector = scaled(summary, features, fewest)
    points = standardised(detector, features)
    members = members_of(points, people, C.HC_ANOMALY_MAX_CENTRES, clean, np.random.default_rng(seed))
    groups = describe([points[each] for each in members], of_counts(summary))
    return with_groups(detector, groups, features, clean, seed)


def of_counts(summary: DaySummary) -> NDArray[np.bool_]:
    """Which features are those of skewed counts."""
    return np.repeat([sensor.shift == C.HC_ANOMALY_ROOT for sensor in summary.sensors], summary.blocks + 1)


def scaled(summary: DaySummary, features: Features, fewest: int) -> Detector:
    """A detector with middles and gains, and nothing more."""
    middles, gains = _scales(features, of_counts(summary)[:: summary.blocks + 1])
    return Detector.unfitted(summary, middles=middles, gains=gains, fewest_features=fewest)


def standardised(detector: Detector, features: Features) -> Floats:
    return _filled(host.scores(detector, features)[1] / C.HC_ANOMALY_DEVIATION, features > 0)


def with_groups(
    detector: Detector, groups: Groups, features: Features, clean: bool, seed: int, error: float = 1
) -> Detector:
    """`error` multiplies the usual distance, which sets the scale of scores and of the index."""
    directions = np.rint(groups.directions * 2**C.HC_ANOMALY_DIRECTION_BITS)
    centres = groups.centres * C.HC_ANOMALY_DEVIATION / C.HC_ANOMALY_CENTRE_STEP
    for direction in directions / 2**C.HC_ANOMALY_DIRECTION_BITS:
        centres = centres - np.outer(centres @ direction, direction)
    fields: dict[str, object] = {"directions": _rows(directions), "centres": _rows(centres)}
    detector = detector.model_copy(update=fields | {"handicaps": (0,) * len(centres), "gain": 2**16 - 1})

    distances, points = host.scores(detector, features)
    usual = error * float(np.median(distances * detector.features / np.count_nonzero(features, axis=1)))
    usual = max(usual, MILLI + 1)
    fields |= {
        "handicaps": (0,) * len(centres) if clean else _penalties(groups, distances),
        "gap": min(round(_GAP * usual / detector.features), 2**16 - 1),
        "gain": max(round(MILLI * 2**16 / usual), 1),
        "index": index_for(points, seed, math.sqrt(error)),
    }
    return Detector(**dict(detector) | fields)


def _filled(points: Floats, present: NDArray[np.bool_]) -> Floats:
    """Impute gaps from the day's other features, so that patterns of gaps are not learnt as variation."""
    if present.all():
        return points
    for _ in range(4):
        axes = np.linalg.eigh(points.T @ points)[1][:, -max(points.shape[1] // 4, 1) :]
        points = np.where(present, points, points @ axes @ axes.T)
    return points


def _scales(features: Features, counts: NDArray[np.bool_]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    within = 0.8 if len(features) > 40 else 0.68  # Among few people, anomalies are a larger share.
    deviations = NormalDist().inv_cdf((1 + within) / 2)
    middles, spreads = np.zeros((2, features.shape[1]))
    for position, column in enumerate(features.T):
        if len(values := column[column > 0]):
            middles[position] = np.median(values)
            spreads[position] = np.quantile(np.abs(values - middles[position]), within) / deviations
    by_sensor = spreads.reshape(len(counts), -1)
    # Spreads have a floor, or a few steps in an hour when nearly everyone is still would raise an alarm.
    pooled = np.sqrt((by_sensor[:, :-1] ** 2).mean(axis=1, keepdims=True))
    pooled[counts] *= _MIN_SPREAD_OF_COUNTS
    by_sensor[:, :-1] = np.maximum(by_sensor[:, :-1], np.where(pooled > 0, pooled, 256))
    by_sensor[:, -1] = np.where(by_sensor[:, -1] > 0, by_sensor[:, -1].clip(8), 256)
    return tuple(map(int, middles)), tuple(map(int, gains_for(spreads) * (middles > 0)))


def gains_for(spreads: Floats) -> NDArray[np.int64]:
    return np.rint(256 * C.HC_ANOMALY_DEVIATION / spreads).clip(1, C.HC_ANOMALY_MAX_GAIN).astype(np.int64)


def _penalties(groups: Groups, distances: NDArray[np.int32]) -> tuple[int, ...]:
    """Without a clean reference a small group may be people with one illness, so its days get a higher score."""
    penalty = int(min(_PENALTY * np.median(distances), C.HC_ANOMALY_MAX_PENALTY))
    common = min(_COMMON_SHARE, groups.shares.max() / 2)
    return tuple(penalty if share < common else 0 for share in groups.shares)


def _rows(values: Floats) -> tuple[tuple[int, ...], ...]:
    return tuple(map(tuple, np.rint(values).clip(-127, 127).astype(int).tolist()))
