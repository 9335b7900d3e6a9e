"""A chain of dense layers as the tables of network.h, which the library on this computer runs."""

from __future__ import annotations

import numpy as np

from hushcount.base.csource import Table, Value
from hushcount.compiler.fixedpoint import pack_bytes, padded
from hushcount.compiler.network import Network
from hushcount.compiler.ops.dense import Dense

_LANES = 16


def is_dense_chain(network: Network) -> bool:
    width = network.input_size
    for number, step in enumerate(network.steps):
        if not isinstance(step, Dense) or (step.sources, step.inputs) != ((number,), width):
            return False
        width = step.outputs
    return True


def network_table(network: Network) -> Table:
    """The network must be a dense chain: the C trusts these sizes."""
    assert is_dense_chain(network)
    layers = [step for step, _ in network.simplified() if isinstance(step, Dense)]
    widest = max(max(layer.weights.shape) for layer in layers)
    rows = Table("network_layer", "layers", [_layer(layer) for layer in layers])
    return Table("network", "network", {"layers": rows, "count": len(layers), "widest": widest})


def _layer(layer: Dense) -> Value:
    plain: dict[str, Value] = {key: getattr(layer, key) for key in ("inputs", "outputs", "zero_point", "low", "high")}
    plain["weights"] = Table("int8_t", "weights", layer.weights.ravel().tolist())
    neurons = np.column_stack([layer.bias, layer.multiplier, layer.shift])
    plain["neurons"] = Table("hc_mlp_neuron", "neurons", neurons.tolist())
    if not layer.fast_rescale_is_exact:
        return {"plain": plain}
    words = pack_bytes(padded(layer.weights, _LANES, 4)).T.astype(np.uint32)
    factors = padded(np.array([layer.bias_above(-128), layer.multiplier, -layer.shift]), 1, _LANES)
    return {
        "plain": plain,
        "words": Table("uint32_t", "words", words.ravel().tolist()),
        "factors": Table("int32_t", "factors", factors.ravel().tolist()),
    }
