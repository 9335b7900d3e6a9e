"""No two buffers that are in use at once overlap, and a chain wastes nothing."""

from itertools import combinations

import numpy as np

from hushcount.compiler.stage import Need, plan


def test_every_result_survives_until_its_last_reader():
    random = np.random.default_rng(0)
    for _ in range(300):
        needs = []
        for index in range(random.integers(1, 12)):
            sources = random.integers(0, index + 1, random.integers(1, 3)).tolist()
            needs.append(Need(sources, sources[: random.integers(2)], random.integers(1, 20), random.integers(0, 9)))
        arena = plan(needs)
        memory = np.zeros(arena.words, int)
        results = [slice(start, start + need.result) for start, need in zip(arena.results, needs, strict=False)]
        for index, need in enumerate(needs):
            written = [slice(arena.scratch[index], arena.scratch[index] + need.scratch), *results[index : index + 1]]
            assert all(span.stop <= arena.words for span in written)
            assert all(a.stop <= b.start or b.stop <= a.start or a.start == a.stop for a, b in combinations(written, 2))
            before = memory.copy()
            memory[written[0]] = -1
            memory[written[-1]] = index + 1
            for source in filter(None, need.sources):
                in_place = source in need.reusable and results[source - 1].start == written[-1].start
                assert ((before if in_place else memory)[results[source - 1]] == source).all()


def test_a_chain_takes_only_what_its_largest_stage_needs():
    random = np.random.default_rng(0)
    for _ in range(100):
        sizes, scratch = random.integers(1, 100, (2, 9)).tolist()
        arena = plan([Need([index], [], sizes[index], scratch[index]) for index in range(9)])
        held = [0, *sizes[:-1], 0]
        assert arena.words == max(held[index] + held[index + 1] + scratch[index] for index in range(9))


def test_a_stage_in_place_takes_no_more():
    assert plan([Need([0], [], 50, 0), Need([1], [1], 50, 0), Need([2], [], 1, 0)]).words == 50
