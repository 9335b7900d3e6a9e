"""Building int8 `.tflite` graphs without TensorFlow.

Graph([1, 8, 8, 3]).conv(4, (3, 3)).pool("MAX", (2, 2)).tflite()    random weights, with scales that suit them
random_graph(seed)                                                  every kind of step, with branches
"""

import math

import numpy as np

from support.models import Chain, activated, filled, schema

ACTIVATIONS = ["NONE", "RELU", "RELU6"]


class Graph(Chain):
    """Each method reads `last`, which `at` moves. A layer's outputs spread over about `gain` times the int8 range."""

    def __init__(self, shape, seed=0, zero_point=None, gain=1.0, dtype="int8"):
        self.random, self.gain = np.random.default_rng(seed), gain
        super().__init__(shape, 0.04, self._zero_point() if zero_point is None else zero_point, dtype)

    @property
    def quantization(self):
        return self.scale, self.graph.tensors[self.last].quantization.zeroPoint[0]

    def at(self, tensor):
        self.last = tensor
        return self

    def sizes(self, values):
        return self.tensor(np.shape(values), 1, dtype="int32", values=values)

    def conv(self, filters, kernel, stride=(1, 1), dilation=(1, 1), padding="SAME", activation="RELU", **options):
        shape = (filters, *kernel, self.shape[-1] // options.pop("groups", 1))
        table, out = self._window(schema.Conv2DOptionsT(), kernel, stride, dilation, padding)
        return self._layer("CONV_2D", shape, 0, table, [*out, filters], activation, **options)

    def depthwise(self, multiplier, kernel, stride=(1, 1), dilation=(1, 1), padding="SAME", activation="RELU", **more):
        filters = self.shape[-1] * multiplier
        table = filled(schema.DepthwiseConv2DOptionsT(), depthMultiplier=multiplier)
        table, out = self._window(table, kernel, stride, dilation, padding)
        return self._layer("DEPTHWISE_CONV_2D", (1, *kernel, filters), 3, table, [*out, filters], activation, **more)

    def units(self, count, activation="RELU", **options):
        """A Dense layer, on the last dimension."""
        table, shape = filled(schema.FullyConnectedOptionsT(), keepNumDims=True), [*self.shape[:-1], count]
        return self._layer("FULLY_CONNECTED", (count, self.shape[-1]), 0, table, shape, activation, **options)

    def pool(self, kind, kernel, stride=None, padding="VALID", activation="NONE"):
        table = filled(activated(schema.Pool2DOptionsT(), activation), filterHeight=kernel[0], filterWidth=kernel[1])
        table, out = self._window(table, kernel, stride or kernel, (1, 1), padding)
        return self.apply(f"{kind}_POOL_2D", *self.quantization, shape=[*out, self.shape[-1]], options=table)

    def reduce(self, name, axes, keep=True):
        """MEAN or REDUCE_MAX."""
        shape = np.zeros(self.shape).sum(tuple(axes), keepdims=keep).shape
        quantization = (self.scale * self.random.uniform(0.3, 1.2), self._zero_point())
        quantization = quantization if name == "MEAN" else self.quantization
        options = filled(schema.ReducerOptionsT(), keepDims=keep)
        return self.apply(name, *quantization, operands=[self.last, self.sizes(axes)], shape=shape, options=options)

    def join(self, name, other, activation="NONE"):
        """ADD, SUB or MUL."""
        second = self.graph.tensors[other]
        scales = self.scale, second.quantization.scale[0]
        scale = (80 * math.prod(scales) if name == "MUL" else sum(scales)) * self.random.uniform(0.6, 1) / self.gain
        options = activated(getattr(schema, f"{name.title()}OptionsT")(), activation)
        shape = np.broadcast_shapes(self.shape, second.shape)
        zero_point = self._zero_point(activation)
        return self.apply(name, scale, zero_point, operands=[self.last, other], shape=shape, options=options)

    def constant(self, shape):
        return self.tensor(shape, 0.02, self._zero_point(), values=self.random.integers(-128, 128, shape))

    def concatenate(self, others, axis):
        quantization = self.quantization
        parts = [self.last, *(self.at(other).apply("QUANTIZE", *quantization).last for other in others)]
        shape = np.concatenate([np.zeros(self.graph.tensors[part].shape) for part in parts], axis).shape
        options = filled(schema.ConcatenationOptionsT(), axis=axis)
        return self.apply("CONCATENATION", *quantization, operands=parts, shape=shape, options=options)

    def pad(self, paddings, value=None):
        operands = [self.last, self.sizes(paddings)]
        operands += [] if value is None else [self.tensor([1], *self.quantization, values=[value])]
        shape = np.pad(np.zeros(self.shape), paddings).shape
        return self.apply("PAD" if value is None else "PADV2", *self.quantization, operands=operands, shape=shape)

    def slice(self, *slices):
        limits = [each.indices(length) for each, length in zip(slices, self.shape, strict=True)]
        open_ends = sum(1 << axis for axis, (_, end, _) in enumerate(limits) if end < 0)
        operands = [self.last, *map(self.sizes, np.transpose(limits))]
        options, shape = filled(schema.StridedSliceOptionsT(), endMask=open_ends), np.zeros(self.shape)[slices].shape
        return self.apply("STRIDED_SLICE", *self.quantization, operands=operands, shape=shape, options=options)

    def transpose(self, order):
        shape = [self.shape[axis] for axis in order]
        return self.apply("TRANSPOSE", *self.quantization, operands=[self.last, self.sizes(order)], shape=shape)

    def reshape(self, *shape):
        shape = np.zeros(self.shape).reshape(shape).shape
        return self.apply("RESHAPE", *self.quantization, operands=[self.last, self.sizes(shape)], shape=shape)

    def activate(self, name, alpha=0.2):
        fixed = {"TANH": (1 / 128, 0), "LOGISTIC": (1 / 256, -128), "RELU6": self.quantization}
        quantization = fixed.get(name, (self.scale * self.random.uniform(0.4, 1.1), self._zero_point()))
        options = filled(schema.LeakyReluOptionsT(), alpha=alpha) if name == "LEAKY_RELU" else None
        return self.apply(name, *quantization, options=options)

    def extreme(self, name, other):
        """MINIMUM or MAXIMUM."""
        shape = np.broadcast_shapes(self.shape, self.graph.tensors[other].shape)
        return self.apply(name, *self.quantization, operands=[self.last, other], shape=shape)

    def in_float(self, name, alpha=0.2):
        """ELU, NEG or LEAKY_RELU, as converters leave them."""
        scale, options = self.scale, filled(schema.LeakyReluOptionsT(), alpha=alpha) if name == "LEAKY_RELU" else None
        self.apply("DEQUANTIZE", 0, 0, dtype="float32").apply(name, 0, 0, options=options, dtype="float32")
        return self.apply("QUANTIZE", scale * self.random.choice([0.4, 0.73, 2]), self._zero_point())

    def prelu(self, shape):
        operands = [
            self.last,
            self.tensor(shape, 0.006, self._zero_point(), values=self.random.integers(-128, 128, shape)),
        ]
        return self.apply("PRELU", self.scale * self.random.uniform(0.4, 1.1), self._zero_point(), operands=operands)

    def split(self, name, axis, sizes):
        """SPLIT, SPLIT_V or UNPACK. It gives the results."""
        parts = np.split(np.zeros(self.shape), np.cumsum(sizes)[:-1], axis)
        shapes = [(part.squeeze(axis) if name == "UNPACK" else part).shape for part in parts]
        operands, options = {
            "SPLIT": ([self.sizes(axis), self.last], filled(schema.SplitOptionsT(), numSplits=len(sizes))),
            "SPLIT_V": (
                [self.last, self.sizes([-1, *sizes[1:]]), self.sizes(axis)],
                filled(schema.SplitVOptionsT(), numSplits=len(sizes)),
            ),
            "UNPACK": ([self.last], filled(schema.UnpackOptionsT(), num=len(sizes), axis=axis)),
        }[name]
        self.apply(name, *self.quantization, operands=operands, shape=shapes[0], options=options)
        self.graph.operators[-1].outputs += [self.tensor(shape, *self.quantization) for shape in shapes[1:]]
        return self.graph.operators[-1].outputs

    def stack(self, parts, axis):
        shape = np.stack([np.zeros(self.graph.tensors[part].shape) for part in parts], axis).shape
        options = filled(schema.PackOptionsT(), valuesCount=len(parts), axis=axis)
        return self.apply("PACK", *self.quantization, operands=parts, shape=shape, options=options)

    def transposed(self, filters, kernel, stride, padding="SAME", activation="RELU", spare=(0, 0)):
        """TRANSPOSE_CONV. A convolution gives the same size from `spare` more outputs, with VALID, or fewer."""
        table = filled(schema.TransposeConvOptionsT(), padding=getattr(schema.Padding, padding))
        filled(table, strideH=stride[0], strideW=stride[1])
        axes = zip(self.shape[1:3], kernel, stride, spare, strict=True)
        out = [n * step - more if padding == "SAME" else (n - 1) * step + taps + more for n, taps, step, more in axes]
        self._layer("TRANSPOSE_CONV", (filters, *kernel, self.shape[-1]), 0, table, [1, *out, filters], activation)
        source, weights, bias = self.graph.operators[-1].inputs
        self.graph.operators[-1].inputs = [self.sizes(self.shape), weights, source, bias]
        return self

    def lstm(self, units, cell_power=-11, clip=10.0, gains=(1, 1), spread=40, time_major=False, scale=0.0077):
        """`gains` are those of the input and of the recurrent weights."""
        random, zero_point, operands = self.random, int(self.random.integers(-9, 9)), [self.last]
        for width, unit, gain in (self.shape[-1], self.scale, gains[0]), (units, scale, gains[1]):
            for _ in range(4):
                weights = random.normal(0, spread, (units, width)).round().clip(-127 - (spread > 100), 127)
                own = gain * random.uniform(0.7, 1.4) / (50 * spread * math.sqrt(width) * unit)
                operands.append(self.tensor(weights.shape, own, values=weights))
        size = 30 * spread * math.sqrt(self.shape[-1])
        biases = [self.tensor([units], 1, dtype="int32", values=random.normal(0, size, units)) for _ in range(4)]
        state = [self.tensor([1, units], scale, zero_point), self.tensor([1, units], 2.0**cell_power, dtype="int16")]
        for each in state:
            self.graph.tensors[each].isVariable = True
        operands += [-1] * 3 + biases + [-1] * 2 + state + [-1] * 4
        options = filled(schema.UnidirectionalSequenceLSTMOptionsT(), cellClip=clip, timeMajor=time_major)
        name, shape = "UNIDIRECTIONAL_SEQUENCE_LSTM", [*self.shape[:-1], units]
        return self.apply(name, scale, zero_point, operands=operands, shape=shape, options=activated(options, "TANH"))

    def remember(self, length, start=None):
        """Put the last positions of earlier calls in front, as microWakeWord does. They may `start` as constants."""
        new, quantization, shape = self.last, self.quantization, [1, length, *self.shape[2:]]
        handle = self._handle(name := f"variable{new}")
        self.apply("READ_VARIABLE", *quantization, operands=[handle], shape=shape)
        joined = self.concatenate([new], 1).last
        self.slice(slice(None), slice(-length, None), *[slice(None)] * (len(shape) - 2))._assign(handle, self.last)
        if start is not None:
            main, self.graph = self.graph, self._setup()
            self._assign(self._handle(name), self.tensor(shape, *quantization, values=np.resize(start, shape)))
            self.graph = main
        return self.at(joined)

    def _handle(self, name):
        options = filled(schema.VarHandleOptionsT(), container="", sharedName=name)
        self.apply("VAR_HANDLE", 0, 0, shape=[1], options=options, operands=[0], dtype="resource")
        self.graph.operators[-1].inputs = []
        return self.last

    def _assign(self, handle, value):
        self.apply("ASSIGN_VARIABLE", 1, 0, operands=[handle, value], shape=[1]).graph.operators[-1].outputs = []

    def _setup(self):
        """The graph that CALL_ONCE runs."""
        if len(self.model.subgraphs) == 1:
            self.model.subgraphs.append(filled(schema.SubGraphT(), tensors=[], operators=[], inputs=[], outputs=[]))
            self.apply("CALL_ONCE", 1, 0, options=filled(schema.CallOnceOptionsT(), initSubgraphIndex=1))
            self.graph.operators.insert(0, filled(self.graph.operators.pop(), inputs=[], outputs=[]))
        return self.model.subgraphs[1]

    def _zero_point(self, activation="NONE"):
        usual = activation != "NONE" and self.random.random() < 0.8
        return -128 if usual else int(self.random.integers(-100, 100))

    def _window(self, table, kernel, stride, dilation, padding):
        filled(table, padding=getattr(schema.Padding, padding), strideH=stride[0], strideW=stride[1])
        filled(table, dilationHFactor=dilation[0], dilationWFactor=dilation[1])
        axes = zip(self.shape[1:3], kernel, stride, dilation, strict=True)
        out = [-(-(size - (taps - 1) * gap * (padding == "VALID")) // step) for size, taps, step, gap in axes]
        return table, [self.shape[0], *out]

    def _layer(self, name, shape, axis, table, result, activation, dead=0.0, per_channel=True):
        """The share `dead` of its channels is constant, and that of its inputs unused."""
        random, filters = self.random, shape[axis]
        weights = random.normal(0, 50, shape).round().clip(-127, 127)
        weights[..., random.random(shape[-1]) < dead] = 0
        spread = 50 * 60 * math.sqrt(weights.size / filters)
        bias = random.normal(0, spread / 3, filters).round()
        bias += np.where(random.random(filters) < dead, random.choice([-1, -1, 1], filters) << 24, 0)
        scale = random.uniform(0.02, 0.06)
        scales = 60 * self.gain / spread * scale / self.scale * random.uniform(0.6, 1.4, filters if per_channel else 1)
        stored = self.tensor(shape, scales, values=weights)
        self.graph.tensors[stored].quantization.quantizedDimension = axis
        offsets = self.tensor([filters], np.float32(scales).astype(float) * self.scale, dtype="int32", values=bias)
        operands, options = [self.last, stored, offsets], activated(table, activation)
        return self.apply(name, scale, self._zero_point(activation), operands=operands, shape=result, options=options)


def saturating_inputs(size, rows, seed=0):
    """The two extremes, a mixture of them, and then uniform noise."""
    random = np.random.default_rng(seed)
    extremes = [np.full(size, 127), np.full(size, -128), random.choice([-128, 127], size)]
    return np.array([*extremes, *random.integers(-128, 128, (rows, size))][:rows], np.int8)


def random_graph(seed, depth=6):
    random = np.random.default_rng(seed)
    height = random.choice([1, random.integers(2, 10)])
    graph = Graph([1, height, random.integers(1, 15), random.integers(1, 10)], random, gain=random.choice([1, 1, 3]))
    for _ in range(depth):
        _pick(random, _GROWTHS)(graph, random)
        if math.prod(graph.shape) > 3000:
            graph.conv(4, (1, 1), (2, 2))
    if random.random() < 0.5:
        graph.reshape(1, -1).units(random.integers(1, 12), dead=0.2).units(5, "NONE")
    return graph


def random_stream(seed, depth=4):
    """A long sequence or image, of which often only a few positions reach the output."""
    random = np.random.default_rng(seed)
    length = int(random.choice([16, 24, 31, 48]))
    graph = Graph(
        [1, *_pick(random, [(1, length), (1, length), (length, 1), (length, 3)]), random.integers(1, 5)], random
    )
    for _ in range(depth):
        _pick(random, _STREAMS[: _pick(random, [4, 11, None])])(graph, random)
        if math.prod(graph.shape) > 3000:
            graph.conv(4, (1, 1), (2, 2))
    ending = random.integers(4)
    if ending == 1:
        _thinned(graph, random)
    elif ending == 2:
        graph.reduce("MEAN", [1, 2])
    return graph.reshape(1, -1).units(5, "NONE") if ending == 3 else graph


def _pick(random, options):
    return options[random.integers(len(options))]


def _geometry(graph, random):
    kernel, stride, dilation = (
        random.choice(sizes, 2).tolist() for sizes in ([1, 2, 3, 3, 6], [1, 1, 2, 3], [1, 1, 2])
    )
    fits = all((taps - 1) * gap < size for taps, gap, size in zip(kernel, dilation, graph.shape[1:3], strict=True))
    return kernel, stride, dilation, _pick(random, ["SAME", "VALID"]) if fits else "SAME"


def _conv(graph, random):
    options = {"dead": _pick(random, [0, 0.3]), "per_channel": random.random() < 0.8}
    graph.conv(_pick(random, [1, 3, 4, 8, 13, 16]), *_geometry(graph, random), _pick(random, ACTIVATIONS), **options)


def _depthwise(graph, random):
    multiplier = _pick(random, [1, 1, 2, 3])
    graph.depthwise(multiplier, *_geometry(graph, random), _pick(random, ACTIVATIONS), dead=_pick(random, [0, 0.2]))


def _pool(graph, random):
    kernel, stride, _, padding = _geometry(graph, random)
    graph.pool(_pick(random, ["MAX", "AVERAGE"]), kernel, stride, padding, _pick(random, ["NONE", "NONE", "RELU6"]))


def _padded(graph, random):
    paddings = [[0, 0], *random.integers(0, 3, (2, 2)).tolist(), [0, int(random.random() < 0.2)]]
    graph.pad(paddings, _pick(random, [None, None, 17]))
    _pick(random, [_conv, _depthwise, _pool])(graph, random)


def _residual(graph, random):
    start, channels = graph.last, graph.shape[-1]
    graph.conv(8, (3, 3), dead=0.3).conv(channels, (1, 3), activation="NONE", dead=0.3)
    graph.join(_pick(random, ["ADD", "ADD", "SUB", "MUL"]), start, _pick(random, ACTIVATIONS))


def _gate(graph, random):
    """Squeeze and excite, over the pixels or over the channels."""
    start = graph.last
    graph.reduce(_pick(random, ["MEAN", "REDUCE_MAX"]), _pick(random, [[1, 2], [1, 2], [2], [1], [-1]]))
    channels = graph.shape[-1]
    pair = [graph.units(3).units(channels, "NONE").activate("LOGISTIC").last, start][:: _pick(random, [1, -1])]
    graph.at(pair[0]).join(_pick(random, ["MUL", "MUL", "ADD", "SUB"]), pair[1])


def _branches(graph, random):
    start, channels = graph.last, graph.shape[-1]
    branch = graph.conv(channels, (1, 2), dead=0.3).last
    graph.at(start).pool("MAX", (2, 2), (1, 1), "SAME").concatenate([branch, start], _pick(random, [-1, 3, 2, 1]))


def _batch_norm(graph, random):
    shape = _pick(random, [graph.shape[-1:], graph.shape[-1:], [1], [graph.shape[2], 1]])
    graph.join("MUL", graph.constant(shape)).join("ADD", graph.constant(shape), _pick(random, ACTIVATIONS))


def _activation(graph, random):
    for _ in range(random.integers(1, 3)):
        graph.activate(
            _pick(random, ["TANH", "LOGISTIC", "HARD_SWISH", "LEAKY_RELU", "RELU", "RELU6", "ELU"]),
            _pick(random, [0.2, -0.3, -1.5, 2]),
        )


def _rearranged(graph, random):
    _, height, width, _ = graph.shape
    if random.random() < 0.2:
        graph.apply("REVERSE_V2", *graph.quantization, operands=[graph.last, graph.sizes([random.integers(1, 4)])])
    elif random.random() < 0.3:
        graph.transpose([0, *random.permutation([1, 2, 3]).tolist()])
    else:
        across = _pick(random, [slice(-(-width // 2)), slice(width // 2, None), slice(None, None, -2)])
        graph.slice(slice(None), slice(max(height - 1, 1)), across, slice(None))


def _sloped(graph, random):
    graph.prelu(_pick(random, [graph.shape[-1:], [1, 1, graph.shape[-1]], [1], graph.shape[1:]]))


def _extreme(graph, random):
    start, kind = graph.last, random.integers(3)
    if kind:
        other = graph.constant(graph.shape[-1:] if kind > 1 else [1])
    else:
        other = (graph.reduce("MEAN", [-1]) if random.random() < 0.5 else graph.depthwise(1, (1, 2))).last
    graph.at(start).extreme(_pick(random, ["MINIMUM", "MAXIMUM"]), other)


def _parts(graph, random):
    """Cut along an axis, and join some of the parts in another order."""
    axis, name = int(random.integers(-3, 0)), _pick(random, ["SPLIT", "SPLIT_V", "UNPACK"])
    length = graph.shape[axis]
    if name == "UNPACK" and length <= 16:
        graph.stack(graph.split(name, axis, [1] * length)[::-1][: _pick(random, [2, 99])], int(random.integers(1, 4)))
    elif length > 1:
        cut = int(random.integers(1, length))
        even = name == "SPLIT" and length % 2 == 0
        first, second = graph.split(
            "SPLIT" if even else "SPLIT_V", axis, [length // 2] * 2 if even else [cut, length - cut]
        )
        graph.at(second).activate("LEAKY_RELU").concatenate([first] * (random.random() < 0.7), axis)
    else:
        _activation(graph, random)


def _transposed(graph, random):
    kernel, stride = (random.choice(sizes, 2).tolist() for sizes in ([1, 2, 3, 4, 5], [1, 1, 2, 2, 3]))
    spare = [int(random.integers(step)) * (random.random() < 0.3) for step in stride]
    graph.transposed(
        _pick(random, [1, 3, 4]), kernel, stride, _pick(random, ["SAME", "VALID"]), _pick(random, ACTIVATIONS), spare
    )


def _channels_first(graph, random):
    """As PyTorch's converter leaves what lies between two convolutions."""
    source = graph.last
    start, channels = graph.transpose([0, 3, 1, 2]).last, graph.shape[1]
    for kind in random.integers(6, size=random.integers(3)):
        if kind == 0:
            _activation(graph, random)
        elif kind == 1:
            graph.join("ADD", graph.constant(_pick(random, [[graph.shape[1], 1, 1], graph.shape[-1:], [1]])))
        elif kind == 2:
            here = graph.last
            graph.reduce("MEAN", [2, 3]).activate("LOGISTIC").join("MUL", here)
        elif kind == 3:
            graph.pad([[0, 0], [0, int(random.random() < 0.2)], [1, 0], [2, 1]])
        elif graph.shape == graph.graph.tensors[start].shape:
            here = graph.last
            graph.at(source).conv(channels, (1, 2)).transpose([0, 3, 1, 2])
            graph.join("SUB", here) if kind == 4 else graph.concatenate([here], _pick(random, [1, 1, 3]))
    if random.random() < 0.2:
        graph.reshape(1, -1).units(6).reshape(1, 1, 3, 2)
    elif random.random() < 0.9:
        graph.transpose([0, 2, 3, 1])


def _in_time(graph, value, other=1):
    """For the first axis of the image that is longer than 1, and for the other."""
    return (value, other) if graph.shape[1] > 1 else (other, value)


def _along(graph, random):
    taps, step, gap = (int(random.choice(sizes)) for sizes in ([1, 2, 3, 5], [1, 1, 2], [1, 1, 2, 4]))
    padding = (
        _pick(random, ["SAME", "VALID"])
        if (taps - 1) * gap < max(graph.shape[1], graph.shape[2] * (graph.shape[1] == 1))
        else "SAME"
    )
    geometry = _in_time(graph, taps), _in_time(graph, step), _in_time(graph, gap), padding
    graph.conv(_pick(random, [3, 4, 8]), *geometry) if random.random() < 0.7 else graph.depthwise(1, *geometry)


def _causal(graph, random):
    start, gap, channels = graph.last, _pick(random, [1, 2, 4]), graph.shape[-1]
    paddings, kernel, dilation = _in_time(graph, [2 * gap, 0], [0, 0]), _in_time(graph, 3), _in_time(graph, gap)
    graph.pad([[0, 0], *paddings, [0, 0]]).conv(channels, kernel, (1, 1), dilation, "VALID").join("ADD", start)


def _thinned(graph, random):
    taken = _pick(random, [slice(-1, None), slice(None, None, 3), slice(-5, None), slice(4), slice(-9, None, 2)])
    graph.slice(slice(None), *_in_time(graph, taken, slice(None)), slice(None))


_GROWTHS = [_conv, _conv, _depthwise, _depthwise, _pool, _padded, _residual, _gate, _branches, _batch_norm]
_GROWTHS += [_activation, _rearranged, _sloped, _extreme, _parts, _transposed, _channels_first]
_STREAMS = [_along, _along, _causal, _causal, _pool, _padded, _residual, _branches, _batch_norm, _activation, _extreme]
_STREAMS += [_conv, _depthwise, _gate, _parts, _rearranged, _transposed, _thinned, _channels_first]


def random_lstm(seed):
    """With sizes, scales and weights that reach every path of the kernels, and some that rule them out."""
    random = np.random.default_rng(seed)
    times, width, time_major = _pick(random, [1, 2, 7]), _pick(random, [1, 2, 3, 6, 7, 20, 75]), random.random() < 0.2
    graph = Graph([times, 1, width] if time_major else [1, times, width], random)
    for _ in range(_pick(random, [1, 1, 2])):
        graph.lstm(
            _pick(random, [1, 2, 3, 5, 8, 13, 34, 70]),
            cell_power=_pick(random, [-11, -11, -12, -15, -14, -13, -9, -17]),
            clip=_pick(random, [10.0, 0.0, 0.7]),
            gains=random.choice([0.2, 1, 1, 4, 30], 2),
            spread=_pick(random, [3, 40, 40, 90, 200]),
            time_major=time_major,
            scale=_pick(random, [0.0077, 0.003]),
        )
    return graph.slice(slice(-1, None), slice(-1, None), slice(None)) if random.random() < 0.5 else graph
