"""Telling from a lock who was in its cohort or reference, for the tests and for benchmarks/membership.py.

Many cohorts are drawn from one population, and each is published. The attacker has a lock, a candidate's own data,
and the locks and members of the other cohorts, as shadows. Each attack scores every person against every lock.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.stats import rankdata

from hushcount.study.anomaly import host
from hushcount.study.anomaly.curves import CurveTable
from hushcount.study.anomaly.fitting import fit
from hushcount.study.anomaly.publishing import published
from hushcount.study.rank import cuts
from hushcount.study.rank.cuts import divide, read_cohort
from hushcount.study.tables.layout import Layout
from support.ranks import rank_study
from support.workloads import table_of

EXTREME = 0.1  # the share of people who count as extreme


@dataclass(frozen=True)
class Game:
    members: np.ndarray  # locks × people
    extreme: np.ndarray  # by person
    attacks: dict  # by name, locks × people; higher says "member"

    def aucs(self):
        """By attack, for typical and for extreme candidates."""
        return {
            name: tuple(_auc(self.members[:, who], scores[:, who]) for who in (~self.extreme, self.extreme))
            for name, scores in self.attacks.items()
        }


def _auc(members, scores):
    outside = np.sort(scores[~members])
    return float(np.mean([outside.searchsorted(scores[members], side) for side in ("left", "right")]) / len(outside))


def _draw(people, size, locks):
    return np.random.default_rng(0).permuted(np.tile(np.arange(people) < size, (locks, 1)), axis=1)


def _calibrated(scores):
    """Less what is usual for that lock, and in units of how that person's score varies over the shadows."""
    scores = scores - scores.mean(axis=1, keepdims=True)
    return (scores - scores.mean(axis=0)) / (scores.std(axis=0) + 1e-9)


def _whitened(rows):
    rows = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-9)
    axes, sizes, _ = np.linalg.svd(rows, full_matrices=False)
    return axes[:, sizes > 1e-6 * sizes[0]] * np.sqrt(len(rows))


def _likelihood_ratio(numbers, traits, members):
    """To first order: the candidate's traits times those that the shadows say a lock's members had on average."""
    traits = _whitened(traits)
    numbers = rankdata(numbers, axis=0)
    numbers = (numbers - numbers.mean(axis=0)) / (numbers.std(axis=0) + 1e-9)
    means, guessed = members @ traits, np.zeros((len(numbers), traits.shape[1]))
    for fold in range(10):
        target = np.arange(len(numbers)) % 10 == fold
        shadows = numbers[~target]
        ridge = shadows.T @ shadows + 2 * numbers.shape[1] * np.eye(numbers.shape[1])
        guessed[target] = numbers[target] @ np.linalg.solve(ridge, shadows.T @ means[~target])
    return guessed @ traits.T


def cohort_game(folder, table, column, size, locks, **keys):
    """Extreme people have the lowest or highest mean. Also returns, for each lock, the true share below each cut."""
    study = rank_study(folder, table, **{column: {"method": "cuts", "pooled": True} | keys})
    options = study.measure[column]
    everyone = read_cohort(study.context(), options)
    weeks = np.arange(len(everyone.start))
    figures, votes = everyone.aggregates(weeks), everyone.shares(weeks)
    person = np.unique(everyone.person, return_inverse=True)[1]
    members, found = _draw(person.max() + 1, size, locks), []
    for seed, chosen in enumerate(members):
        parts = {
            part: getattr(everyone, part)[chosen[person]] for part in ("start", "last_day", "person", "sex", "age")
        }
        cohort = replace(everyone, **parts)
        found.append(cuts.fit_cuts(cohort, divide(cohort, options, seed)[0][0], options).scenario)
    points = np.array([scenario.cuts for scenario in found])

    def by_person(values):
        return np.bincount(person, votes * values)

    apart = np.array([by_person(np.abs(figures[:, None] - row).min(axis=1)) for row in points])
    twentieths = np.quantile(figures, np.arange(1, 20) / 20)
    traits = np.column_stack([by_person(figures <= edge) for edge in twentieths])
    numbers = np.column_stack([points, np.diff(points), [(each.origin, each.step) for each in found]])
    attacks = {
        "nearest": _calibrated(-apart),
        "exact": np.array([by_person(np.isin(np.rint(figures / 1000), np.rint(row / 1000))) for row in points]),
        "outermost": _calibrated(
            np.array([by_person(np.minimum(figures - row[0], row[-1] - figures)) for row in points])
        ),
        "shadows": _likelihood_ratio(numbers, traits, members),
    }
    place = rankdata(by_person(figures)) / members.shape[1]
    order = np.argsort(figures)
    below = np.interp(points, figures[order], votes[order].cumsum() / votes.sum())
    return Game(members, np.abs(place - 0.5) > 0.5 - EXTREME / 2, attacks), below


def device_curves(values, days_each=1):
    """Each person has `days_each` rows of `values` in turn."""
    curves = CurveTable(table_of(values), Layout(), None, calendar=True).device_curves()
    row = pl.int_range(pl.len())
    return replace(curves, days=curves.days.with_columns(person=row // days_each, date=(row % days_each).cast(pl.Date)))


def reference_game(values, size, locks, days_each=1, publish=published):
    """Extreme people have the highest mean score. Also returns each lock's rate of false alarms among the others."""
    everyone = device_curves(values, days_each)
    members = _draw(len(values) // days_each, size, locks)

    def by_person(rows):
        return rows.reshape(-1, days_each, *rows.shape[1:]).mean(axis=1)

    scores, matches, nearest, over, numbers, alarms = [], [], [], [], [], []
    for chosen in members.repeat(days_each, axis=1):
        reference = replace(everyone, days=everyone.days.filter(chosen), readings=everyone.readings[chosen])
        detector = publish(reference, false_alarms=0.01, seed=0)
        features = host.features(detector, everyone.readings)
        score = host.scores(detector, features)[0].clip(1)
        apart = np.abs(features - np.array(detector.middles, float))
        scores.append(by_person(-np.log(score)))
        over.append(by_person(-np.log(score / detector.threshold).clip(0)))
        matches.append(by_person((apart == 0).sum(axis=1)))
        nearest.append(by_person(-np.log(apart * detector.gains + 256).mean(axis=1)))
        numbers.append(_numbers(detector))
        alarms.append(np.mean(score[~chosen] > detector.threshold))

    whole = fit(everyone, clean=True, false_alarms=0.01)
    features = host.features(whole, everyone.readings)
    ranks = np.where(features > 0, rankdata(features, axis=0) / len(features) - 0.5, 0)
    strangeness = rankdata(by_person(host.scores(whole, features)[0])) / members.shape[1]
    traits = np.column_stack([by_person(ranks), by_person(np.abs(ranks)), strangeness[:, None] > [0.5, 0.8, 0.9, 0.97]])
    attacks = {
        "nearest": _calibrated(np.array(nearest)),
        "exact": np.array(matches),
        "score": _calibrated(np.array(scores)),
        "threshold": _calibrated(np.array(over)),
        "shadows": _likelihood_ratio(np.array(numbers), traits, members),
    }
    return Game(members, strangeness > 1 - EXTREME, attacks), np.array(alarms)


def _numbers(detector):
    """A detector's integers in the sensors' own units, so that those of two locks can be compared."""
    each = detector.blocks + 1
    shifts, origins = (np.repeat([getattr(s, key) for s in detector.sensors], each) for key in ("shift", "origin"))
    of_blocks, shifts = np.arange(detector.features) % each < detector.blocks, shifts % 32
    spreads = 256 * 64 / np.maximum(detector.gains, 1)
    directions = np.array(detector.directions, float).reshape(-1, detector.features) / 128
    centre = np.array(detector.centres[0]) / 8
    for direction in directions[::-1]:
        centre = centre + direction * (direction @ centre) / max(1 - direction @ direction, 0.01)
    places = [
        np.where(of_blocks, origins + levels * 2.0**shifts, levels + 256 * shifts)
        for levels in (np.array(detector.middles), detector.middles + centre * spreads)
    ]
    rest = [detector.threshold, detector.threshold / detector.gain, detector.gain, detector.index.gain]
    return np.concatenate([*places, spreads * 2.0 ** (shifts * of_blocks), (directions**2).sum(axis=0), rest])
