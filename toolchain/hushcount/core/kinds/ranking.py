"""The kind `rank`: the decile of the wearer's last seven days among their peers."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, pairwise
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from hushcount.base import resources
from hushcount.base.csource import Table, Value
from hushcount.base.errors import MODEL_REMEDY, HushcountError
from hushcount.base.native import C
from hushcount.core.columns import MAX_MILLI, MAX_VALUE, MILLI
from hushcount.core.kinds.kind import Daily, Locked, Models, Traits, Wiring
from hushcount.core.privacy.release import NumericRelease
from hushcount.core.section import Label, Section

if TYPE_CHECKING:
    from hushcount.base.tflite.flatbuffer import Operator

MAX_RANK_BINS: int = C.HC_RANK_MOST_BINS
MAX_AGE_BANDS = 20
Age = Annotated[int, Field(ge=0, le=C.HC_OLDEST_AGE, strict=True)]
Aggregate = Literal["mean", "variability"]
REASONS: dict[int, str] = {
    C.HC_NO_RANK_INCOMPLETE: "incomplete week",
    C.HC_NO_RANK_IMPOSSIBLE: "impossible value",
    C.HC_NO_RANK_NOT_COVERED: "no scenario for this sex and age",
}
WEEK: int = C.HC_WEEK_DAYS
TOP_LEVEL: int = C.HC_RANK_TOP_LEVEL
MAX_STEP: int = C.HC_RANK_MOST_STEP
AGE_UNKNOWN: int = C.HC_AGE_UNKNOWN
SEX_CODES: dict[str | None, int] = {None: C.HC_SEX_UNKNOWN, "F": C.HC_SEX_FEMALE, "M": C.HC_SEX_MALE}
Reading = Annotated[int, Field(ge=-MAX_VALUE * MILLI, le=MAX_VALUE * MILLI, strict=True)]
Milli = Annotated[int, Field(ge=-MAX_MILLI, le=MAX_MILLI, strict=True)]
Inputs = Literal["plain", "carried", "centred"]
Learnt = Literal["pooled", "by sex and age"]
# A donor's reports wait a fixed time for the day's ranks, so no study may make those take long.
MAX_WEIGHTS = 50_000  # The papers' network has 17,472.
_LANES = 16  # outputs that the vector kernels work on at once
_MAX_SHIFT = 30  # Past this, TensorFlow Lite Micro's result is undefined.


class Peers(Section):
    """Who a scenario covers. With no sex it covers everyone, even those who give neither sex nor age."""

    sex: Literal["F", "M"] | None = None
    age_min: Age = 0
    age_max: Age | None = None

    @property
    def label(self) -> str:
        if self.sex is None:
            return "everyone"
        return f"{self.sex} {self.age_min}" + ("+" if self.age_max is None else f"-{self.age_max}")

    @property
    def ages(self) -> range:
        return range(self.age_min, (C.HC_OLDEST_AGE if self.age_max is None else self.age_max) + 1)

    @property
    def wearer(self) -> tuple[int, int]:
        """An hc_wearer among them."""
        return SEX_CODES[self.sex], self.age_min

    @model_validator(mode="after")
    def _check_ages(self) -> Self:
        if not self.ages or (self.sex is None and (self.age_min or self.age_max is not None)):
            raise ValueError("a scenario is either everyone, or one sex and a rising range of ages")
        return self


class Scenario(Peers):
    """Cut points and the input grid are in thousandths of the column's unit, as a daily figure."""

    cuts: tuple[Milli, ...] = Field(min_length=1, max_length=MAX_RANK_BINS - 1)
    origin: Milli = 0
    step: int = Field(1, ge=1, le=MAX_STEP, strict=True)
    model: str | None = Field(None, pattern=r"^[0-9a-f]{64}$")  # a SHA-256; without one, the cuts decide

    @model_validator(mode="after")
    def _check_cuts(self) -> Self:
        if any(lower >= higher for lower, higher in pairwise(self.cuts)):
            raise ValueError("cut points must rise")
        return self


class Ranking(Section):
    low: Reading
    high: Reading
    bins: int = Field(ge=2, le=MAX_RANK_BINS, strict=True)
    adds_up: bool = Field(strict=True)
    aggregate: Aggregate = "mean"
    inputs: Inputs = "carried"
    scenarios: tuple[Scenario, ...] = Field(max_length=2 * MAX_AGE_BANDS)  # none until they have been learnt

    @property
    def model_hashes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(scenario.model for scenario in self.scenarios if scenario.model))

    def with_models(self, models: Sequence[str | None]) -> Ranking:
        """The same scenarios, decided by other models, or by their cut points for None."""
        pairs = zip(self.scenarios, models, strict=True)
        scenarios = tuple(scenario.model_copy(update={"model": model}) for scenario, model in pairs)
        return self.model_copy(update={"scenarios": scenarios})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high:
            raise ValueError("`low` must be below `high`")
        if any(len(scenario.cuts) != self.bins - 1 for scenario in self.scenarios):
            raise ValueError(f"{self.bins} bins need {self.bins - 1} cut points in every scenario")
        for one, other in combinations(self.scenarios, 2):
            if (one.sex == other.sex or not one.sex or not other.sex) and set(one.ages) & set(other.ages):
                raise ValueError(f"scenarios {one.label} and {other.label} overlap")
        return self


class LockedRank(Locked):
    kind: Literal["rank"]
    columns: tuple[Label, ...] = Field(min_length=1, max_length=1)
    release: NumericRelease | None = None
    ranking: Ranking = Field(description="other cut points or models")
    learnt: Learnt | None = None  # if the cut points come from donors' reports

    @model_validator(mode="after")
    def _check(self) -> Self:
        scenarios = self.ranking.scenarios
        if not (scenarios or self.learnt) or (self.learnt == "pooled" and any(each.sex for each in scenarios)):
            raise ValueError("a rank needs scenarios unless it is to be learnt, and a pooled one has no sexes")
        return self

    @property
    def traits(self) -> Traits:
        ranking = self.ranking
        first = ranking.scenarios[0] if ranking.scenarios else Peers(sex=None if self.learnt == "pooled" else "F")
        later = ", which comes once the study has learnt the ranks from its donors' first week" * bool(self.learnt)
        of = "the variability of " * (ranking.aggregate == "variability")
        return Traits(
            subject=f"the rank of {of}your week of {self.columns[0]} among peers{later}",
            quantity=f"rank of {self.columns[0]}",
            value="rank",
            daily=Daily(low=ranking.low, high=ranking.high, combine="sum" if ranking.adds_up else "mean"),
            peer=first.wearer if first.sex else None,
            outcome_text=self._outcome_text,
            trained=("ranking",),
            models=ranking.model_hashes,
        )

    @property
    def day_rules(self) -> tuple[Daily, ...]:
        return (self.traits.daily,)

    def _outcome_text(self, value: int, reason: int, alert: bool) -> str:
        bins = self.ranking.bins
        if not self.ranking.scenarios:
            return "no rank: the study has yet to learn them"
        return f"no rank: {REASONS[reason]}" if reason else f"{'decile' if bins == 10 else 'bin'} {value} of {bins}"

    def wiring(self, symbol: str) -> Wiring:
        return Wiring(
            files=resources.runtime_files("hc_weekly", "hc_rank"),
            add_row="hc_weekly_add_row",
            end_day="hc_weekly_end_day",
            settings=Table("hc_ranker", f"{symbol}_ranker", None),
            state_bytes=C.sizeof("hc_week"),
            code_bytes=1450,
        )

    def settings_on_host(self, symbol: str, models: Models) -> Table:
        return host_ranker(self.ranking, models)


def rankings(measures: Mapping[str, Locked]) -> dict[str, Ranking]:
    return {name: measure.ranking for name, measure in measures.items() if isinstance(measure, LockedRank)}


def host_ranker(ranking: Ranking, models: Models) -> Table:
    """The hc_ranker for the library on this computer, where a network is a table."""
    networks = {sha: network_table(rank_layers(models, sha, ranking.bins)) for sha in ranking.model_hashes}
    return ranker_table("host", ranking, networks)


def rank_layers(models: Models, digest: str, bins: int) -> list[DenseLayer]:
    """Those of a model that is fit to rank."""
    layers = dense_layers(models(digest), MAX_WEIGHTS)
    if not layers:
        raise HushcountError(f"the model {digest} is not a chain of dense layers, as a rank's must be; {MODEL_REMEDY}")
    if (layers[0].inputs, layers[-1].outputs) != (WEEK, bins):
        raise HushcountError(
            f"the model {digest} maps {layers[0].inputs} values to {layers[-1].outputs}, "
            f"not {WEEK} days to {bins} bins; {MODEL_REMEDY}"
        )
    return layers


def ranker_table(key: str, ranking: Ranking, infers: Mapping[str, Value]) -> Table:
    """A scenario whose model is not among `infers` compares with its cut points."""
    scenarios = [_fields(one, f"{key}_cuts{number}", infers) for number, one in enumerate(ranking.scenarios)]
    ranker: dict[str, Value] = ranking.model_dump(include={"low", "high", "bins", "adds_up"}) | {
        "scenarios": Table("hc_scenario", f"{key}_scenarios", scenarios) if scenarios else None,
        "scenario_count": len(scenarios),
        "aggregate": f"HC_AGGREGATE_{ranking.aggregate.upper()}",
        "inputs": f"HC_INPUTS_{ranking.inputs.upper()}",
    }
    return Table("hc_ranker", f"{key}_ranker", ranker)


def _fields(scenario: Scenario, cuts_name: str, infers: Mapping[str, Value]) -> dict[str, Value]:
    fields = scenario.model_dump(include={"age_min", "origin", "step"})
    fields |= {"sex": SEX_CODES[scenario.sex], "age_max": scenario.ages[-1] if scenario.sex else AGE_UNKNOWN}
    if scenario.model and scenario.model in infers:
        return fields | {"infer": infers[scenario.model]}
    return fields | {"cuts": Table("int32_t", cuts_name, scenario.cuts)}


class Neuron(NamedTuple):
    weights: list[int]
    bias: int  # with the input's zero point
    multiplier: int  # The real factor is multiplier × 2^(shift - 31).
    shift: int


@dataclass(frozen=True)
class DenseLayer:
    """`out = clamp(zero_point + rescale(weights · in + bias), low, high)`"""

    neurons: list[Neuron]
    zero_point: int
    low: int
    high: int

    @property
    def inputs(self) -> int:
        return len(self.neurons[0].weights)

    @property
    def outputs(self) -> int:
        return len(self.neurons)


def dense_layers(content: bytes, most_weights: float = math.inf) -> list[DenseLayer]:
    """Of a `.tflite` file. There are none if it is anything but a chain of them. The C trusts their sizes."""
    # The reader needs NumPy, so it is loaded only when a lock names a network.
    from hushcount.base.tflite.flatbuffer import unpack
    from hushcount.base.tflite.graph import RESHAPES, int8_graph

    graph = unpack(content)
    graph = int8_graph(graph, {operator.name for operator in graph.operators})
    layers, tensor, total = [], graph.inputs[0], 0
    for operator in graph.operators:
        source, weights, *_ = *operator.inputs, None
        result = operator.outputs[0]
        if source is not tensor or tensor.type != "int8":
            return []
        if operator.name == "FULLY_CONNECTED" and weights and weights.shape == (result.size, tensor.size):
            if (total := total + weights.size) > most_weights:
                raise HushcountError(f"a model has over {most_weights:,} weights, which no rank needs; {MODEL_REMEDY}")
            layers.append(_read_layer(operator))
        elif operator.name not in RESHAPES or result.size != tensor.size:
            return []
        tensor = result
    return layers if len(graph.inputs) == 1 and graph.outputs == [tensor] else []


def _read_layer(operator: Operator) -> DenseLayer:
    from hushcount.base.tflite.flatbuffer import ACTIVATIONS, damaged
    from hushcount.base.tflite.graph import clamp_limits, quantize_multiplier

    source, weights, biases, *_ = *operator.inputs, None
    assert source and weights
    result, outputs, options = operator.outputs[0], weights.shape[0], "FullyConnectedOptions"
    sparse = weights.sparse or (biases and biases.sparse)
    if sparse or (weights.type, len(weights.data)) != ("int8", weights.size) or any(weights.zero_points):
        raise damaged("a layer's weights are not plain int8 constants")
    if biases and (biases.type, biases.size, len(biases.data)) != ("int32", outputs, 4 * outputs):
        raise damaged(f"a layer of {outputs} neurons lacks an int32 bias for each")
    (input_scale, input_zero_point), (output_scale, zero_point) = source.quantization, result.quantization
    factors = [input_scale * scale / output_scale for scale in weights.scales.tolist()]
    if len(factors) != 1 and (len(factors), weights.quantized_dimension) != (outputs, 0):
        raise damaged(f"a layer of {outputs} neurons has {len(factors)} weight scales")
    if not all(0 <= each < 2**_MAX_SHIFT - 1 for each in factors) or operator.option(options, "WeightsFormat"):
        raise damaged("a layer's weights are shuffled, or have a scale that int8 arithmetic cannot take")
    rows = map(list, struct.iter_unpack(f"{weights.shape[1]}b", weights.data))
    offsets = struct.unpack(f"<{outputs}i", biases.data) if biases else [0] * outputs
    neurons = [
        Neuron(row, _wrap(bias - input_zero_point * sum(row)), *quantize_multiplier(factor))
        for row, bias, factor in zip(rows, offsets, factors * (outputs // len(factors)), strict=True)
    ]
    # A dead neuron's factor may round to 0. Then any bias and shift will do, and these suit the vector kernels.
    neurons = [each if each.multiplier else each._replace(bias=0, shift=-1) for each in neurons]
    activation = ACTIVATIONS.get(operator.option(options, "FusedActivationFunction"), "unknown")
    return DenseLayer(neurons, zero_point, *clamp_limits(activation, result))


def network_table(layers: list[DenseLayer]) -> Table:
    """As network.h has it, for the library on this computer."""
    widest = max(max(layer.inputs, layer.outputs) for layer in layers)
    rows = Table("network_layer", "layers", [_layer_table(layer) for layer in layers])
    return Table("network", "network", {"layers": rows, "count": len(layers), "widest": widest})


def _wrap(value: int) -> int:
    """What is left after an int32 overflows."""
    return (value + (1 << 31)) % (1 << 32) - (1 << 31)


def _layer_table(layer: DenseLayer) -> Value:
    rows, biases, multipliers, shifts = zip(*layer.neurons, strict=True)
    plain: dict[str, Value] = {key: getattr(layer, key) for key in ("inputs", "outputs", "zero_point", "low", "high")}
    plain["weights"] = Table("int8_t", "weights", list(chain(*rows)))
    plain["neurons"] = Table("hc_mlp_neuron", "neurons", [neuron[1:] for neuron in layer.neurons])
    if max(shifts) >= 0 or any(abs(n.bias) + 128 * sum(map(abs, n.weights)) >= 1 << 30 for n in layer.neurons):
        return {"plain": plain}
    spare, count = [0] * (-layer.outputs % _LANES), -(-layer.inputs // 4)
    packed = (struct.unpack(f"<{count}I", struct.pack(f"{len(row)}b{-len(row) % 4}x", *row)) for row in rows)
    words = [word for column in zip(*packed, strict=True) for word in (*column, *spare)]
    unsigned = [bias - 128 * sum(row) for row, bias in zip(rows, biases, strict=True)]
    factors = [*unsigned, *spare, *multipliers, *spare, *(-shift for shift in shifts), *spare]
    return {"plain": plain, "words": Table("uint32_t", "words", words), "factors": Table("int32_t", "factors", factors)}
