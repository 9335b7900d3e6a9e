"""From `.tflite` files to the folder of sources that they compile to."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hushcount.base import licence, outputs, resources
from hushcount.base.errors import HushcountError
from hushcount.base.tflite.flatbuffer import MAX_BYTES, ModelError
from hushcount.boards import Chip
from hushcount.compiler.hopping import STATE_BYTES, hopping
from hushcount.compiler.network import End, Network, Steps
from hushcount.compiler.operators import read_model
from hushcount.compiler.selection import TARGETS, Allowance, Choices, choose
from hushcount.compiler.stage import Buffers, Pipeline, in_state

_MAX_NAME_LENGTH = 64
# A header of one of these names would hide the system's from every file that sees the folder.
_SYSTEM_HEADERS = {
    "assert", "complex", "ctype", "endian", "errno", "features", "fenv", "float", "immintrin", "inttypes", "limits",
    "locale", "math", "newlib", "setjmp", "signal", "stdarg", "stdbool", "stddef", "stdint", "stdio", "stdlib",
    "string", "strings", "time", "unistd", "wchar",
}  # fmt: skip
_MARK = "Written by hushcount compile. Do not edit: compile the model again."
BANNER = f"/* {_MARK}"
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
{sizes}
#ifdef __cplusplus
extern "C" {{
#endif

/* Reentrant, and uses only the stack, which must have room for the arena. `in` and `out` need no alignment and must
 * not overlap. The time taken depends on the input. */
void {name}_infer(const int8_t *in, int8_t *out);

/* The same in the caller's arena, such as a `static int32_t arena[{macro}_ARENA_SIZE / 4]`. It must be
 * aligned to 4 bytes and apart from `in` and `out`. Nothing is kept in it between calls. */
void {name}_infer_in(const int8_t *in, int8_t *out, void *arena);
{functions}
#ifdef __cplusplus
}}
#endif
#endif
"""
_STATE_SIZE = """
/* Bytes that {name}_step keeps between calls. */
#define {macro}_STATE_SIZE {size}
"""
_HOP_SIZES = """
/* The positions by which {name}_step slides the window, and their bytes. */
#define {macro}_HOP {hop}
#define {macro}_STEP_INPUT_SIZE {size}
"""
_STATE_FUNCTIONS = """
/* Make a state fresh, such as a `static int32_t state[{macro}_STATE_SIZE / 4]`, before its first step.
 * It must be aligned to 4 bytes, and apart from `in`, `out` and the arena. Each stream needs its own. */
void {name}_reset(void *state);

/* {promise} */
void {name}_step(const int8_t *in, int8_t *out, void *state);
void {name}_step_in(const int8_t *in, int8_t *out, void *state, void *arena);
"""
_REMEMBERS = "Go on from the calls before, as TensorFlow Lite Micro does. {name}_infer starts afresh each time."
_SLIDES = """Take the window's next {macro}_HOP positions. From call number {calls} on, the window is full, and `out` is
 * what {name}_infer gives for it. Until then `out` means nothing."""
_CMAKE = """\
# SPDX-License-Identifier: Apache-2.0
{banner}
# Use it with add_subdirectory() and target_link_libraries(your_firmware {target}).
cmake_minimum_required(VERSION 3.13)
# The assembly must be built for the same processor as the C, and many toolchain files name it only for C.
if(NOT CMAKE_ASM_COMPILER_TARGET AND CMAKE_C_COMPILER_TARGET)
    set(CMAKE_ASM_COMPILER_TARGET ${{CMAKE_C_COMPILER_TARGET}})
endif()
project({target} C ASM)
string(TOUPPER "${{CMAKE_BUILD_TYPE}}" BUILD_TYPE)
set(CMAKE_ASM_FLAGS "${{CMAKE_C_FLAGS}} ${{CMAKE_C_FLAGS_${{BUILD_TYPE}}}} ${{CMAKE_ASM_FLAGS}}")

add_library({target} STATIC
{sources})
target_include_directories({target} PUBLIC ${{CMAKE_CURRENT_SOURCE_DIR}})
target_compile_features({target} PUBLIC c_std_99)
target_compile_options({target} PRIVATE -ffunction-sections -fdata-sections)
"""
_ELSE = """\
#else /* The same for any other processor. */

#ifdef HC_MLP_M0
#warning "This was compiled for another core, so it runs as slower plain C. Run hushcount compile with your --core."
#endif
"""
_LONG_ARRAY = re.compile(r"(/\*[^\n]*\n)?static const (?P<type>\w+) (?P<name>\w+)\[\] = (?P<values>\{\n[^;]*);\n")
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
    # What NAME_step runs, for each network that has one. With a hop it has its own plan, under NAME_step.
    stepped: dict[str, Network] = field(default_factory=dict, repr=False, compare=False)


def generate(
    networks: Mapping[str, Network],
    board: Chip | None,
    flash_budget: int | None = None,
    ram_budget: int | None = None,
    hop: int | None = None,
) -> Folder:
    """Sources that define `NAME_infer` for each named network, for a board or (with None) in plain C alone.

    They use the fastest kernels that fit `flash_budget`, or raise `OverBudget`. With none, they balance speed and size.
    `ram_budget` bounds `stack_bytes` and the state likewise.
    A network with state also gets `NAME_reset` and `NAME_step`, and with a `hop` those slide its window.
    """
    slid = {} if hop is None else {f"{name}_step": _hopping(each, hop, ram_budget) for name, each in networks.items()}
    _check_names(networks)
    every = {**networks, **slid}
    stepped = {name: each for name in networks if (each := slid.get(f"{name}_step", networks[name])).state}
    simplified = {name: network.simplified() for name, network in every.items()}
    tuned = portable = {name: _portable(steps) for name, steps in simplified.items()}
    choices = None
    if board:
        plain_bytes = max((each.stack_bytes for each in portable.values()), default=0)
        state_bytes = max((each.state_size for each in stepped.values()), default=0)
        choices = Choices([*simplified.values()], board, [*map(Allowance.of, every.values())], plain_bytes, state_bytes)
        tuned = dict(zip(every, choose(choices, flash_budget, ram_budget), strict=True))

    files, stack_bytes = _runtime_files([*tuned.values(), *portable.values()]), 0
    for name, network in networks.items():
        own = [name, f"{name}_step"] if slid else [name]
        pipelines = [each[key] for each in (tuned, portable) for key in own]
        arena = network.state_size + 4 * max(1, *(each.arena.words for each in pipelines))  # C has no empty arrays.
        stack_bytes = max(stack_bytes, *(network.state_size + each.stack_bytes for each in pipelines))
        files[f"{name}.h"] = _header(name, network, stepped.get(name), hop, arena)
        text = _definition(name, network, [portable[key] for key in own])
        if board:
            # hc_mlp_target.h defines this where the kernels can be assembled.
            where = f"#ifdef HC_MLP_{TARGETS[board.core.kernels].isa.name}\n\n"
            text = f"{where}{_definition(name, network, [tuned[key] for key in own])}\n{_ELSE}{text}\n#endif\n"
            if routines := "\n".join(each.text for each in sorted({one for key in own for one in tuned[key].routines})):
                files[f"{name}_kernels.S"] = f'{BANNER} */\n#include "hc_mlp_thumb.h"\n{where}{routines}\n#endif\n'
        files[f"{name}.c"] = _body(name, text)
    if board is None:
        return Folder(files, stepped=stepped)
    plans = {name: (simplified[name], tuned[name]) for name in every}
    flash_bytes = TARGETS[board.core.kernels].flash_bytes([*tuned.values()])
    return Folder(files, flash_bytes, stack_bytes, plans, choices, stepped)


def _hopping(network: Network, hop: int, ram_budget: int | None) -> Network:
    """Of what the plain C leaves of a budget, the state may take its usual size, or else half."""
    if ram_budget is None:
        return hopping(network, hop)
    left = ram_budget - _portable(network.simplified()).stack_bytes
    return hopping(network, hop, min(left, max(STATE_BYTES, left // 2)))


def _header(name: str, network: Network, stepped: Network | None, hop: int | None, arena: int) -> str:
    names, shape = {"name": name, "macro": name.upper()}, " -> ".join(map(str, network.widths))
    ends = _ends(f"{name.upper()}_INPUT", network.inputs) + _ends(f"{name.upper()}_OUTPUT", network.outputs)
    sizes = functions = ""
    if stepped:
        sizes = _STATE_SIZE.format(size=stepped.state_size, **names)
        sizes += _HOP_SIZES.format(hop=hop, size=stepped.input_size, **names) if hop else ""
        promise = (_SLIDES if hop else _REMEMBERS).format(calls=-(-network.input_size // stepped.input_size), **names)
        functions = _STATE_FUNCTIONS.format(promise=promise, **names)
    return BANNER + _HEADER.format(ends=ends, arena=arena, shape=shape, sizes=sizes, functions=functions, **names)


def _portable(steps: Steps) -> Pipeline:
    return Pipeline(tuple(step.portable_stage() for step, _ in steps), tuple(step.sources for step, _ in steps))


def _check_names(names: Collection[str]) -> None:
    taken = set()
    for name in names:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or len(name) > _MAX_NAME_LENGTH:
            rule = f"a letter and then letters, digits or _, {_MAX_NAME_LENGTH} at most"
            raise HushcountError(f"{name!r} cannot name a C function; use {rule}")
        if name.lower() in _SYSTEM_HEADERS or name.lower().startswith("hc_mlp"):
            raise HushcountError(f"the name {name!r} belongs to a C header or to the kernels; choose another")
        if name.lower() in taken:
            raise HushcountError(f"two models are named {name!r}, if case is ignored; give each its own name")
        if any(other.lower() == f"{name.lower()}_step" for other in names):
            raise HushcountError(f"the name {name}_step belongs to a function of {name}; choose another")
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


def _definition(name: str, network: Network, pipelines: Sequence[Pipeline]) -> str:
    """The tables and the functions. A second pipeline is that of a hop."""
    tables, calls = stage_code(name, pipelines[0])
    ends, state_words = "const int8_t *in, int8_t *out", network.state_size // 4
    words = pipelines[0].arena.words
    fresh = [f"int32_t *state = arena + {words};"] * bool(state_words)
    functions = _functions(f"{name}_infer", ends, words + state_words, [fresh, *calls])
    if len(pipelines) > 1:
        more, calls = stage_code(f"{name}_step", pipelines[1])
        tables += more
    if state_words or len(pipelines) > 1:
        given = ["int32_t *state = kept;"]
        functions.append(_function(f"{name}_reset(void *kept)", [given, calls[0]]))
        functions += _functions(f"{name}_step", f"{ends}, void *kept", pipelines[-1].arena.words, [given, *calls[1:]])
    return "\n".join([*_shared(tables), *functions])


def _shared(tables: Iterable[str]) -> Iterator[str]:
    """A long array that equals an earlier one becomes a name for it, as where a hop runs a layer at both ends."""
    names: dict[tuple[str, str], str] = {}
    for table in tables:
        if array := _LONG_ARRAY.fullmatch(table):
            first = names.setdefault((array["type"], array["values"]), array["name"])
            table = table if first == array["name"] else f"#define {array['name']} {first}\n"
        yield table


def _functions(name: str, parameters: str, words: int, calls: Sequence[list[str]]) -> list[str]:
    """With its own arena, and with the caller's. The calls stand twice so that the first costs no call more."""
    own, given = ([f"int32_t arena[{words}];"], ["int32_t *arena = memory;"]) if words else ([], ["(void)memory;"])
    return [
        _function(f"{name}({parameters})", [own, *calls]),
        _function(f"{name}_in({parameters}, void *memory)", [given, *calls]),
    ]


def _function(signature: str, calls: Sequence[list[str]]) -> str:
    statements = "".join(f"    {line}\n" for lines in calls for line in lines)
    # An output may be all padding, and a hop of the whole window keeps nothing.
    unused = (name for name in ("in", "state") if len(re.findall(rf"\b{name}\b", signature + statements)) == 1)
    statements += "".join(f"    (void){name};\n" for name in unused)
    return f"void {signature}\n{{\n{statements}}}\n"


def stage_code(name: str, pipeline: Pipeline) -> tuple[list[str], list[list[str]]]:
    """All the tables, and each stage's statements. These use `in`, `out`, and `int32_t *arena` and `*state`."""
    tables = [f'#include "{file}"\n' for file, *_ in sorted(pipeline.kernels) if file.endswith(".h")]
    arena, pointers, calls = pipeline.arena, ["in"], []
    for index, (stage, sources) in enumerate(zip(pipeline.stages, pipeline.wiring, strict=True)):
        if index == len(pipeline.stages) - 1:
            pointers.append("out")
        elif stage.kept_at is not None:
            pointers.append(in_state(stage.kept_at))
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
    """A file of the same name is replaced only if the compiler wrote it. A user's own CMakeLists.txt is left alone."""
    generated = outputs.OutputKind("C that hushcount wrote", lambda path: _MARK.encode() in outputs.head(path)[:200])
    kernels = outputs.OutputKind("one of hushcount's kernels", lambda path: b"hc_mlp" in path.read_bytes().lower())
    kinds = {name: generated if text.startswith(BANNER) else kernels for name, text in folder.files.items()}
    files, lists = licence.added_to(folder.files, destination), destination / "CMakeLists.txt"
    if not lists.exists() or (lists.is_file() and generated.recognises(lists)):
        files[lists.name], kinds[lists.name] = _cmake_lists(folder, destination, generated), generated
    outputs.write_folder(destination, files, lambda name: kinds.get(name, licence.KIND))


def _cmake_lists(folder: Folder, destination: Path, generated: outputs.OutputKind) -> str:
    """One library, which has a name for each model, and takes in those that were compiled here before."""
    sources = {name for name in folder.files if name.endswith((".c", ".S"))}
    for path in destination.glob("*.[cS]"):
        ours = re.fullmatch(r"\w+", path.stem, re.ASCII) and path.is_file()
        if ours and (path.name.startswith("hc_mlp") or generated.recognises(path)):
            sources.add(path.name)
    first, *others = sorted(name[:-2] for name in sources if name.endswith(".c") and not name.startswith("hc_mlp"))
    listed = "".join(f"    {name}\n" for name in sorted(sources))
    aliases = "".join(f"add_library({name}_model ALIAS {first}_model)\n" for name in others)
    return _CMAKE.format(banner=f"# {_MARK}", target=f"{first}_model", sources=listed) + aliases
