"""The im2col that the generated convolutions share, done by hc_mlp_band.h.

A few lines of the image are copied, with their padding, into a buffer called the band. It is laid out so that each
window is one run of values.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from hushcount.base.csource import Value, constant
from hushcount.compiler.fixedpoint import Integers, round_up, word_count, words
from hushcount.compiler.kernels.assembly import LR, REGISTERS, Isa, Writer, register_list
from hushcount.compiler.kernels.finishing import RescaleEstimate
from hushcount.compiler.ops.convolution import Convolution, SlidingWindow
from hushcount.compiler.ops.step import Bounds, ConvOrDense, WeightedStep
from hushcount.compiler.stage import C_CALL_BYTES, Buffers, Code, KernelCode, Routine, Stage

_BAND_BYTES = 2560  # It is larger only if one window is, or if this is under an eighth of the image.
_MAX_SPAN = 1 << 14  # inputs; an hc_mlp_span counts in 16 bits
_DESCRIPTION_BYTES, _SPAN_BYTES = 68, 16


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
        self, window: SlidingWindow, inputs: int, outputs: int, turned: bool, group: int, widened: bool
    ) -> None:
        """`inputs` and `outputs` are channels. `turned` transposes the image, and `widened` makes it int16."""
        if window.taps == 1 and window.out == window.size and not window.padded:
            window = SlidingWindow.pointwise(window.pixels)
        self.channels, self.turned, self.group, self.widened = inputs, turned, group, widened
        pairs = zip(window.kernel, window.stride, window.dilation, strict=True)
        gaps = [gap if taps > 1 else stride for taps, stride, gap in pairs]
        shape = window.size, window.kernel, window.stride, gaps, window.before, window.out
        pitches = (window.size[1] * inputs, inputs), (window.out[1] * outputs, outputs)
        axes = [Axis(*fields) for fields in zip(*shape, *pitches, strict=True)]
        self.down, self.along = reversed(axes) if turned else axes
        self.pixel_bytes = inputs * (1 + widened)
        self.column_bytes = self.down.kernel * self.pixel_bytes
        # From one output of a row to the next
        self.source_step = self.along.step * self.column_bytes
        self.result_step = self.along.phases * self.along.result_bytes
        # A plain sequence is already laid out as the band would be.
        self.needed = widened or turned or window.padded or window.size[0] > 1 or self.along.gap > 1

        room = max(_BAND_BYTES, math.prod(window.size) * inputs // 8) // self.pixel_bytes
        self.rows = self.down.spans(room // 2)
        drift = self.down.inputs(max(span.outputs for span in self.rows)) - self.down.kernel
        self.strips = self.along.spans((room - drift) // self.down.kernel if self.needed else _MAX_SPAN, group)
        columns = self.along.inputs(max(span.outputs for span in self.strips))
        # SMLAD reads values in pairs, and so may read one more.
        self.words = word_count(columns * self.column_bytes + drift * self.pixel_bytes + 2) * self.needed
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
        if self.widened and self.channels % 4 == 0:  # SXTB16 takes every other byte.
            return flat.reshape(-1, 4)[:, [0, 2, 1, 3]].reshape(flat.shape)
        return flat

    def cycles(self, isa: Isa) -> float:
        """Of filling the band and calling the kernel."""
        lines = sum(self.down.inputs(span.outputs) for span in self.rows)
        columns = sum(self.along.inputs(span.outputs) for span in self.strips)
        value = (4 if isa is Isa.M0 else 2.3) if self.channels % 4 else 1.3 if self.widened else 0.65
        return 90 * self.calls + self.needed * lines * (170 * len(self.strips) + columns * (8 + value * self.channels))

    def put(self, isa: Isa) -> Routine:
        """An hc_mlp_put, which copies a line of pixels into the band."""
        a = Writer(isa, "put")
        a.name(source=0, band=1, pixels=2, pitch=3, temp=3, value=4, spare=4, gap=12, widened=LR)
        a.add("pitch", -self.channels, "spare")
        a("mov gap, pitch")
        whole_words = self.channels % 4 == 0
        if isa is Isa.M0 and whole_words:  # It cannot load a word that is not aligned, as the caller's may be.
            unaligned = a.label("unaligned")
            a(f"lsls temp, source, #30; bne {unaligned}")
            self._put_pixels(a, 4)
            a(f"{unaligned}:")
            whole_words = False
        self._put_pixels(a, 4 if whole_words else 1)
        return a.finished()

    def _put_pixels(self, a: Writer, size: int) -> None:
        top = a.here("pixel")
        for count in a.rounds(self.channels // size, 8 if size == 4 or a.isa > Isa.M0 else 4, "temp"):
            if a.isa is Isa.M0 and size == 4:
                for first in range(0, count, 4):
                    values = register_list(REGISTERS[4:8][: count - first])
                    a(f"ldm source!, {values}; stm band!, {values}")
                continue
            if a.isa is Isa.M0:
                a(*(f"ldrb value, [source, #{n}]; strb value, [band, #{n}]" for n in range(count)))
            else:
                a.with_loads([self._put_value(n * size, size) for n in range(count)], REGISTERS[4:12])
            a.add("source", count * size)
            a.add("band", count * size * (1 + self.widened))
        a.add("band", self.column_bytes - self.pixel_bytes, "spare")
        a("add source, gap; subs pixels, #1")
        a.loop_back("ne", top)
        a("RETURN FRAME")

    def _put_value(self, offset: int, size: int) -> str:
        value = f"<{'ldr' if size == 4 else 'ldrsb'} source {offset}>"
        if not self.widened:
            return f"{'str' if size == 4 else 'strb'} {value}, [band, #{offset}]"
        if size == 1:
            return f"strh {value}, [band, #{2 * offset}]"
        widen = f"sxtb16 widened, {value}, ror"
        return ";".join(f"{widen} #{8 * n}; str widened, [band, #{2 * offset + 4 * n}]" for n in (0, 1))

    @contextmanager
    def each_group(self, a: Writer) -> Iterator[None]:
        """The outer loop of an hc_mlp_row. A last group that is not whole overlaps the one before.

        The body is given `window`, `table` and `results`, and may change every register.
        """
        a.name(window=0, given_results=1, given_table=2, pixels=3, table=1, results=2, spare=4)
        a("str given_table, $table; mov spare, given_results; mov table, given_table; mov results, spare")
        top = a.here("group")
        a("str window, $window; str results, $results; str pixels, $pixels")
        yield
        whole, part = a.label("whole"), a.label("part")
        a.name(made=4, distance=5)
        a("ldr pixels, $pixels; ldr window, $window; ldr table, $table; ldr results, $results")
        a(f"movs made, #{self.group}; subs pixels, made; cmp pixels, made; bhs {whole}; cmp pixels, #0; bne {part}")
        a(f"RETURN FRAME; {part}:; movs made, pixels; movs pixels, #{self.group}; {whole}:")
        for pointer, step in ("window", self.source_step), ("results", self.result_step):
            a.constant("distance", step)
            a(f"muls distance, made; adds {pointer}, distance")
        a.loop_back("", top)


def bands(
    window: SlidingWindow, inputs: int, outputs: int, groups: Sequence[int], widened: bool = False
) -> Iterator[Band]:
    """Each way, along the image or down it, whose spans can be counted in 16 bits and hold a whole group."""
    for turned, group in product((False, True), groups):
        band = Band(window, inputs, outputs, turned, group, widened)
        longest = max(span.before + span.inside + span.after for span in band.rows + band.strips)
        if longest < 1 << 16 and min(span.outputs for span in band.strips) >= group:
            yield band


def window_of(layer: ConvOrDense, known: Bounds) -> tuple[SlidingWindow, int]:
    """A layer's window, and the input to take for zero. A dense layer has one pixel and no padding, so any will do."""
    if isinstance(layer, Convolution):
        return layer.window, layer.pad_value
    return SlidingWindow.pointwise(1), known.floor if known.rectified else 0


class Im2colStage(Stage):
    """A generated hc_mlp_row with its table, and the band that feeds it. Each is made only when asked for."""

    frame_bytes = 280
    kernel_words = 0  # of scratch

    def __init__(self, isa: Isa, band: Band, layer: WeightedStep, pad_value: int) -> None:
        self.isa, self.band, self.layer, self.pad_value = isa, band, layer, pad_value
        self.kernel = KernelCode("hc_mlp_band.c", 440) if band.needed else KernelCode("hc_mlp_band.h")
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
        return (self.row(), self.band.put(self.isa)) if self.band.needed else (self.row(),)

    @cached_property
    def flash_bytes(self) -> int:  # type: ignore[override]
        band = self.band
        own = 4 * len(self.table)
        if not band.needed:
            return own + C_CALL_BYTES * len(band.strips)
        spans = _SPAN_BYTES * len(band.rows + band.strips)
        return own + C_CALL_BYTES + _DESCRIPTION_BYTES + spans + round_up(band.channels, 4)

    def code(self, name: str, at: Buffers) -> Code:
        band, row = self.band, self.routines[0].name
        tables = [
            f'#include "hc_mlp_band.h"\nhc_mlp_row {row};\n',
            constant("uint32_t", f"{name}_table", words(self.table)),
        ]
        scratch = at.scratch if self.scratch_words else "0"
        if not band.needed:
            ends = [(f"{at.source} + {span.source}, {at.result} + {span.result}", span.outputs) for span in band.strips]
            return Code(tables, [f"{row}({pointers}, {name}_table, {count}, {scratch});" for pointers, count in ends])

        put = self.routines[1].name
        padding = words([(self.pad_value & 0xFF) * 0x01010101] * word_count(band.channels))
        tables += [f"hc_mlp_put {put};\n", constant("uint32_t", f"{name}_padding", padding)]
        fields: dict[str, Value] = {"put": put, "row": row, "table": f"{name}_table", "padding": f"{name}_padding"}
        for field, axis, spans, band_step in [
            ("down", band.down, band.rows, band.pixel_bytes),
            ("along", band.along, band.strips, band.column_bytes),
        ]:
            own = f"{name}_{field}"
            tables.append(constant("hc_mlp_span", own, spans, comment=", ".join(BandSpan._fields)))
            steps = axis.gap * axis.source_bytes, axis.phases * axis.result_bytes, band_step
            fields[field] = (own, f"{own} + {len(spans)}", *steps)
        fields |= {"lines": band.down.kernel, "stride": band.down.step, "kernel_words": self.kernel_words}
        call = f"hc_mlp1_band({at.source}, {at.result}, &{name}, {scratch});"
        return Code([*tables, constant("hc_mlp_band", name, fields)], [call])
