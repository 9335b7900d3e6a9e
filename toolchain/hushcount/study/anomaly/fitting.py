"""From reference curves to a detector, with thresholds for a stated rate of false alarms."""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from hushcount.base.errors import HushcountError
from hushcount.base.native import C
from hushcount.base.notices import notice
from hushcount.core.kinds.detector import Detector, Index, Summary
from hushcount.core.units import MILLI
from hushcount.study.anomaly import host
from hushcount.study.anomaly.curves import Curves
from hushcount.study.anomaly.groups import Floats, Groups, describe, members_of
from hushcount.study.anomaly.summarising import summary_for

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


def index_for(points: NDArray[np.int16], seed: int, error: float = 1) -> Index:
    """An index whose steps suit these points. Its threshold is not set."""
    lengths = np.linalg.norm(points[:ENOUGH_TO_FIT].astype(np.float64), axis=1)
    step = error * _INDEX_STEP * np.quantile(lengths, 0.6) if len(points) else 0
    return Index(seed=seed, gain=int(2**16 / max(step, 2**16 / C.HC_INDEX_MAX_GAIN)), threshold=0)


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
    summary: Summary, features: Features, people: NDArray[np.int64], fewest: int, clean: bool, seed: int
) -> Detector:
    """Each stage is fitted to what the device's own arithmetic makes of the stages before it."""
    detector = scaled(summary, features, fewest)
    points = standardised(detector, features)
    members = members_of(points, people, C.HC_ANOMALY_MAX_CENTRES, clean, np.random.default_rng(seed))
    groups = describe([points[each] for each in members], of_counts(summary))
    return with_groups(detector, groups, features, clean, seed)


def of_counts(summary: Summary) -> NDArray[np.bool_]:
    """Which features are those of skewed counts."""
    return np.repeat([sensor.shift == C.HC_ANOMALY_ROOT for sensor in summary.sensors], summary.blocks + 1)


def scaled(summary: Summary, features: Features, fewest: int) -> Detector:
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
