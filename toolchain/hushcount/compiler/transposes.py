"""Moving transposes towards the output, until they cancel or vanish into a layer.

PyTorch keeps channels first, so its converter puts a transpose on each side of a convolution. They take time, and hide
from later passes that a layer works along time.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hushcount.compiler.ops.copies import Pad, nest, strides
from hushcount.compiler.ops.dense import Dense
from hushcount.compiler.ops.elementwise import Lookup, Pairwise
from hushcount.compiler.ops.pool import Mean
from hushcount.compiler.ops.rearrange import Concatenate, StridedView
from hushcount.compiler.ops.step import Step

Matrix = tuple[int, int]  # positions and channels; the old tensor has the channels first


def without_transposes(steps: Sequence[Step]) -> list[Step]:
    """Some of the result may be dead code."""
    new: list[Step] = []
    numbers = [0]  # of the new tensor that has each old one's values,
    owed: list[Matrix | None] = [None]  # and the transpose that would give them in the old order

    def add(step: Step) -> int:
        new.append(step)
        return len(new)

    def settled(old: int) -> int:
        if not (matrix := owed[old]):
            return numbers[old]
        return add(StridedView((numbers[old],), matrix[::-1], matrix, 0, (1, matrix[1])))

    for step in steps:
        first, own = step.sources[0], _transposed(step)
        matrix = next((each for source in step.sources if (each := owed[source])), None)
        if own and matrix in (None, own[::-1]):
            number, left = numbers[first], None if matrix else own
        elif matrix and (moved := _moved(step, matrix, [owed[source] for source in step.sources])):
            number, left = add(replace(moved[0], sources=tuple(numbers[each] for each in step.sources))), moved[1]
        else:
            number, left = add(replace(step, sources=tuple(map(settled, step.sources)))), None
        numbers.append(number)
        owed.append(left)
    last = settled(len(steps))
    kept = sum(map(bool, map(_transposed, new))) < sum(map(bool, map(_transposed, steps)))
    return new if kept and 0 < last == len(new) else list(steps)


def _transposed(step: Step) -> Matrix | None:
    """The shape of its source, if it only exchanges the rows and columns of that."""
    if not isinstance(step, StridedView) or step.offset or step.outputs != math.prod(step.whole):
        return None
    axes = sorted(nest(step.shape, step.steps, strides(step.shape)), key=lambda axis: axis[2])
    if len(axes) == 2 and (axes[0][1], axes[1][1]) == (axes[1][0], 1):
        return axes[0][0], axes[1][0]
    return None


def _moved(step: Step, matrix: Matrix, owed: list[Matrix | None]) -> tuple[Step, Matrix | None] | None:
    """The step for sources that have their channels last, and the transpose that its result then needs."""
    positions, channels = matrix
    if isinstance(step, Lookup) and not step.parts:
        rows = (np.arange(step.outputs) % len(step.table)).reshape(channels, positions)
        kinds = np.unique(step.table, axis=0, return_inverse=True)[1].ravel()
        if (kinds[rows] == kinds[rows[:, :1]]).all():
            return replace(
                step, shape=matrix, table=step.table[rows[: 1 if len(step.table) == 1 else channels, 0]]
            ), matrix
    if isinstance(step, Dense):
        weights = step.weights.reshape(-1, channels, positions).swapaxes(1, 2).reshape(step.weights.shape)
        return replace(step, weights=weights), None
    if isinstance(step, Mean) and (step.rows, step.count, step.channels) == (channels, positions, 1):
        return replace(step, shape=(1, channels)), None
    if not _channels_first(step.shape, channels) and not isinstance(step, Concatenate):
        return None
    if isinstance(step, Pairwise) and step.outputs == positions * channels:
        gates = [math.prod(shape) == channels and _channels_first(shape, channels) for shape in step.shapes]
        if all(each == matrix or (gate and not each) for each, gate in zip(owed, gates, strict=True)):
            return replace(step, shape=matrix, shapes=tuple(matrix if each else (1, channels) for each in owed)), matrix
    if (
        isinstance(step, Pad)
        and _channels_first(step.inner, channels)
        and not any(step.before[: step.inner.index(channels) + 1])
    ):
        axis = step.inner.index(channels) + 1
        if step.shape[:axis] == step.inner[:axis]:
            shape, inner = ((*each[axis:], channels) for each in (step.shape, step.inner))
            padded = replace(step, shape=shape, inner=inner, before=(*step.before[axis:], 0))
            return padded, (step.outputs // channels, channels)
    if isinstance(step, Concatenate) and sum(step.widths) == step.outputs:
        widths = tuple(each[1] for each in owed if each and each[0] == positions)
        if len(widths) == len(owed):
            return replace(step, shape=(positions, sum(widths)), widths=widths), (positions, sum(widths))
    return None


def _channels_first(shape: Sequence[int], channels: int) -> bool:
    return next((length for length in shape if length > 1), 1) == channels
