"""What `build` hands to the firmware: a study's C files, and the kernels that can be timed and checked on a board."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from numpy.typing import NDArray

from hushcount.base import native, resources
from hushcount.base.csource import definition
from hushcount.base.errors import HushcountError
from hushcount.base.models import read_stored, stored_in
from hushcount.base.notices import notice
from hushcount.boards import Board, Chip
from hushcount.compiler import Folder, Network, OverBudget, generate, read_model
from hushcount.compiler.fixedpoint import Integers
from hushcount.compiler.ops.dense import Dense, forward
from hushcount.core import tables
from hushcount.core.device import TooBig
from hushcount.core.kinds.ranking import TOP_LEVEL, WEEK, Ranking, Scenario, rank_layers, ranker_table, rankings
from hushcount.core.lock import Lock

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_LEDGER = 4320  # with the schedule, the days and ChaCha20
_EACH_MEASURE, _EACH_RELEASE = 48, 100
_MODEL_SAMPLES = 32
_SCENARIO_BYTES, _RANKER_BYTES, _CUT_BYTES = 20, 20, 4  # on a 32-bit chip


def render(name: str, **values: object) -> dict[str, str]:
    """One generated file, by name."""
    return {name: _TEMPLATES.get_template(f"{name}.j2").render(**values)}


@dataclass(frozen=True)
class Room:
    """What takes the room in an image, worked out before anything is linked.

    The sizes are those of the M0 at -Os with link-time optimisation, rounded up. A test compares them with real images.
    """

    board: Chip
    flash_bytes: int
    taken: dict[str, int]  # by all but the models

    @classmethod
    def of(cls, lock: Lock, board: Chip, flash_budget: int | None) -> Room:
        taken = {"serial firmware": board.firmware_bytes} if isinstance(board, Board) and not flash_budget else {}
        taken["budget ledger"] = _LEDGER
        taken["encoders"] = sum({r.mechanism.encoder: r.mechanism.code_bytes for r in lock.releases.values()}.values())
        wired = tables.wirings(lock)
        taken |= {f"{lock.measures[name].kind} code": wiring.code_bytes for name, wiring in wired.items()}
        taken["tables"] = sum(_EACH_MEASURE + wiring.table_bytes for wiring in wired.values())
        taken["tables"] += _EACH_RELEASE * len(lock.releases)
        room = cls(board, flash_budget or board.flash_bytes, {part: size for part, size in taken.items() if size})

        if isinstance(board, Board) and (excess := tables.block_bytes(lock) - board.storage.block_bytes) > 0:
            raise TooBig(
                f"the study stores {(size := tables.state_size(lock)):,} bytes of state and the {board.name}'s "
                f"{board.storage.medium} has room for {size - excess}; use fewer measures, or a larger board"
            )
        if room.for_models < 0:
            raise room.refusal("Use fewer measures or mechanisms")
        return room

    @property
    def for_models(self) -> int:
        return self.flash_bytes - sum(self.taken.values())

    def refusal(self, remedy: str) -> TooBig:
        parts = ", ".join(f"{part} {size:,}" for part, size in sorted(self.taken.items(), key=lambda item: -item[1]))
        return TooBig(
            f"the study does not fit {self.flash_bytes:,} bytes of flash on the {self.board.name} ({parts}): {remedy}"
        )


def study_sources(lock: Lock, models: Path, board: Chip | None, flash_budget: int | None = None) -> dict[str, str]:
    """For `board`, or in plain C alone. Models get the fastest kernels that leave room for the serial firmware,
    or that keep the study's own code within `flash_budget`."""
    own = (file for wiring in tables.wirings(lock).values() for file in wiring.files)
    files = resources.sources(resources.RUNTIME / "core", "*.[ch]") | resources.texts(own) | study_tables(lock)
    if lock.helper and board:  # for firmware that splits its symbols itself
        files |= resources.sources(resources.RUNTIME / "shares", "*.[ch]")

    room = Room.of(lock, board, flash_budget) if board else None
    if ranks := rankings({tables.symbols(lock)[name]: measure for name, measure in lock.measures.items()}):
        try:
            files |= emit(ranks, models, board, room.for_models if room else None).files
        except NoRoom as error:
            assert room is not None
            raise room.refusal(str(error)) from None
    return files


def study_tables(lock: Lock) -> dict[str, str]:
    wired, words = tables.wirings(lock), tables.identifiers(lock.measures)
    measures = [
        {
            "identifier": words[name],
            "symbol": symbol,
            "digest": lock.digests[name] if name in lock.releases else None,
            "is_shared": name in lock.shared,
            "is_sums": name in lock.shared and bool(lock.releases[name].sums),
            "state_words": tables.state_words(wired[name]),
        }
        for name, symbol in tables.symbols(lock).items()
    ]
    table = tables.study_table(lock, {name: wiring.settings for name, wiring in wired.items()})
    columns = tables.identifiers(lock.columns).values()
    own = {file.name for wiring in wired.values() for file in wiring.files if file.suffix == ".h"}
    headers = ["hc_device.h", "hc_summary.h", *sorted(own)]  # They declare what the tables name.
    header = render(
        "hc_this_study.h", lock=lock, columns=columns, measures=measures, headers=headers, padding=tables.padding(lock)
    )
    source = definition(table, static=False)
    return header | render("hc_this_study.c", lock=lock, state_size=tables.state_size(lock), tables=source)


@dataclass(frozen=True)
class Kernel:
    """A pure C function `void symbol(const uint8_t *in, uint8_t *out)`, with the host's answers to some inputs."""

    name: str
    symbol: str
    in_size: int
    out_size: int
    inputs: tuple[bytes, ...]
    expected: tuple[bytes, ...]


@dataclass(frozen=True)
class Program:
    files: Mapping[str, str]  # a flat folder: name to text
    kernels: tuple[Kernel, ...] = ()
    has_study: bool = False
    study_name: int = 0  # what a device files the study's budget under


@dataclass(frozen=True)
class Benchmark:
    """A pure function that a board can time and compare with the host."""

    title: str
    suffix: str  # of its C name
    body: str  # C statements, with `measure`, `in` and `out` in scope
    out_size: int
    inputs: tuple[bytes, ...]


def program_of(
    lock: Lock, models: Path, board: Chip, flash_budget: int | None, benchmarks: Mapping[str, tuple[int, Benchmark]]
) -> Program:
    """`benchmarks` go by their C names, each with its measure's number."""
    wrappers = render("hc_kernels.h", kernels=benchmarks) | render("hc_kernels.c", kernels=benchmarks)
    sources = study_sources(lock, models, board, flash_budget) | wrappers
    host = native.load(study_sources(lock, models, None) | wrappers)
    kernels = tuple(_kernel(host, b.title, symbol, b.inputs, b.out_size) for symbol, (_, b) in benchmarks.items())
    return Program(sources, kernels, has_study=True, study_name=tables.name_hash(lock))


def model_program(models: Mapping[str, Path], board: Board, inputs: NDArray[np.int8] | None = None) -> Program:
    """`.tflite` files by the name to show, with the same `inputs` for all, or else seeded random ones."""
    networks = {f"model{number}": read_model(path.read_bytes()) for number, path in enumerate(models.values())}
    try:
        sources = generate(networks, board, board.flash_bytes - board.firmware_bytes).files
    except OverBudget as error:
        raise TooBig(f"the model does not fit the {board.name}: {error}") from None
    host = native.load(generate(networks, None).files)
    kernels = []
    for name, (symbol, network) in zip(models, networks.items(), strict=True):
        random = np.random.default_rng(0).integers(-128, 128, (_MODEL_SAMPLES, network.input_size), np.int8)
        rows = tuple(row.tobytes() for row in (random if inputs is None else inputs))
        kernels.append(_kernel(host, name, f"{symbol}_infer", rows, network.output_size))
    return Program(sources, tuple(kernels))


def _kernel(host: native.Library, name: str, symbol: str, inputs: tuple[bytes, ...], out_size: int) -> Kernel:
    def run(data: bytes) -> bytes:
        getattr(host, symbol)(bytearray(data), out := bytearray(out_size))
        return bytes(out)

    return Kernel(name, symbol, len(inputs[0]), out_size, inputs, tuple(map(run, inputs)))


class NoRoom(HushcountError):
    """A study's networks do not fit. The message is the remedy."""


@dataclass(frozen=True)
class Emitted:
    files: dict[str, str]  # file name to text; hc_rankers.h declares each `<key>_ranker`
    flash_bytes: int  # an upper estimate for models, kernels and tables, without hc_rank.c
    networks: dict[str, str]  # the hash of each model in the image to its name: `<name>_infer` in `<name>.h`


def emit(rankings: Mapping[str, Ranking], models: Path, board: Chip | None, flash_budget: int | None) -> Emitted:
    """C that defines `const hc_ranker <key>_ranker` for each key, which must be a C identifier."""
    networks = {
        digest: load_model(models, digest, ranking.bins)
        for ranking in rankings.values()
        for digest in ranking.model_hashes
    }
    try:
        return _emit(rankings, networks, board, flash_budget)
    except OverBudget:
        emitted = _as_many_as_fit(rankings, networks, board, flash_budget)
    notice(
        f"Only {len(emitted.networks)} of {len(networks)} networks fit{f' the {board.name}' if board else ''}. "
        "The other scenarios compare with their cut points, which gives the same rank for every week."
    )
    return emitted


def _as_many_as_fit(
    rankings: Mapping[str, Ranking], networks: dict[str, Network], board: Chip | None, flash_budget: int | None
) -> Emitted:
    """Leave a network out only where that changes no rank, so that `rank` still agrees with the device."""
    needed = {
        scenario.model
        for ranking in rankings.values()
        for scenario in ranking.scenarios
        if scenario.model and not equals_cuts(ranking, scenario, networks[scenario.model])
    }
    order = sorted(networks, key=lambda digest: digest not in needed)
    best, fewest, most = None, max(len(needed), 1), len(order) - 1
    while fewest <= most:
        count = (fewest + most) // 2
        try:
            best = _emit(rankings, {digest: networks[digest] for digest in order[:count]}, board, flash_budget)
            fewest = count + 1
        except OverBudget:
            most = count - 1
    if best is None:
        raise NoRoom(
            f"the {flash_budget or 0:,} bytes of flash that are left do not hold {max(len(needed), 1)} of this study's "
            'networks; prune them (`compress = true`), choose fewer `scenarios`, or set method = "cuts"'
        )
    return best


def _emit(
    rankings: Mapping[str, Ranking], networks: Mapping[str, Network], board: Chip | None, flash_budget: int | None
) -> Emitted:
    names = {digest: f"hc_peers{index}" for index, digest in enumerate(networks)}
    scenarios = [scenario for ranking in rankings.values() for scenario in ranking.scenarios]
    cuts = sum(len(scenario.cuts) for scenario in scenarios if scenario.model not in names)
    table_bytes = _RANKER_BYTES * len(rankings) + _SCENARIO_BYTES * len(scenarios) + _CUT_BYTES * cuts
    folder = Folder({}, 0)
    if networks:
        budget = None if flash_budget is None else flash_budget - table_bytes
        folder = generate({names[digest]: network for digest, network in networks.items()}, board, budget)
    own = {"hc_rankers.h": _rankers_header(rankings), "hc_rankers.c": _rankers_source(rankings, names)}
    return Emitted(folder.files | own, folder.flash_bytes + table_bytes, names)


def _rankers_header(rankings: Mapping[str, Ranking]) -> str:
    lines = ["/* Generated by hushcount. */", "#ifndef HC_RANKERS_H", "#define HC_RANKERS_H", ""]
    lines += ['#include "hc_rank.h"', "", "#ifdef __cplusplus", 'extern "C" {', "#endif", ""]
    lines += [f"extern const hc_ranker {key}_ranker;" for key in rankings]
    return "\n".join([*lines, "", "#ifdef __cplusplus", "}", "#endif", "#endif", ""])


def _rankers_source(rankings: Mapping[str, Ranking], names: Mapping[str, str]) -> str:
    lines = ["/* Generated by hushcount. */", '#include "hc_rankers.h"', ""]
    lines += [*(f'#include "{name}.h"' for name in names.values()), ""]
    infers = {digest: f"{name}_infer" for digest, name in names.items()}
    lines += [definition(ranker_table(key, each, infers), static=False) for key, each in rankings.items()]
    return "\n".join(lines)


def load_model(folder: Path, digest: str, bins: int) -> Network:
    """A board gets only a model that a donor's computer would run too."""
    rank_layers(stored_in(folder), digest, bins)
    return read_model(read_stored(folder, digest))


def true_bins(scenario: Scenario, aggregates: Integers) -> Integers:
    """The right answers, which networks and compiled code are checked against: how many cuts lie strictly below."""
    return np.searchsorted(scenario.cuts, aggregates, side="left")


def equals_cuts(ranking: Ranking, scenario: Scenario, network: Network) -> bool:
    """Whether the network gives the same bin as the cut points on every possible week.

    Carried days sum to seven times the level of their mean. If the cuts lie on that grid and each first-layer
    neuron weighs all days alike, the 256 levels are all the cases that there are.
    """
    layers = [step for step in network.steps if isinstance(step, Dense)]
    if (ranking.aggregate, ranking.inputs) != ("mean", "carried"):
        return False
    levels = np.arange(TOP_LEVEL + 1)
    grid = scenario.origin + scenario.step * levels
    if np.ptp(layers[0].weights, axis=1).any() or not np.isin(scenario.cuts, grid[:-1]).all():
        return False
    scores = forward(layers, np.repeat(levels[:, None] - 128, WEEK, axis=1))
    return np.array_equal(scores.argmax(axis=1), true_bins(scenario, grid))
