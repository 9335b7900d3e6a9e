"""From `.tflite` files to the folder of sources that they compile to."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hushcount.base import licence, outputs, resources
from hushcount.base.errors import HushcountError
from hushcount.base.tflite.flatbuffer import MAX_BYTES, ModelError
from hushcount.boards import Chip
from hushcount.compiler.network import End, Network, Steps
from hushcount.compiler.operators import read_model
from hushcount.compiler.selection import TARGETS, Allowance, Choices, choose
from hushcount.compiler.stage import Buffers, Pipeline

_MAX_NAME_LENGTH = 64
# A header of one of these names would hide the system's from every file that sees the folder.
_SYSTEM_HEADERS = {
    "assert", "complex", "ctype", "endian", "errno", "features", "fenv", "float", "immintrin", "inttypes", "limits",
    "locale", "math", "newlib", "setjmp", "signal", "stdarg", "stdbool", "stddef", "stdint", "stdio", "stdlib",
    "string", "strings", "time", "unistd", "wchar",
}  # fmt: skip
BANNER = "/* Written by hushcount compile. Do not edit: compile the model again."
_HEADER = """
 *
 * The network {shape}, bit-exact with TensorFlow Lite Micro.
 * At either end, real = SCALE * (value - ZERO_POINT). The last dimension of a shape varies fastest. */
#ifndef {macro}_INFER_H
#define {macro}_INFER_H

#include <stdint.h>

{ends}
/* Bytes of working memory. */
#define {macro}_ARENA_SIZE {arena}

#ifdef __cplusplus
extern "C" {{
#endif

/* Reentrant, and uses only the stack, which must have room for the arena. `in` and `out` need no alignment and must
 * not overlap. The time taken depends on the input. */
void {name}_infer(const int8_t *in, int8_t *out);

/* The same in the caller's arena, such as a `static int32_t arena[{macro}_ARENA_SIZE / 4]`. It must be
 * aligned to 4 bytes and apart from `in` and `out`. Nothing is kept in it between calls. */
void {name}_infer_in(const int8_t *in, int8_t *out, void *arena);

#ifdef __cplusplus
}}
#endif
#endif
"""
_ELSE = """\
#else /* The same for any other processor. */

#ifdef HC_MLP_M0
#warning "This was compiled for another core, so it runs as slower plain C. Run hushcount compile with your --core."
#endif
"""
_MAX_SAMPLES = 10_000


@dataclass(frozen=True)
class Folder:
    files: dict[str, str]  # file name to text
    # Upper bounds for a build with -Os or -O2, made without the compiler. They are 0 with no chip.
    flash_bytes: int = 0
    stack_bytes: int = 0  # with the tuned kernels or the plain C
    # For a chip: how each network is run, and how else they could be.
    plans: dict[str, tuple[Steps, Pipeline]] = field(default_factory=dict, repr=False, compare=False)
    choices: Choices | None = field(default=None, repr=False, compare=False)


def generate(
    networks: Mapping[str, Network], board: Chip | None, flash_budget: int | None = None, ram_budget: int | None = None
) -> Folder:
    """Sources that define `NAME_infer` for each named network, for a board or (with None) in plain C alone.

    They use the fastest kernels that fit `flash_budget`, or raise `OverBudget`. With none, they balance speed and size.
    `ram_budget` bounds `stack_bytes` likewise.
    """
    _check_names(networks)
    simplified = [network.simplified() for network in networks.values()]
    portable = [_portable(steps) for steps in simplified]
    allowances, plain_bytes = (
        list(map(Allowance.of, networks.values())),
        max((each.stack_bytes for each in portable), default=0),
    )
    choices = Choices(simplified, board, allowances, plain_bytes) if board else None
    tuned = choose(choices, flash_budget, ram_budget) if choices else portable
    files = {}
    for (name, network), *pipelines in zip(networks.items(), tuned, portable, strict=True):
        macro, shape = name.upper(), " -> ".join(map(str, network.widths))
        ends = _ends(f"{macro}_INPUT", network.inputs) + _ends(f"{macro}_OUTPUT", network.outputs)
        arena = 4 * max(1, *(each.arena.words for each in pipelines))  # C has no empty arrays.
        files[f"{name}.h"] = BANNER + _HEADER.format(name=name, macro=macro, ends=ends, arena=arena, shape=shape)
    files |= _runtime_files(tuned + portable)
    plain = {name: _definition(name, each) for name, each in zip(networks, portable, strict=True)}
    if board is None:
        return Folder(files | {f"{name}.c": _body(name, text) for name, text in plain.items()})

    target = TARGETS[board.core.kernels]
    where = f"#ifdef HC_MLP_{target.isa.name}\n\n"  # hc_mlp_target.h defines it where the kernels can be assembled.
    for name, pipeline in zip(networks, tuned, strict=True):
        files[f"{name}.c"] = _body(name, f"{where}{_definition(name, pipeline)}\n{_ELSE}{plain[name]}\n#endif\n")
        if routines := "\n".join(routine.text for routine in pipeline.routines):
            files[f"{name}_kernels.S"] = f'{BANNER} */\n#include "hc_mlp_thumb.h"\n{where}{routines}\n#endif\n'
    stack_bytes = max((pipeline.stack_bytes for pipeline in tuned + portable), default=0)
    plans = dict(zip(networks, zip(simplified, tuned, strict=True), strict=True))
    return Folder(files, target.flash_bytes(tuned), stack_bytes, plans, choices)


def _portable(steps: Steps) -> Pipeline:
    return Pipeline(tuple(step.portable_stage() for step, _ in steps), tuple(step.sources for step, _ in steps))


def _check_names(names: Iterable[str]) -> None:
    taken = set()
    for name in names:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or len(name) > _MAX_NAME_LENGTH:
            rule = f"a letter and then letters, digits or _, {_MAX_NAME_LENGTH} at most"
            raise HushcountError(f"{name!r} cannot name a C function; use {rule}")
        if name.lower() in _SYSTEM_HEADERS or name.lower().startswith("hc_mlp"):
            raise HushcountError(f"the name {name!r} belongs to a C header or to the kernels; choose another")
        if name.lower() in taken:
            raise HushcountError(f"two models are named {name!r}, if case is ignored; give each its own name")
        taken.add(name.lower())


def _runtime_files(pipelines: Iterable[Pipeline]) -> dict[str, str]:
    """The kernels that the pipelines use, and whatever those include."""
    pending = {"hc_mlp.h", "hc_mlp_target.h", *(stage.kernel.file for each in pipelines for stage in each.stages)}
    pending |= {"hc_mlp_thumb.h" for each in pipelines if each.routines}
    files: dict[str, str] = {}
    kernels = resources.sources(resources.RUNTIME, "hc_mlp*")
    while pending:
        name = pending.pop()
        files[name] = kernels[name]
        pending |= set(re.findall(r'^#include "(.+)"', files[name], re.M)) - files.keys()
    return dict(sorted(files.items()))


def _ends(prefix: str, ends: Sequence[End]) -> str:
    """Several inputs, or outputs, lie one after another in one buffer."""
    lines, offset = [], 0
    for number, end in enumerate(ends):
        own = f"{prefix}{number}" if len(ends) > 1 else prefix
        scale = np.format_float_scientific(np.float32(end.scale), trim="0")
        name = re.sub(r"\W", "_", end.name, flags=re.ASCII) + ": " if end.name else ""
        kind, advice = ("uint8", ". Keep it in uint8_t, and cast the pointer.") if end.unsigned else ("int8", "")
        lines += [f"/* {name}{kind} of shape {end.shape}{advice} */"]
        lines += [f"#define {own}_IS_UINT8 1"] * end.unsigned
        lines += [f"#define {own}_OFFSET {offset}"] * (len(ends) > 1)
        lines += [f"#define {own}_SIZE {end.size}", f"#define {own}_SCALE {scale}f"]
        lines += [f"#define {own}_ZERO_POINT ({end.zero_point})"]
        offset += end.size
    lines += [f"#define {prefix}_SIZE {offset}"] * (len(ends) > 1)
    return "\n".join(lines) + "\n"


def _body(name: str, text: str) -> str:
    return f'{BANNER} */\n#include "{name}.h"\n\n#include "hc_mlp.h"\n#include "hc_mlp_target.h"\n\n{text}'


def _definition(name: str, pipeline: Pipeline) -> str:
    """The tables, `NAME_infer` and `NAME_infer_in`."""
    tables, calls = stage_code(name, pipeline)
    statements = "".join(f"    {line}\n" for lines in calls for line in lines)
    words = pipeline.arena.words
    own = f"    int32_t arena[{words}];\n" if words else ""
    given = "    int32_t *arena = memory;\n" if words else "    (void)memory;\n"
    # The calls stand twice so that NAME_infer costs no call more. The linker drops the function that is not used.
    functions = [
        f"void {name}_infer(const int8_t *in, int8_t *out)\n{{\n{own}{statements}}}\n",
        f"void {name}_infer_in(const int8_t *in, int8_t *out, void *memory)\n{{\n{given}{statements}}}\n",
    ]
    return "\n".join(tables + functions)


def stage_code(name: str, pipeline: Pipeline) -> tuple[list[str], list[list[str]]]:
    """All the tables, and each stage's statements. These use `in`, `out` and `int32_t *arena`."""
    tables = [f'#include "{file}"\n' for file, *_ in sorted(pipeline.kernels) if file.endswith(".h")]
    arena, pointers, calls = pipeline.arena, ["in"], []
    for index, (stage, sources) in enumerate(zip(pipeline.stages, pipeline.wiring, strict=True)):
        if index == len(pipeline.stages) - 1:
            pointers.append("out")
        else:
            words = f"(arena + {arena.results[index]})"
            pointers.append(words if stage.gives_sums else f"(int8_t *){words}")
        at = Buffers(tuple(pointers[each] for each in sources), pointers[-1], f"(arena + {arena.scratch[index]})")
        written = stage.code(f"{name}_stage{index + 1}", at)
        tables += written.tables
        calls.append(written.calls)
    return tables, calls


def load_model(path: Path) -> Network:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        return read_model(data)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


def load_inputs(path: Path, network: Network) -> NDArray[np.int8]:
    try:
        rows = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise HushcountError(f"{path} is not a whole .npy array of numbers; save it with numpy.save") from error
    size = network.input_size
    dtype = "uint8" if network.inputs[0].unsigned else "int8"
    if rows.dtype != dtype or not rows.size or size not in (rows.size, np.prod(rows.shape[1:])):
        raise HushcountError(f"{path} holds {rows.dtype} of shape {rows.shape}; the model takes rows of {size} {dtype}")
    if rows.size > _MAX_SAMPLES * size:
        raise HushcountError(f"{path} has more than {_MAX_SAMPLES:,} rows; give a sample of them")
    return np.array(rows).view(np.int8).reshape(-1, size)


def save(folder: Folder, destination: Path) -> None:
    """A file of the same name is replaced only if the compiler wrote it."""
    generated = outputs.OutputKind("C that hushcount wrote", lambda path: BANNER.encode() in outputs.head(path)[:200])
    kernels = outputs.OutputKind("one of hushcount's kernels", lambda path: b"hc_mlp" in path.read_bytes().lower())
    kinds = {name: generated if text.startswith(BANNER) else kernels for name, text in folder.files.items()}
    outputs.write_folder(destination, licence.added_to(folder.files, destination), lambda n: kinds.get(n, licence.KIND))
