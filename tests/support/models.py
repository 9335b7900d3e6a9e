"""Building int8 `.tflite` models without TensorFlow.

random_mlp([7, 16, 10], seed=1)    a model whose scales are calibrated, as the converter's are
Chain(...).dense(...).tflite()     any chain, with every number chosen by the caller
"""

import flatbuffers
import numpy as np
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema


class Chain:
    """Each method adds an operator that takes the result of the one before. `model` is the schema's own object."""

    def __init__(self, shape, scale=0.05, zero_point=0, dtype="int8"):
        self.graph = filled(schema.SubGraphT(), tensors=[], operators=[])
        self.model = filled(
            schema.ModelT(), version=3, subgraphs=[self.graph], buffers=[schema.BufferT()], operatorCodes=[]
        )
        self.last = self.tensor(shape, scale, zero_point, dtype)
        self.graph.inputs = [self.last]

    @property
    def shape(self):
        return self.graph.tensors[self.last].shape

    @property
    def scale(self):
        return self.graph.tensors[self.last].quantization.scale[0]

    def tensor(self, shape, scale, zero_point=0, dtype="int8", values=None):
        tensor = filled(schema.TensorT(), shape=list(shape), type=getattr(schema.TensorType, dtype.upper()))
        if dtype not in ("float32", "resource"):
            scales = np.float32(scale).reshape(-1).tolist()
            zero_points = [int(zero_point)] * len(scales)
            tensor.quantization = filled(schema.QuantizationParametersT(), scale=scales, zeroPoint=zero_points)
        if values is not None:
            tensor.buffer = len(self.model.buffers)
            data = np.ascontiguousarray(values, dtype).reshape(-1).view(np.uint8)
            self.model.buffers.append(filled(schema.BufferT(), data=data))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def apply(self, name, scale, zero_point, *, operands=None, shape=None, options=None, dtype="int8"):
        code = getattr(schema.BuiltinOperator, name)
        self.model.operatorCodes.append(
            filled(schema.OperatorCodeT(), builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        )
        result = self.tensor(shape or self.shape, scale, zero_point, dtype)
        operator = filled(
            schema.OperatorT(),
            opcodeIndex=len(self.model.operatorCodes) - 1,
            inputs=operands or [self.last],
            outputs=[result],
        )
        if options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.graph.operators.append(operator)
        self.last = result
        return self

    def dense(self, weights, weight_scales, bias, scale, zero_point, activation="NONE"):
        weights = np.asarray(weights)
        operands = [self.last, self.tensor(weights.shape, weight_scales, values=weights), -1]
        if bias is not None:
            bias_scales = np.float32(weight_scales).astype(float) * self.scale
            operands[2] = self.tensor([len(bias)], bias_scales, dtype="int32", values=bias)
        options = activated(schema.FullyConnectedOptionsT(), activation)
        shape = [1, len(weights)]
        return self.apply("FULLY_CONNECTED", scale, zero_point, operands=operands, shape=shape, options=options)

    def with_constant(self, name, values, quantization, scale, zero_point, activation="NONE", constant_first=False):
        """MUL, ADD or SUB."""
        operands = [self.last, self.tensor(np.shape(values), *quantization, values=values)]
        options = activated(getattr(schema, f"{name.title()}OptionsT")(), activation)
        return self.apply(name, scale, zero_point, operands=operands[:: -1 if constant_first else 1], options=options)

    def softmax(self, beta=1.0):
        return self.apply("SOFTMAX", 1 / 256, -128, options=filled(schema.SoftmaxOptionsT(), beta=beta))

    def tflite(self, outputs=None):
        self.graph.outputs = outputs or [self.last]
        builder = flatbuffers.Builder(1024)
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def random_chain(widths, seed=0, activation="RELU", last_activation="NONE", per_channel=True, input_zero_point=0):
    """Dense layers with Gaussian weights, calibrated on `random_inputs`."""
    random = np.random.default_rng(seed)
    chain = Chain([1, widths[0]], 1 / 32, input_zero_point)
    real = (random_inputs(widths[0], 200, seed) - float(input_zero_point)) / 32
    for number, outputs in enumerate(widths[1:], 2):
        kind = last_activation if number == len(widths) else activation
        weights = random.normal(0, np.sqrt(2 / real.shape[1]), (outputs, real.shape[1]))
        bias = random.normal(0, 0.1, outputs)
        real = (real @ weights.T + bias).clip(-np.inf if kind == "NONE" else 0, 6 if kind == "RELU6" else np.inf)
        low, high = min(real.min(), 0), max(real.max(), 0.01)
        scale = (high - low) / 255
        weight_scales = np.abs(weights).max(axis=1 if per_channel else None) / 127
        chain.dense(
            np.round(weights / np.reshape(weight_scales, (-1, 1))),
            weight_scales,
            np.round(bias / (weight_scales * chain.scale)),
            scale,
            round(-128 - low / scale),
            kind,
        )
    return chain


def random_mlp(widths, seed=0, **options):
    return random_chain(widths, seed, **options).tflite()


def random_inputs(size, rows, seed=0):
    """Rows that spread over the int8 range as standardised readings do."""
    return np.random.default_rng(seed).normal(0, 36, (rows, size)).round().clip(-128, 127).astype(np.int8)


def activated(options, activation):
    return filled(options, fusedActivationFunction=getattr(schema.ActivationFunctionType, activation))


def filled(target, **fields):
    vars(target).update(fields)
    return target
