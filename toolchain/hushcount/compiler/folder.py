"""The folder of sources that a set of networks compiles to."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from hushcount.base import resources
from hushcount.base.errors import HushcountError
from hushcount.boards import Chip
from hushcount.compiler import source
from hushcount.compiler.allowance import Allowance
from hushcount.compiler.kernels.targets import TARGETS
from hushcount.compiler.network import Network, Steps
from hushcount.compiler.selection import Choices, choose
from hushcount.compiler.stage import Pipeline

_MAX_NAME_LENGTH = 64
# A header of one of these names would hide the system's from every file that sees the folder.
_SYSTEM_HEADERS = {
    "assert", "complex", "ctype", "endian", "errno", "features", "fenv", "float", "immintrin", "inttypes", "limits",
    "locale", "math", "newlib", "setjmp", "signal", "stdarg", "stdbool", "stddef", "stdint", "stdio", "stdlib",
    "string", "strings", "time", "unistd", "wchar",
}  # fmt: skip


@dataclass(frozen=True)
class Folder:
    files: dict[str, str]  # file name to text
    # Upper bounds for a build with -Os or -O2, made without the compiler. They are 0 with no chip.
    flash_bytes: int = 0
    stack_bytes: int = 0  # with the tuned kernels or the plain C
    # For a chip: how each network is run, and how else they could be.
    plans: dict[str, tuple[Steps, Pipeline]] = field(default_factory=dict, repr=False, compare=False)
    choices: Choices | None = field(default=None, repr=False, compare=False)


def generate(networks: Mapping[str, Network], board: Chip | None, flash_budget: int | None = None) -> Folder:
    """Sources that define `NAME_infer` for each named network, for a board or (with None) in plain C alone.

    They use the fastest kernels that fit `flash_budget`, or raise `OverBudget`. Without one, they balance speed and
    size.
    """
    _check_names(networks)
    simplified = [network.simplified() for network in networks.values()]
    portable = [_portable(steps) for steps in simplified]
    choices = Choices(simplified, board, [Allowance.of(network) for network in networks.values()]) if board else None
    tuned = choose(choices, flash_budget) if choices else portable
    files = {
        f"{name}.h": source.header(name, network, max(each.arena.words for each in pipelines))
        for (name, network), *pipelines in zip(networks.items(), tuned, portable, strict=True)
    }
    files |= _runtime_files(tuned + portable)

    if board is None:
        return Folder(
            files | {f"{name}.c": source.body(name, each) for name, each in zip(networks, portable, strict=True)}
        )
    target = TARGETS[board.core.kernels]
    for name, pipeline, plain in zip(networks, tuned, portable, strict=True):
        files[f"{name}.c"] = source.body(name, plain, (target.macro, pipeline))
        if pipeline.routines:
            files[f"{name}_kernels.S"] = source.assembly(target.macro, pipeline)
    stack_bytes = max((pipeline.stack_bytes for pipeline in tuned + portable), default=0)
    plans = dict(zip(networks, zip(simplified, tuned, strict=True), strict=True))
    return Folder(files, target.flash_bytes(tuned), stack_bytes, plans, choices)


def _portable(steps: Steps) -> Pipeline:
    return Pipeline(tuple(step.portable_stage() for step, _ in steps), tuple(step.sources for step, _ in steps))


def _check_names(names: Iterable[str]) -> None:
    taken = set()
    for name in names:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or len(name) > _MAX_NAME_LENGTH:
            raise HushcountError(
                f"{name!r} cannot name a C function; use a letter and then letters, digits or _, "
                f"{_MAX_NAME_LENGTH} at most"
            )
        if name.lower() in _SYSTEM_HEADERS or name.lower().startswith("hc_mlp"):
            raise HushcountError(f"the name {name!r} belongs to a C header or to the kernels; choose another")
        if name.lower() in taken:
            raise HushcountError(f"two models are named {name!r}, if case is ignored; give each its own name")
        taken.add(name.lower())


def _runtime_files(pipelines: Iterable[Pipeline]) -> dict[str, str]:
    """The kernels that the pipelines use, and whatever those include."""
    pending = {
        "hc_mlp.h",
        "hc_mlp_target.h",
        *(stage.kernel.file for pipeline in pipelines for stage in pipeline.stages),
        *("hc_mlp_thumb.h" for pipeline in pipelines if pipeline.routines),
    }
    files: dict[str, str] = {}
    kernels = resources.sources(resources.RUNTIME, "hc_mlp*")
    while pending:
        name = pending.pop()
        files[name] = kernels[name]
        pending |= set(re.findall(r'^#include "(.+)"', files[name], re.M)) - files.keys()
    return dict(sorted(files.items()))
