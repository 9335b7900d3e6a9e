"""The list of kinds, and the types of a measure of any of them."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field, GetPydanticSchema

from hushcount.core.kinds import anomaly, association, departure, rank, resting, summary
from hushcount.core.kinds.kind import Kind, Locked, Options

KINDS: list[Kind] = [
    rank.RANK,
    summary.MEAN,
    summary.DISTRIBUTION,
    summary.COUNTS,
    resting.RESTING_RATE,
    anomaly.ANOMALY,
    departure.DEPARTURE,
    association.ASSOCIATION,
]
_CHOICES = ("kind", "mechanism", "activity", "aggregate", "combine", "method", "recipe")


def with_columns(keys: dict[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
    """What `[column.NAME]` says holds in every measure that does not say otherwise."""
    by_name = {get_args(kind.options.model_fields["kind"].annotation)[0]: kind for kind in KINDS}
    return by_name[_in_lower_case(keys)["kind"]].options.inherited(keys, columns) | keys


def _in_lower_case(keys: Any) -> Any:
    if not isinstance(keys, dict):
        return keys
    return keys | {key: keys[key].strip().lower() for key in _CHOICES if isinstance(keys.get(key), str)}


def _by_kind(part: str) -> GetPydanticSchema:
    def schema(_: object, handler: Any) -> Any:
        models = reduce(operator.or_, (getattr(kind, part) for kind in KINDS))
        return handler.generate_schema(Annotated[models, Field(discriminator="kind")])

    return GetPydanticSchema(schema)


Measure = Annotated[Options, _by_kind("options"), BeforeValidator(_in_lower_case)]
LockedMeasure = Annotated[Locked, _by_kind("locked")]
