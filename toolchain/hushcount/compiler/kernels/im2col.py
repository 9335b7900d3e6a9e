"""The im2col that the generated convolutions share, done by hc_mlp_band.h.

A few lines of the image are copied, with their padding, into a buffer called the band. It is laid out so that each
window is one run of values.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np

from hushcount.base.csource import Value, constant
from hushcount.boards import NO_WAITS, FlashTiming
from hushcount.compiler.fixedpoint import Integers, round_up, word_count, words
from hushcount.compiler.kernels.assembly import LR, REGISTERS, Isa, Writer, register_list
from hushcount.compiler.kernels.finishing import RescaleEstimate
from hushcount.compiler.ops.convolution import Convolution, SlidingWindow
from hushcount.compiler.ops.step import Bounds, ConvOrDense, WeightedStep
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, KernelCode, Routine, Stage

_BAND_BYTES = 2560  # It is larger only if one window is, or if this is under an eighth of the image.
_LEAN_BYTES = 512
_MAX_SPAN = 1 << 14  # inputs; an hc_mlp_span counts in 16 bits
_DESCRIPTION_BYTES, _SPAN_BYTES = 48, 16
_PUT_TOGETHER = 16  # loads, for which pixels of few channels share a round of the loop
Offer = TypeVar("Offer", bound="Im2colStage")


class BandLayout(Enum):
    """Of the values in the band."""

    BYTES = auto()
    WIDENED = auto()  # to int16
    PLANES = auto()  # of int16, one for each channel


class BandSpan(NamedTuple):
    """An hc_mlp_span: a run of inputs, the padding at its ends, and the outputs that it gives."""

    source: int
    result: int
    before: int
    inside: int
    after: int
    outputs: int


@dataclass(frozen=True)
class Axis:
    """One direction of a window."""

    size: int
    kernel: int
    stride: int
    gap: int  # between the inputs that one span reads
    before: int
    out: int
    source_bytes: int  # from one pixel to the next
    result_bytes: int

    @property
    def phases(self) -> int:
        """Outputs this far apart read inputs a multiple of `gap` apart."""
        return self.gap // math.gcd(self.gap, self.stride)

    @property
    def step(self) -> int:
        """The stride, in the band."""
        return self.stride * self.phases // self.gap

    @property
    def inside_share(self) -> float:
        taps = self.gap * np.arange(self.kernel) - self.before
        first, end = ((-((taps - edge) // self.stride)).clip(0, self.out) for edge in (0, self.size))
        return float((end - first).mean() / self.out)

    def inputs(self, outputs: int) -> int:
        return (outputs - 1) * self.step + self.kernel

    def spans(self, most_inputs: int, group: int = 1) -> list[BandSpan]:
        """Each is whole groups of outputs, but for the last of a phase, which takes what is left as well."""
        most_groups = max(1, (min(most_inputs, _MAX_SPAN) - self.kernel + self.step) // (self.step * group))
        spans = []
        for phase in range(min(self.phases, self.out)):
            outputs = range(phase, self.out, self.phases)
            groups = max(1, len(outputs) // group)
            pieces = -(-groups // most_groups)
            starts = [groups * piece // pieces * group for piece in range(pieces)]
            for start, end in zip(starts, [*starts[1:], len(outputs)], strict=True):
                places = outputs[start] * self.stride - self.before + self.gap * np.arange(self.inputs(end - start))
                before, after = int((places < 0).sum()), int((places >= self.size).sum())
                inside = len(places) - before - after
                source = int(places[before]) * self.source_bytes if inside else 0
                spans.append(BandSpan(source, outputs[start] * self.result_bytes, before, inside, after, end - start))
        return spans


class Band:
    """One way to feed a window to a kernel that makes `group` outputs along a row at a time."""

    def __init__(
        self,
        window: SlidingWindow,
        inputs: int,
        outputs: int,
        turned: bool,
        group: int,
        layout: BandLayout = BandLayout.BYTES,
        taken: int = 0,
        lean: bool = False,
    ) -> None:
        """`inputs` and `outputs` are channels, of which it may hold only `taken`. `turned` transposes the image.

        A `lean` band is smaller and slower, for a tight budget of RAM.
        """
        if window.taps == 1 and window.out == window.size and not window.padded:
            window = SlidingWindow.pointwise(window.pixels)
        self.channels, self.turned, self.group, self.layout = taken or inputs, turned, group, layout
        self.widened, planes = layout is not BandLayout.BYTES, self.channels if layout is BandLayout.PLANES else 1
        pairs = zip(window.kernel, window.stride, window.dilation, strict=True)
        gaps = [gap if taps > 1 else stride for taps, stride, gap in pairs]
        shape = window.size, window.kernel, window.stride, gaps, window.before, window.out
        pitches = (window.size[1] * inputs, inputs), (window.out[1] * outputs, outputs)
        axes = [Axis(*fields) for fields in zip(*shape, *pitches, strict=True)]
        self.down, self.along = reversed(axes) if turned else axes
        self.pixel_bytes = self.channels * (1 + self.widened) // planes
        self.column_bytes = self.down.kernel * self.pixel_bytes
        # From one output of a row to the next
        self.source_step = self.along.step * self.column_bytes
        self.result_step = self.along.phases * self.along.result_bytes
        # A plain sequence is already laid out as the band would be.
        self.needed = self.widened or turned or window.padded or window.size[0] > 1 or self.along.gap > 1

        room = _LEAN_BYTES if lean else max(_BAND_BYTES, math.prod(window.size) * inputs // 8)
        room //= self.pixel_bytes * planes
        self.rows = self.down.spans(room // 2)
        drift = self.down.inputs(max(span.outputs for span in self.rows)) - self.down.kernel
        self.strips = self.along.spans((room - drift) // self.down.kernel if self.needed else _MAX_SPAN, group)
        columns = self.along.inputs(max(span.outputs for span in self.strips))
        # SMLAD reads values in pairs, and so may read one more.
        self.plane_bytes = round_up(columns * self.column_bytes + drift * self.pixel_bytes + 2, 4)
        self.words = planes * self.plane_bytes // 4 * self.needed
        self.whole_words = self.channels % 4 == 0 and layout is not BandLayout.PLANES  # can be copied
        self.calls = self.down.out * len(self.strips)
        self.groups = self.down.out * sum(-(-span.outputs // group) for span in self.strips)

    @property
    def inside_share(self) -> float:
        """The share of the taps that are not padding."""
        return self.down.inside_share * self.along.inside_share

    def ordered(self, weights: Integers) -> Integers:
        """A layer's weights, as a row for each output in the order of the band."""
        height, width = (self.along.kernel, self.down.kernel)[:: 1 if self.turned else -1]
        weights = weights.reshape(len(weights), height, width, -1)
        flat = (weights if self.turned else weights.swapaxes(1, 2)).reshape(len(weights), -1)
        if self.widened and self.whole_words:  # SXTB16 takes every other byte.
            return flat.reshape(-1, 4)[:, [0, 2, 1, 3]].reshape(flat.shape)
        return flat

    def cycles(self, isa: Isa, flash: FlashTiming = NO_WAITS) -> float:
        """Of filling the band and calling the kernel."""
        lines = sum(self.down.inputs(span.outputs) for span in self.rows) * self.needed
        inside = sum(span.inside for span in self.rows) * sum(span.inside for span in self.strips) * self.needed
        padding = lines * sum(self.along.inputs(span.outputs) for span in self.strips) - inside
        value = (1.3 if self.widened else 0.65) if self.whole_words else 4 if isa is Isa.M0 else 2.15
        pixel = value * self.channels + 7 / self._together(isa)
        filled = 5 + self.channels * (0.5 if self.whole_words else 1 + (isa is Isa.M0))
        calls = self.calls * (75 + 5 * flash.wait_states) + lines * len(self.strips) * (70 + 7 * flash.wait_states)
        return calls + inside * pixel + padding * filled

    def _together(self, isa: Isa) -> int:
        """The pixels in a round of `put`."""
        loads = self.channels // (4 if self.whole_words else 1)
        longest = max(span.inside for span in self.strips)
        reach = 1 + 2048 // max(self.along.gap * self.along.source_bytes, self.column_bytes)
        return 1 if isa is Isa.M0 else max(1, min(_PUT_TOGETHER // loads, longest // 4, reach))

    def put(self, isa: Isa, pad_value: int) -> Routine:
        """An hc_mlp_put."""
        a = Writer(isa, "put")
        a.name(source=0, band=1, span=2, pixels=2, temp=3, value=4, spare=4, inside=5, after=6, widened=LR)
        padded = any(span.before or span.after for span in self.rows + self.strips)
        copied = a.label("copied")
        if padded:
            within = a.label("within")
            a("ldrh inside, [span, #10]; ldrh after, [span, #12]; ldrh pixels, [span, #8]; str after, $after")
            a(f"cmp source, #0; bne {within}; adds pixels, inside; movs inside, #0; {within}:")
            self._fill(a, pad_value)
            some = a.label("some")
            a(f"movs pixels, inside; bne {some}; b {copied}; {some}:")
        else:
            a("ldrh pixels, [span, #10]")
        size, together = 4 if self.whole_words else 1, self._together(isa)
        if isa is Isa.M0 and size == 4:  # It cannot load a word that is not aligned, as the caller's may be.
            unaligned, size = a.label("unaligned"), 1
            a(f"lsls temp, source, #30; bne {unaligned}")
            self._copy(a, 4, 1, "ne")
            a(f"b {copied}; {unaligned}:")
        if together > 1:
            few = a.label("few")
            a(f"subs pixels, #{together}; blt {few}")
            self._copy(a, size, together, "ge")
            a(f"{few}:; adds pixels, #{together}; beq {copied}")
        self._copy(a, size, 1, "ne")
        a(f"{copied}:")
        if padded:
            a("ldr pixels, $after")
            self._fill(a, pad_value)
        a("RETURN FRAME")
        return a.finished()

    def _value_step(self) -> int:
        """Bytes of the band from one channel to the next."""
        return self.plane_bytes if self.layout is BandLayout.PLANES else 1 + self.widened

    def _fill(self, a: Writer, pad_value: int) -> None:
        """That many `pixels` of padding, or none."""
        done, step = a.label("filled"), self._value_step()
        each = 4 // step if self.whole_words else 1  # values in a store
        store = "str" if self.whole_words else "strh" if self.widened else "strb"
        a(f"cmp pixels, #0; beq {done}")
        a.constant("value", (pad_value & 0xFFFF) * 0x10001 if self.widened else (pad_value & 0xFF) * 0x01010101)
        top = a.here("padding")
        for count in a.rounds(self.channels // each, 8 if a.isa is Isa.M0 else 16, "temp"):
            for n in range(count):
                a(f"{store} value, {a.at('band', n * each * step)}")
            a.advance("band", count * each * step)
        a.add("band", self.column_bytes - self.channels * step, "temp")
        a(f"subs pixels, #1; bne {top}; {done}:")

    def _copy(self, a: Writer, size: int, together: int, condition: str) -> None:
        """A loop over `pixels`, with loads of that size."""
        top, step, pitch = a.here("pixel"), self._value_step(), self.along.gap * self.along.source_bytes
        loads = self.channels // size
        if a.isa > Isa.M0 and loads <= _PUT_TOGETHER:
            self._copy_values(a, size, loads, together)
            a.advance("source", together * pitch)
            a.advance("band", together * self.column_bytes)
        else:
            for count in a.rounds(loads, 16 if a.isa > Isa.M0 else 8 if size == 4 else 4, "temp"):
                if a.isa is Isa.M0 and size == 4:
                    for first in range(0, count, 4):
                        values = register_list(REGISTERS[4:8][: count - first])
                        a(f"ldm source!, {values}; stm band!, {values}")
                    continue
                if a.isa is Isa.M0:
                    a(*(f"ldrb value, [source, #{n}]; strb value, [band, #{n}]" for n in range(count)))
                else:
                    self._copy_values(a, size, count, 1)
                a.advance("source", count * size)
                a.advance("band", count * size * step)
            a.add("source", pitch - self.channels, "spare")
            a.add("band", self.column_bytes - self.channels * step, "spare")
        a(f"subs pixels, #{together}")
        a.loop_back(condition, top)

    def _copy_values(self, a: Writer, size: int, count: int, pixels: int) -> None:
        places, pitch = (
            list(product(range(pixels), range(0, count * size, size))),
            self.along.gap * self.along.source_bytes,
        )
        for first in range(0, len(places), 8):
            batch = list(zip(places[first:], REGISTERS[4:12], strict=False))
            for (pixel, channel), value in batch:
                a(f"{'ldr' if size == 4 else 'ldrsb'} {value}, {a.at('source', pixel * pitch + channel)}")
            for (pixel, channel), value in batch:
                place = pixel * self.column_bytes + channel * self._value_step()
                if self.widened and size == 4:
                    for n in 0, 1:
                        a(f"sxtb16 widened, {value}, ror #{8 * n}; str widened, {a.at('band', place + 4 * n)}")
                else:
                    a(f"{'str' if size == 4 else 'strh' if self.widened else 'strb'} {value}, {a.at('band', place)}")

    @contextmanager
    def each_group(self, a: Writer) -> Iterator[None]:
        """The outer loop of an hc_mlp_row. A last group that is not whole overlaps the one before.

        The body is given `window`, `table` and `results`, and may change every register.
        """
        a.name(window=0, given_results=1, given_table=2, pixels=3, table=1, results=2, spare=4)
        a("str given_table, $table; mov spare, given_results; mov table, given_table; mov results, spare")
        a(f"subs pixels, #{self.group}")
        top = a.here("group")
        a("str window, $window; str results, $results; str pixels, $pixels")
        yield
        a.name(window=0, table=1, results=2, pixels=3, distance=4)
        steps = ("window", self.source_step), ("results", self.result_step)
        a("ldr pixels, $pixels; ldr window, $window; ldr table, $table; ldr results, $results")
        for pointer, step in steps:
            a.add(pointer, self.group * step, "distance")
        a(f"subs pixels, #{self.group}")
        a.loop_back("ge", top)
        if any(span.outputs % self.group for span in self.strips):
            done = a.label("done")
            a(f"adds distance, pixels, #{self.group}; beq {done}")
            for pointer, step in steps:
                a.constant("distance", step)
                a(f"muls distance, pixels; adds {pointer}, distance")
            a("movs pixels, #0")
            a.loop_back("", top)
            a(f"{done}:")
        a("RETURN FRAME")


def bands(
    window: SlidingWindow,
    inputs: int,
    outputs: int,
    groups: Sequence[int],
    layout: BandLayout = BandLayout.BYTES,
    taken: int = 0,
    lean: bool = False,
) -> Iterator[Band]:
    """Each way, along the image or down it, whose spans can be counted in 16 bits and hold a whole group."""
    for turned, group in product((False, True), groups):
        band = Band(window, inputs, outputs, turned, group, layout, taken, lean)
        longest = max(span.before + span.inside + span.after for span in band.rows + band.strips)
        if longest < 1 << 16 and min(span.outputs for span in band.strips) >= group:
            yield band


def window_of(layer: ConvOrDense, known: Bounds) -> tuple[SlidingWindow, int]:
    """A layer's window, and the input to take for zero. A dense layer has one pixel and no padding, so any will do."""
    if isinstance(layer, Convolution):
        return layer.window, layer.pad_value
    return SlidingWindow.pointwise(1), known.floor if known.rectified else 0


def fastest_and_leanest(stages: Callable[[bool], Iterable[Offer]]) -> Iterator[Offer]:
    """Given those with or without a lean band, the fastest, and the fastest lean one if that halves a large band."""
    for usual in sorted(stages(False), key=lambda stage: stage.cycles)[:1]:
        yield usual
        if 4 * usual.band.words > 2 * _LEAN_BYTES:
            leaner = [stage for stage in stages(True) if 2 * stage.band.words < usual.band.words]
            yield from sorted(leaner, key=lambda stage: stage.cycles)[:1]


class Im2colStage(Stage):
    """A generated hc_mlp_row with its table, and the band that feeds it. Each is made only when asked for."""

    frame_bytes = 280
    kernel_words = 0  # of scratch

    def __init__(self, isa: Isa, band: Band, layer: WeightedStep, pad_value: int) -> None:
        self.isa, self.band, self.layer, self.pad_value = isa, band, layer, pad_value
        self.kernel = KernelCode("hc_mlp_band.c", 300) if band.needed else KernelCode("hc_mlp_band.h")
        self.result_words = word_count(layer.outputs)
        self.scratch_words = self.kernel_words + band.words

    @abstractmethod
    def row(self) -> Routine: ...

    @property
    @abstractmethod
    def table(self) -> Integers: ...

    @cached_property
    def estimate(self) -> RescaleEstimate:
        return RescaleEstimate.of(self.layer)

    @cached_property
    def routines(self) -> tuple[Routine, ...]:  # type: ignore[override]
        return (self.row(), self.band.put(self.isa, self.pad_value)) if self.band.needed else (self.row(),)

    @cached_property
    def flash_bytes(self) -> int:  # type: ignore[override]
        band = self.band
        if not band.needed:
            return self.table_bytes + C_CALL_BYTES * len(band.strips)
        return self.table_bytes + C_CALL_BYTES + _DESCRIPTION_BYTES + _SPAN_BYTES * len(band.rows + band.strips)

    @property
    def table_bytes(self) -> int:
        return 4 * len(self.table)

    def code(self, name: str, at: Buffers) -> Code:
        return Code(self._tables(name), self._calls(name, at, f"{name}_table"))

    def _tables(self, name: str) -> list[str]:
        band, row = self.band, self.routines[0].name
        tables = [
            f'#include "hc_mlp_band.h"\nhc_mlp_row {row};\n',
            constant("uint32_t", f"{name}_table", words(self.table)),
        ]
        if not band.needed:
            return tables
        put, down = self.routines[1].name, band.down
        tables.append(f"hc_mlp_put {put};\n")
        fields: dict[str, Value] = {"put": put, "row": row}
        for field, spans in ("down", band.rows), ("along", band.strips):
            tables.append(constant("hc_mlp_span", f"{name}_{field}", spans, comment=", ".join(BandSpan._fields)))
            fields[field] = (f"{name}_{field}", f"{name}_{field} + {len(spans)}")
        fields |= {"source_step": down.gap * down.source_bytes, "result_step": down.phases * down.result_bytes}
        fields |= {"band_step": band.pixel_bytes, "lines": down.kernel, "stride": down.step}
        return [*tables, constant("hc_mlp_band", name, fields | {"kernel_words": self.kernel_words})]

    def _calls(self, name: str, at: Buffers, table: str) -> list[str]:
        scratch, row = at.scratch if self.scratch_words else "0", self.routines[0].name
        if self.band.needed:
            return [f"hc_mlp2_band({at.source}, {at.result}, &{name}, {scratch}, {table});"]
        return [
            f"{row}({at.source} + {span.source}, {at.result} + {span.result}, {table}, {span.outputs}, {scratch});"
            for span in self.band.strips
        ]
