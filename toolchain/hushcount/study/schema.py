"""A whole study file: reading one, and writing the one that `init` starts from."""

import datetime as dt
import json
import math
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import Template
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, PrivateAttr, TypeAdapter, ValidationError, model_validator

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.core.kinds.kind import by_kind
from hushcount.core.lock import MAX_EPSILON, MAX_MEASURES, Groups, HelperUrl, Start
from hushcount.core.privacy.release import Bands
from hushcount.core.questionnaire import MAX_QUESTIONNAIRES, Questionnaire
from hushcount.core.section import Days, Label, Section, Text, explain
from hushcount.core.wire import is_hosted_by
from hushcount.donor.tables.layout import Layout
from hushcount.study.context import ColumnOptions, Context, Options
from hushcount.study.kinds import KINDS
from hushcount.study.privacy.choose import HelperOptions

_CHOICES = ("kind", "mechanism", "activity", "aggregate", "combine", "method", "recipe")
_MAX_BYTES = 1 << 20
Design = Literal["survey", "trial", "monitor"]


def with_columns(keys: dict[str, Any], columns: Mapping[str, Any]) -> dict[str, Any]:
    """What `[column.NAME]` says holds in every measure that does not say otherwise."""
    by_name = {get_args(kind.model_fields["kind"].annotation)[0]: kind for kind in KINDS}
    return by_name[_in_lower_case(keys)["kind"]].inherited(keys, columns) | keys


def _in_lower_case(keys: Any) -> Any:
    if not isinstance(keys, dict):
        return keys
    return keys | {key: keys[key].strip().lower() for key in _CHOICES if isinstance(keys.get(key), str)}


Measure = Annotated[Options, by_kind(KINDS), BeforeValidator(_in_lower_case)]


def check_weights(weights: Mapping[str, float], groups: Sequence[str]) -> None:
    if odd := set(weights) ^ set(groups if weights else ()):
        raise ValueError(f"`weights` needs one number for each of the study's groups, and {min(odd)!r} is not in both")
    if weights and not (0 < sum(weights.values()) < math.inf and min(weights.values()) >= 0):
        raise ValueError("`weights` are the groups' sizes or shares in the population, so not negative or all 0")


def check_contrasts(contrasts: Mapping[str, Mapping[str, float]], groups: Sequence[str]) -> None:
    for name, weights in contrasts.items():
        if strays := set(weights) - set(groups):
            raise ValueError(f"the contrast {name!r} names {min(strays)!r}, which is not one of the study's groups")
        sizes = sum(map(abs, weights.values()))
        if not (0 < sizes < math.inf and abs(sum(weights.values())) < 1e-6 * sizes):
            raise ValueError(f"the weights of the contrast {name!r} must add up to 0, such as 0.5, 0.5 and -1")


def check_population(population: Mapping[str, float], bands: Sequence[Bands | None]) -> None:
    labels = [each.labels for each in bands if each and each.by == "age"]
    if population and not labels:
        raise ValueError("`population` weights bands of sex and age; give a measure `by_age`")
    if population and set(population) not in map(set, labels):
        raise ValueError(f"`population` needs one number for each of these bands: {', '.join(labels[0])}")
    if population and not (0 < sum(population.values()) < math.inf and min(population.values()) >= 0):
        raise ValueError("`population` has the bands' sizes or shares, so not negative or all 0")


def _scores_of(questionnaire: Any) -> tuple[float, float]:
    with suppress(ValidationError):
        return Questionnaire.model_validate(questionnaire).ends
    return 0, 1  # so that its measure does not seem to have a mistake too


class Study(Section):
    format: Literal[1]
    name: Label
    purpose: Text | None = None
    contact: Text | None = None
    retention: Text | None = None
    start: Start | None = None
    days: Days | None = None
    enrol_days: Days | None = None
    epsilon_total: float | None = Field(None, ge=0.01, le=MAX_EPSILON, strict=True)
    groups: Groups = ()
    weights: dict[Label, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)  # of groups, in the population
    randomise: bool = Field(False, strict=True)
    instructions: dict[Label, Text] = Field(default_factory=dict)  # by group
    contrasts: dict[Label, dict[Label, float]] = Field(default_factory=dict)  # each has a weight for some groups
    population: dict[Label, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)  # by band of sex and age
    helper: HelperOptions | None = None
    page: HelperUrl | None = None
    questionnaire: dict[Label, Questionnaire] = Field(default_factory=dict, max_length=MAX_QUESTIONNAIRES)
    seed: int = Field(0, ge=0, lt=2**32)  # for training and hashing; never for privacy noise
    table: Layout = Field(default_factory=Layout)
    column: dict[Label, ColumnOptions] = Field(default_factory=dict)
    measure: dict[Label, Measure] = Field(min_length=1, max_length=MAX_MEASURES)

    _path: Path = PrivateAttr(Path("study.toml"))

    @property
    def path(self) -> Path:
        return self._path

    @property
    def measures(self) -> dict[str, Options]:
        """The file's and their companions, each knowing of the helper."""
        added = {name + suffix: other for name, m in self.measure.items() for suffix, other in m.companions.items()}
        return {name: measure.with_helper(self.helper) for name, measure in (self.measure | added).items()}

    @property
    def folder(self) -> Path:
        return self._path.parent

    @property
    def lock_path(self) -> Path:
        return self._path.with_suffix(".lock")

    @property
    def store(self) -> Path:
        """The collector's reports. They cannot be made again, so they are kept out of `build`."""
        return self._path.with_suffix(".sqlite")

    @property
    def seed_file(self) -> Path:
        """Of the randomisation."""
        return self._path.with_suffix(".seed")

    @property
    def build(self) -> Path:
        return self.folder / "build"

    @property
    def models(self) -> Path:
        return self.build / "models"

    @property
    def images(self) -> Path:
        return self.build / "images" / self._path.stem

    def context(self) -> Context:
        return Context(self.name, self.path, self.build, self.models, self.seed, self.table, self.column, self.measures)

    @model_validator(mode="before")
    @classmethod
    def _hand_columns_to_measures(cls, keys: Any) -> Any:
        with suppress(TypeError, AttributeError, KeyError):  # The fields' own checks name such mistakes.
            columns = dict(keys.get("column", {}).items())
            for name, asked in keys.get("questionnaire", {}).items():
                columns[name] = {"plausible": _scores_of(asked)} | columns.get(name, {})
            if columns:
                return keys | {"measure": {name: with_columns(m, columns) for name, m in keys["measure"].items()}}
        return keys

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_weights(self.weights, self.groups)
        check_contrasts(self.contrasts, self.groups)
        check_population(self.population, [m.bands for m in self.measure.values()])
        if self.page and self.helper and is_hosted_by(self.page, self.helper.url):
            raise ValueError("whoever serves the `page` could read exports, so it cannot be on the helper's host")
        named = [measure.columns_named for measure in self.measure.values()]
        if all(named) and (unread := set(self.column).difference(*filter(None, named))):
            raise ValueError(f"no measure has the column {min(unread)!r}; correct `[column]`, or remove it")
        if len(self.measures) < sum(1 + len(measure.companions) for measure in self.measure.values()):
            raise ValueError("a measure has the name under which another's ranks are learnt; rename it")
        if len(self.measures) > len(self.measure) and not self.helper:
            raise ValueError("`learn_epsilon` needs a `[helper]`; add one, or give the rank a `cohort`")
        for name, measure in self.measures.items():
            if measure.epsilon is None:
                continue
            if self.epsilon_total is None:
                raise ValueError(f"measure {name!r} has an epsilon; add `epsilon_total`, each donor's whole budget")
            if self.start is None or self.days is None:
                raise ValueError(f"measure {name!r} is reported by period; add `start` and `days`")
            if measure.epsilon > self.epsilon_total:
                raise ValueError(
                    f"one report of {name!r} costs epsilon = {measure.epsilon:g}, more than the whole budget "
                    f"of {self.epsilon_total:g}; lower its epsilon or raise epsilon_total"
                )
            if (getattr(measure, "baseline_days", None) or 0) >= self.days:
                raise ValueError(f"no period of {name!r} ends after its baseline; lower baseline_days or raise days")
            if measure.window and measure.window[1] >= self.days:
                raise ValueError(
                    f"the window of {name!r} ends after day {self.days - 1}, the last when counting from day 0"
                )
            if measure.every_days > self.days:
                raise ValueError(
                    f"a period of {name!r} lasts {measure.every_days} days and the study only {self.days}, "
                    "so it would never be reported whole; lower its every_days or raise days"
                )
        return self


def load_study(path: Path | str) -> Study:
    """Read a study file, or name each mistake in it."""
    path = Path(path)
    if not path.is_file():
        raise HushcountError(f"there is no study file at {path}; `hushcount init` writes one")
    if path.stat().st_size > _MAX_BYTES or path.suffix == ".lock":
        raise HushcountError(f"{path} is not a study file; name the .toml file, which is under 1 MB")
    try:
        study = Study.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
    except UnicodeDecodeError:
        raise HushcountError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise HushcountError(
            f"{path} is not valid TOML: {error}. Text needs quotes, decimals a point, and dates look like 2027-03-01"
        ) from None
    except ValidationError as error:
        raise HushcountError(f"{path}: {explain(error, Study)}") from None
    study._path = path
    return study


def write_starter(
    path: Path, name: str | None = None, start: dt.date | None = None, template: Design = "survey"
) -> Path:
    """Write a commented study to a new .toml file, or to study.toml in a folder. It starts next Monday by default."""
    if path.suffix.lower() != ".toml":
        path /= "study.toml"
    if path.exists():
        raise HushcountError(f"{path} is there already; edit it, or name another file or folder")
    if name is None:
        name = (path.resolve().parent.name or path.stem) if path.stem == "study" else path.stem
    today = dt.date.today()
    start = start or today + dt.timedelta(days=7 - today.weekday())
    try:
        TypeAdapter(tuple[Label, Start]).validate_python((name, start))
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input", "the start")
        raise HushcountError(f"{reason}; give another with --name or --start") from None
    text = "".join(
        (Path(__file__).with_name("templates") / f"{part}.toml").read_text("utf-8") for part in ("head", template)
    )
    files.write(path, Template(text).substitute(name=json.dumps(name, ensure_ascii=False), start=start))
    return path
