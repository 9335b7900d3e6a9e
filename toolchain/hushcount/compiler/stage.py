"""A stage runs some steps of a network with one kernel. A pipeline of stages runs them all, in one arena of memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from hushcount.compiler.fixedpoint import word_count

C_CALL_BYTES = 40  # an upper bound for the call of a C kernel with five arguments
_LARGE_FRAME_WORDS = 120  # Past this, Thumb needs more instructions to reach into the frame.
LARGE_FRAME_BYTES = 24


class KernelCode(NamedTuple):
    file: str  # in the runtime, or the name of a generated routine
    code_bytes: int = 0  # as linked for the M0; for C an upper bound, with libgcc's part
    frame_bytes: int = 160  # saved registers and its own locals


class Routine(NamedTuple):
    """A function in assembly, written for one shape of layer."""

    name: str
    text: str
    code_bytes: int  # an upper bound


class Code(NamedTuple):
    tables: list[str]
    calls: list[str]


def in_state(offset: int) -> str:
    """A C expression for a byte of what is kept between calls."""
    return f"((int8_t *)state + {offset})"


class Buffers(NamedTuple):
    """C expressions for pointers. Those into the arena are aligned to a word; the others may not be."""

    sources: tuple[str, ...]
    result: str
    scratch: str

    @property
    def source(self) -> str:
        return self.sources[0]


class Stage(ABC):
    """It takes and gives int8 values, or else int32 sums."""

    kernel = KernelCode("hc_mlp.h")  # for a stage that writes all its own C
    routines: tuple[Routine, ...] = ()  # Like the kernel, each is paid for once, however many stages use it.
    takes_sums = False
    gives_sums = False
    overwrites: Sequence[int] = ()  # the positions of the sources whose place the result may take
    step_count = 1  # the steps that it begins; 0 if it only finishes that of the stage before
    kept_at: int | None = None  # the byte of the state at which its result lies, if not in the arena
    scratch_words = 0
    frame_bytes = 0  # where it needs another stack frame than its kernel's
    result_words: int
    flash_bytes: int  # its tables and calls, but not the kernel
    cycles = 0.0  # an estimate of the mean at zero wait states, needed only where kernels compete
    counts_waits = False  # whether `cycles` also has those of the flash that it was made for

    @abstractmethod
    def code(self, name: str, at: Buffers) -> Code:
        """Tables whose names begin with `name`, and the calls that turn the sources into the result."""


@dataclass(eq=False)
class Portable(Stage):
    """A step in plain C, for any processor."""

    kernel: KernelCode = field()  # with no default
    outputs: int
    write: Callable[[str, Buffers], Code]
    flash_bytes: int
    cycles: float
    scratch_words: int = 0
    overwrites: Sequence[int] = ()

    def __post_init__(self) -> None:
        self.result_words = word_count(self.outputs)

    def code(self, name: str, at: Buffers) -> Code:
        return self.write(name, at)


@dataclass(frozen=True, eq=False)
class Pipeline:
    """One way to run a network, or a part of one. The last stage writes to the caller's buffer."""

    stages: tuple[Stage, ...] = ()
    # For each stage: 0 is the input, and n the result of the nth stage. Without them, each reads the one before.
    sources: tuple[tuple[int, ...], ...] = ()

    @cached_property
    def kernels(self) -> frozenset[KernelCode]:
        generated = (KernelCode(routine.name, routine.code_bytes) for routine in self.routines)
        return frozenset([*(stage.kernel for stage in self.stages), *generated])

    @cached_property
    def routines(self) -> list[Routine]:
        return sorted({routine for stage in self.stages for routine in stage.routines})

    @cached_property
    def cycles(self) -> float:
        return sum(stage.cycles for stage in self.stages)

    @cached_property
    def wiring(self) -> tuple[tuple[int, ...], ...]:
        return self.sources or tuple((number,) for number in range(len(self.stages)))

    @cached_property
    def arena(self) -> Arena:
        needs = [
            Need(sources, [sources[n] for n in stage.overwrites], stage.result_words, stage.scratch_words)
            for stage, sources in zip(self.stages, self.wiring, strict=True)
        ]
        return plan(needs)

    @cached_property
    def flash_bytes(self) -> int:
        large_frame = self._words > _LARGE_FRAME_WORDS
        return large_frame * LARGE_FRAME_BYTES + sum(stage.flash_bytes for stage in self.stages)

    @property
    def stack_bytes(self) -> int:
        frames = (stage.frame_bytes or stage.kernel.frame_bytes for stage in self.stages)
        return 4 * self._words + max(frames, default=0)

    @property
    def gives_sums(self) -> bool:
        return bool(self.stages) and self.stages[-1].gives_sums

    def then(self, stage: Stage) -> Pipeline:
        return Pipeline((*self.stages, stage))

    @cached_property
    def _words(self) -> int:
        if self.sources:
            return self.arena.words
        results = [0, *(stage.result_words for stage in self.stages[:-1]), 0]  # A chain's arena needs no planning.
        return max((sum(results[n : n + 2]) + stage.scratch_words for n, stage in enumerate(self.stages)), default=0)


class Need(NamedTuple):
    """What a stage needs of the arena. Sizes and offsets here are in words."""

    sources: Sequence[int]  # 0 is the caller's input, and n the result of the nth stage
    reusable: Sequence[int]  # the sources that the result may overwrite
    result: int
    scratch: int


class Arena(NamedTuple):
    words: int
    results: list[int]  # the offset for each stage but the last, whose result is the caller's
    scratch: list[int]
    in_use: list[int]  # the words that each stage holds while it runs


@dataclass(eq=False)
class _Buffer:
    words: int
    first: int  # the stages during which it is held
    last: int
    high: bool = False  # Results take turns at the two ends.


def plan(needs: Sequence[Need]) -> Arena:
    last_reader = {source: index for index, need in enumerate(needs) for source in need.sources}
    results: list[_Buffer] = []
    for index, need in enumerate(needs[:-1]):
        last = last_reader.get(index + 1, index)
        finished = [results[source - 1] for source in need.reusable if source and last_reader[source] == index]
        if finished:
            buffer = finished[0]
            buffer.words, buffer.last = max(buffer.words, need.result), last
        else:
            high = bool(need.sources[0]) and not results[need.sources[0] - 1].high
            buffer = _Buffer(need.result, index, last, high)
        results.append(buffer)
    scratch = [_Buffer(need.scratch, index, index) for index, need in enumerate(needs)]
    buffers = list(dict.fromkeys(results + scratch))
    in_use = [0] * len(needs)
    for buffer in buffers:
        for index in range(buffer.first, buffer.last + 1):
            in_use[index] += buffer.words

    # The two ends are perfect for a chain. With branches, it can be better to place the largest first.
    layouts = [
        _place(buffers, len(needs), top=max(in_use, default=0)),
        _place(sorted(buffers, key=lambda buffer: -buffer.words), len(needs), top=0),
    ]
    words, offsets = min(layouts, key=lambda layout: layout[0])
    return Arena(words, [offsets[each] for each in results], [offsets[each] for each in scratch], in_use)


def _place(buffers: list[_Buffer], stages: int, top: int) -> tuple[int, dict[_Buffer, int]]:
    """First fit: each goes in the lowest gap that holds it or, if it is `high`, in the highest under `top`."""
    taken: list[list[tuple[int, int]]] = [[] for _ in range(stages)]
    offsets = {}
    for buffer in buffers:
        held = taken[buffer.first : buffer.last + 1]
        fits, floor = [], 0  # the lowest and highest offset in each gap
        for start, end in [*sorted({span for spans in held for span in spans}), (top, 0)]:
            if start - floor >= buffer.words:
                fits += [floor, start - buffer.words]
            floor = max(floor, end)
        offset = offsets[buffer] = fits[-1 if buffer.high and top else 0] if fits else floor
        for spans in held:
            spans.append((offset, offset + buffer.words))
    return max((offset + buffer.words for buffer, offset in offsets.items()), default=0), offsets
