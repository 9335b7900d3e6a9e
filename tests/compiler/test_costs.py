"""Each kernel's estimate of its cycles, by which the compiler chooses it, against the emulator's count."""

import numpy as np
import pytest

from hushcount import boards
from hushcount.compiler.kernels import dense as kernels
from hushcount.compiler.kernels.dense import Compact, Finish
from hushcount.compiler.ops.dense import PlainFinish, PlainLayer
from hushcount.compiler.stage import Pipeline
from support.models import random_inputs, random_mlp

FORMS = {
    "compact": ("lpc11u24", lambda a, b: [Compact([a, b])]),
    "plain": ("lpc11u24", lambda a, b: [PlainLayer(a[0]), PlainLayer(b[0])]),
    "plain finish": (
        "lpc11u24",
        lambda a, b: [kernels.DenseM0(*a), PlainFinish(a[0]), kernels.DenseM0(*b), PlainFinish(b[0])],
    ),
    "dense m0": ("lpc11u24", lambda a, b: [kernels.DenseM0(*a), Finish(a[0]), kernels.DenseM0(*b), Finish(b[0])]),
    "sparse m0": ("lpc11u24", lambda a, b: [kernels.DenseM0(*a), kernels.SparseM0(a[0], b[0]), Finish(b[0])]),
    "dense m3": ("lpc1768", lambda a, b: [kernels.DenseM3(*a), Finish(a[0]), kernels.DenseM3(*b), Finish(b[0])]),
    "sparse m3": ("lpc1768", lambda a, b: [kernels.DenseM3(*a), kernels.SparseM3(a[0], b[0]), Finish(b[0])]),
}


@pytest.mark.parametrize("widths", [[8, 12, 4], [7, 64, 48]], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_an_estimate_is_within_a_fifth_of_the_count(suite, monkeypatch, form, widths):
    board, stages = FORMS[form]
    models = suite([(random_mlp(widths), random_inputs(widths[0], 8))])
    pipeline = Pipeline(tuple(stages(*models.networks["m0"].simplified())))
    monkeypatch.setattr("hushcount.compiler.folder.choose", lambda *_: [pipeline])
    _, results = models.check_on_board(boards.board(board))
    assert pipeline.cycles == pytest.approx(np.mean([result.cycles for result in results]), rel=0.2)
