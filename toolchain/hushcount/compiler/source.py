"""The text of a network's header and C file."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from hushcount.compiler.network import End, Network
from hushcount.compiler.stage import Buffers, Pipeline

BANNER = "/* Written by hushcount compile. Do not edit: compile the model again."

_HEADER = """\
{banner}
 *
 * The network {shape}, bit-exact with TensorFlow Lite Micro.
 * At either end, real = SCALE * (value - ZERO_POINT). The last dimension of a shape varies fastest. */
#ifndef {macro}_INFER_H
#define {macro}_INFER_H

#include <stdint.h>

{ends}
/* Bytes of working memory. */
#define {macro}_ARENA_SIZE {arena_bytes}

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

_WARNING = """\
#ifdef HC_MLP_M0
#warning "This was compiled for another core, so it runs as slower plain C. Run hushcount compile with your --core."
#endif
"""


def header(name: str, network: Network, arena_words: int) -> str:
    macro = name.upper()
    return _HEADER.format(
        banner=BANNER,
        name=name,
        macro=macro,
        ends=_ends(f"{macro}_INPUT", network.inputs) + _ends(f"{macro}_OUTPUT", network.outputs),
        arena_bytes=4 * max(arena_words, 1),  # C has no empty arrays.
        shape=" -> ".join(map(str, network.widths)),
    )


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


def body(name: str, portable: Pipeline, tuned: tuple[str, Pipeline] | None = None) -> str:
    """A C file with the tuned pipeline wherever its macro is defined, or else the portable one."""
    text = definition(name, portable)
    if tuned:
        either = f"#ifdef {tuned[0]}\n\n{definition(name, tuned[1])}\n"
        text = f"{either}#else /* The same for any other processor. */\n\n{_WARNING}{text}\n#endif\n"
    return f'{BANNER} */\n#include "{name}.h"\n\n#include "hc_mlp.h"\n#include "hc_mlp_target.h"\n\n{text}'


def assembly(condition: str, pipeline: Pipeline) -> str:
    """The kernels that were written for this network's shapes."""
    routines = "\n".join(routine.text for routine in pipeline.routines)
    return f'{BANNER} */\n#include "hc_mlp_thumb.h"\n#ifdef {condition}\n\n{routines}\n#endif\n'


def definition(name: str, pipeline: Pipeline) -> str:
    """The tables, `NAME_infer` and `NAME_infer_in`."""
    tables, calls = code(name, pipeline)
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


def code(name: str, pipeline: Pipeline) -> tuple[list[str], list[list[str]]]:
    """All the tables, and each stage's statements. These use `in`, `out` and `int32_t *arena`."""
    tables = [f'#include "{file}"\n' for file, _ in sorted(pipeline.kernels) if file.endswith(".h")]
    arena, pointers, calls = pipeline.arena, ["in"], []
    for index, (stage, sources) in enumerate(zip(pipeline.stages, pipeline.wiring, strict=True)):
        if index == len(pipeline.stages) - 1:
            pointers.append("out")
        else:
            words = f"(arena + {arena.results[index]})"
            pointers.append(words if stage.gives_sums else f"(int8_t *){words}")
        at = Buffers(tuple(pointers[each] for each in sources), pointers[-1], f"(arena + {arena.scratch[index]})")
        written = stage.code(stage_name(name, index + 1), at)
        tables += written.tables
        calls.append(written.calls)
    return tables, calls


def stage_name(name: str, number: int) -> str:
    return f"{name}_stage{number}"
