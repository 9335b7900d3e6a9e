"""Copying runs of bytes in Thumb-2, which can load and store words at any address."""

from collections.abc import Iterator

from hushcount.compiler.kernels.assembly import REGISTERS, Isa, Writer
from hushcount.compiler.ops.copies import Copying, Pad, Splice
from hushcount.compiler.ops.rearrange import Concatenate, StridedView
from hushcount.compiler.ops.step import Bounds, Step
from hushcount.compiler.stage import Routine, Stage

_HELD = REGISTERS[3:11]
_ROUND = 96  # bytes


def offers(isa: Isa, step: Step, known: list[Bounds]) -> Iterator[Stage]:
    if isa > Isa.M0 and isinstance(step, Splice | Pad | Concatenate | StridedView):
        plain = step.portable_stage()
        if isinstance(plain, Copying) and (sizes := {copy.run[0] for copy in plain.copies if copy.run}):
            yield Copying(step.outputs, plain.copies, plain.fill, plain.kept_at, {n: _move(isa, n) for n in sizes})


def _move(isa: Isa, size: int) -> Routine:
    """As hc_mlp1_move, for one size."""
    a = Writer(isa, "move")
    a.name(source=0, copy=1, left=2)
    for count in a.rounds(size, _ROUND, "left"):
        parts = [("", offset) for offset in range(0, count - 3, 4)] + [("b", n) for n in range(count // 4 * 4, count)]
        for first in range(0, len(parts), len(_HELD)):
            held = list(zip(_HELD, parts[first:], strict=False))
            a(*(f"ldr{width} {register}, [source, #{offset}]" for register, (width, offset) in held))
            a(*(f"str{width} {register}, [copy, #{offset}]" for register, (width, offset) in held))
        a(f"adds source, #{count}; adds copy, #{count}" * (count == _ROUND < size))
    a("RETURN FRAME")
    return a.finished()
