"""TRANSPOSE_CONV, as an ordinary convolution that gives a block of output pixels for each input pixel."""

from dataclasses import replace

import numpy as np

from hushcount.base.tflite.flatbuffer import ModelError, damaged
from hushcount.base.tflite.graph import MAX_VALUES
from hushcount.compiler.fixedpoint import padded, wrap
from hushcount.compiler.ops.convolution import Convolution, SlidingWindow
from hushcount.compiler.ops.copies import strides
from hushcount.compiler.ops.node import MAX_WEIGHTS, PREVIOUS, Node
from hushcount.compiler.ops.rearrange import StridedView
from hushcount.compiler.ops.step import Step, read_integers, read_weights

_OPTIONS = "TransposeConvOptions"
_SAME = 0


def read(node: Node) -> list[Step]:
    """Input i adds to output `i × stride + tap - crop`. So the outputs of one block read the same few inputs."""
    _, stored, source, bias, *_ = *node.inputs, None, None, None, None
    node = replace(node, inputs=[source, stored, bias])
    weights = read_weights(node, dimensions=4)
    filters, *kernel, inputs = weights.shape
    stride, shapes = [node.option(_OPTIONS, f"Stride{axis}") for axis in "HW"], (node.source.shape, node.result.shape)
    if min(stride) < 1 or [shape[3:] for shape in shapes] != [(inputs,), (filters,)]:
        raise damaged(f"weights of shape {weights.shape} with strides {stride} turn {shapes[0]} into {shapes[1]}")
    if (batch := max(shape[0] for shape in shapes)) > 1:
        raise ModelError(f"TRANSPOSE_CONV works on a batch of {batch}, as in TimeDistributed; only 1 is supported")

    axes, starts = [], []
    for size, out, taps, step in zip(shapes[0][1:3], shapes[1][1:3], kernel, stride, strict=True):
        reduced = -(-(out if node.option(_OPTIONS, "Padding") == _SAME else out - taps + 1) // step)
        skipped, start = divmod(max((reduced - 1) * step + taps - out, 0) // 2, step)
        reach = -(-taps // step)
        axes.append((size, reach, 1, 1, reach - 1 - skipped, -(-(start + out) // step)))
        starts.append(start)
    window, (down, across) = SlidingWindow(*zip(*axes, strict=True)), stride
    channels = down * across * filters
    if channels * window.taps * inputs > MAX_WEIGHTS or channels * window.pixels > 4 * MAX_VALUES:
        raise ModelError(f"TRANSPOSE_CONV has the strides {stride}, which are too large for its size")

    by_phase = padded(weights, 1, down, across, 1).reshape(filters, -1, down, window.kernel[1], across, inputs)
    blocks = by_phase[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5).reshape(channels, *window.kernel, inputs)
    # Each block's bias takes in the input's zero point, for its own share of the weights.
    biases, multiplier, shift, centre, low, high = read_integers(node, weights, _OPTIONS)
    zero_point = node.source.quantization[1]
    biases = np.resize(biases + zero_point * weights.sum(axis=(1, 2, 3)), channels) - zero_point * blocks.sum((1, 2, 3))
    factors = wrap(biases), np.resize(multiplier, channels), np.resize(shift, channels)
    layer = Convolution(
        node.sources, (1, *window.out, channels), blocks, *factors, centre, low, high, window, zero_point
    )

    (rows, columns), line = window.out, across * filters
    image, steps = (1, rows * down, columns * across, filters), (columns * channels, line, channels, 1)
    spread = StridedView((PREVIOUS,), (rows, down, columns, line), layer.shape, 0, steps)
    corner = (starts[0] * image[2] + starts[1]) * filters
    cropped = StridedView((PREVIOUS,), node.result.shape, image, corner, tuple(strides(image)))
    return [layer, *(view for view in (spread, cropped) if not view.moves_nothing)]
