"""A network for a window that slides: it takes only the new positions, and keeps what its layers already know.

An output can be kept if the strides so far divide the hop, and it touches no padding in either window.
"""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from hushcount.base.errors import HushcountError
from hushcount.compiler.fixedpoint import Integers
from hushcount.compiler.network import Network, all_bounds
from hushcount.compiler.ops.node import State
from hushcount.compiler.positions import PositionPlan, Positions, hull, recut

STATE_BYTES = 4000  # Beyond the least that a hop needs, the state may grow to this by default.
_MAX_STEPS = 256
_WORTH_SPLITTING = 0.8  # of the positions, since a second run has its own call and tables


def hopping(network: Network, hop: int, state_bytes: int = STATE_BYTES) -> Network:
    """Its state has the window's parts after the model's own, which starts afresh for each window."""
    window = _HoppingWindow(network, hop)
    # Positions near the start of a layer see its padding, so they are computed again. What they read may be computed
    # again too, or else kept all the way along the window, which takes more memory.
    options = []
    for spare in [0, *(1 << bits for bits in range(6, 21))]:
        window.spare = spare
        plans = window.plans()
        size = sum(len(plan.held) * width for plan, width in zip(plans, window.widths, strict=True))
        options.append((window.work(plans), size, plans))
    limit = max(state_bytes, min(size for _, size, _ in options))
    _, _, plans = min((each for each in options if each[1] <= limit), key=lambda each: each[:2])

    state, (end,) = State(list(network.state)), network.inputs
    steps = window.rewritten(plans, state)
    shape = list(end.shape)
    shape[shape.index(window.slidings[0].length)] = hop
    parts = tuple(state.parts) or (bytes(4),)  # C has no empty arrays.
    inputs = (end._replace(shape=tuple(shape)),)
    return replace(
        network,
        steps=tuple(steps),
        inputs=inputs,
        state=parts,
        unkept=len(network.state),
        calls=window.slidings[0].length / hop,
    )


class _HoppingWindow(Positions):
    spare = 0  # the bytes of each tensor that may be kept for the sake of its first positions

    def __init__(self, network: Network, hop: int) -> None:
        if len(network.inputs) > 1:
            raise HushcountError(f"--hop needs a model with one input, and this has {len(network.inputs)}")
        if any(step.writes_state for step in network.steps):
            raise HushcountError("this model already streams, with variables of its own; compile it without --hop")
        shape, steps = network.inputs[0].shape, network.pruned()
        if len(steps) > _MAX_STEPS:
            raise HushcountError(f"--hop takes a model of up to {_MAX_STEPS} layers, and this has {len(steps):,}")
        if not (length := next((size for size in shape if size > 1), 0)):
            raise HushcountError("--hop needs an input with more than one position")
        super().__init__(steps, all_bounds(steps, network.given), network.input_size, length)

        # For each tensor: how far it slides for each position of the input, and which positions see no padding
        self._rates, self._clean = [Fraction(1)], [np.ones(length, bool)]
        for number in range(1, len(self.sizes)):
            self._follow(number)
        least = math.lcm(*(rate.denominator for rate in self._rates))
        if hop not in (fitting := range(least, length + 1, least)):
            listed = [*map(str, fitting[:3]), "...", str(fitting[-1])] if len(fitting) > 8 else map(str, fitting)
            remedy = f"the hops that fit are {', '.join(listed)}" if fitting else "no hop fits"
            cause = "this model's strides" if 0 < hop <= length else f"a window of {length}"
            raise HushcountError(f"a hop of {hop} does not fit {cause}; {remedy}")
        self._shifts = [int(rate * hop) for rate in self._rates]

    def _follow(self, number: int) -> None:
        length, rates = self.slidings[number].length, set()
        clean = np.ones(length, bool)
        for source, reach in self.reaches(number):
            moves = length > 1 and reach.stride
            scale = Fraction(reach.length, self.slidings[source].length * reach.stride) if moves else 0
            rates.add(self._rates[source] * scale)
            first = np.arange(length) * reach.stride - reach.before
            end = first + (reach.taps - 1) * reach.dilation + 1
            unclean_before = np.append(0, np.cumsum(~recut(self._clean[source], reach.length).all(axis=1)))
            clean &= (first >= 0) & (end <= reach.length)
            clean &= unclean_before.take(first, mode="clip") == unclean_before.take(end, mode="clip")
        self._rates.append(rates.pop() if len(rates) == 1 else Fraction(0))
        self._clean.append(clean & bool(self._rates[-1]))

    def plan(self, number: int, wanted: Integers) -> PositionPlan:
        shift, length = self._shifts[number], self.slidings[number].length
        if not number:  # What is not new can only be recalled.
            new = range(length - shift, length)
            recalled = range(wanted.min(initial=length), new.start)
            return PositionPlan((new,), range(recalled.start, length) if recalled else range(0), recalled, shift)
        if not len(wanted):
            return PositionPlan(())

        # A position can be recalled if it is clean now, and was where it lay before.
        runs, clean = _runs(wanted), np.flatnonzero(self._clean[number][: wanted[-1] + 1])
        top = clean.max(initial=0) + 1
        keepable = wanted[(wanted >= clean.min(initial=length)) & (wanted + shift < top)]
        if len(keepable) and (runs[-1].start - keepable[0]) * self.widths[number] > self.spare:
            keepable = keepable[keepable >= runs[-1].start]
        if not len(keepable):
            return PositionPlan(runs)

        # The state has every position that later calls will want, too.
        late = hull(wanted[wanted >= keepable[0]], shift)
        held = range(late.start, max(late.stop, top), late.step)
        recalled = range(held.start, top - shift, held.step)
        computed = [held[len(recalled) :]]
        if len(early := wanted[wanted < held.start]):
            computed.insert(0, hull(early))
            joined = range(early[0], held.stop, held.step)
            if joined[: len(computed[0])] == computed[0] and joined[len(computed[0]) :] == held:
                held = joined  # so that a reader of them all needs no copy
        saves = sum(map(len, computed)) < sum(map(len, runs))
        return PositionPlan(tuple(computed), held, recalled, shift) if saves else PositionPlan(runs)


def _runs(wanted: Integers) -> tuple[range, ...]:
    """One that covers them, or one for each side of their widest gap."""
    if len(wanted) > 1:
        sides = tuple(map(hull, np.split(wanted, [np.diff(wanted).argmax() + 1])))
        if sum(map(len, sides)) <= _WORTH_SPLITTING * len(hull(wanted)):
            return sides
    return (hull(wanted),)
