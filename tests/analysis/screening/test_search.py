"""Exact search and the paper's method, against brute force."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from hushcount.study.screening import search
from hushcount.study.screening.finding import find_anomalies
from hushcount.study.synthetic import synthetic_curves
from support.workloads import table_of


def assert_same_clusters(found, similar):
    count, expected = connected_components(similar)
    isolated = np.bincount(expected)[expected] == 1
    assert np.array_equal(found == search.ISOLATED, isolated)
    assert len(set(zip(found[~isolated], expected[~isolated], strict=True))) == found.max() == count - isolated.sum()
    assert np.all(np.diff(np.bincount(found)[1:]) <= 0)


def test_clusters_of_indexes_are_those_of_brute_force():
    indexes = find_anomalies(synthetic_curves(2000, night_share=0.2, anomalous_share=0.03, samples=24)[0]).indexes
    indexes[-5:] = indexes[:5]
    bits = np.unpackbits(indexes, axis=1).astype(np.float32)
    distances = bits @ (1 - bits).T + (1 - bits) @ bits.T
    for radius in (0, 10, 13, 16, 20, 256):
        assert_same_clusters(search.index_clusters(indexes, radius), distances <= radius)


def test_the_papers_worked_example():
    above = np.ones((1, 3, 3))
    assert search.health_indexes(above, np.ones((1, 1, 3))).item() == 7
    students = np.array([[[1, 2, 3, 4, 5]], [[1, 2, 3, 6, 7]]], np.uint32)
    assert search.paper_clusters(students, threshold=3).tolist() == [1, 1]
    assert search.paper_clusters(students, threshold=4).tolist() == [search.ISOLATED] * 2


@pytest.mark.parametrize(("q", "p", "threshold"), [(8, 1, 6), (6, 3, 6), (70, 2, 47)])
def test_the_papers_method_follows_its_equations(q, p, threshold):
    values = np.random.default_rng(0).normal(size=(300, 6, 3)).round(3)
    method = search.Paper(q, p, threshold)
    signs = np.einsum("nkm,pqk->npqm", values, method.vectors(6, seed=5)) > 0
    indexes = signs @ [4, 2, 1]
    similarity = (indexes[:, None] == indexes).any(axis=2).sum(axis=2)
    found = find_anomalies(table_of(values), method="paper", paper=method, seed=5).table
    assert 0 < found["anomaly"].sum() < len(found)
    assert found["anomaly"].to_list() == ((similarity >= threshold).sum(axis=1) == 1).tolist()
    assert_same_clusters(found["cluster"].to_numpy(), similarity >= threshold)
