"""The folder of sources that a set of networks compiles to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from hushcount.boards import Board
from hushcount.compiler.network import Dense, Network
from hushcount.errors import HushcountError


class OverBudget(HushcountError):
    """Even the smallest kernels take more flash than was allowed."""

    def __init__(self, smallest_bytes: int, flash_budget: int) -> None:
        super().__init__(
            f"the smallest form takes {smallest_bytes:,} bytes of flash, and the budget is {flash_budget:,}; "
            "raise the budget or shrink the model"
        )
        self.smallest_bytes = smallest_bytes


@dataclass(frozen=True)
class Folder:
    files: dict[str, str]  # file name to text
    flash_bytes: int  # an upper estimate


_KERNEL = """#include <stdint.h>
static void dense(const int8_t *in, int8_t *out, int inputs, int outputs, const int8_t *w, const int32_t *n,
                  int zero_point, int low, int high)
{
    for (int o = 0; o < outputs; o++, n += 3) {
        int32_t sum = n[0], right = n[2] < 0 ? -n[2] : 0;
        for (int i = 0; i < inputs; i++) sum += *w++ * in[i];
        int64_t y = ((int64_t)sum * (1 << (n[2] + right)) * n[1] + (1 << 30)) >> 31;
        if (right) y = (y + (1 << (right - 1)) - (y < 0)) >> right;
        y += zero_point;
        out[o] = (int8_t)(y < low ? low : y > high ? high : y);
    }
}
"""


def generate(networks: Mapping[str, Network], board: Board | None, flash_budget: int | None = None) -> Folder:
    files, source, size = {}, _KERNEL, 400
    for name, network in networks.items():
        declaration = f"void {name}_infer(const int8_t *in, int8_t *out)"
        files[f"{name}.h"] = f"#include <stdint.h>\n{declaration};\n"
        source += f"{declaration}\n{{\n"
        for index, layer in enumerate(network.steps):
            assert isinstance(layer, Dense)
            neurons = [int(v) for row in zip(layer.bias, layer.multiplier, layer.shift, strict=True) for v in row]
            last = index == len(network.steps) - 1
            source += f"static const int8_t w{index}[] = {{{str(layer.weights.ravel().tolist())[1:-1]}}};\n"
            source += f"static const int32_t n{index}[] = {{{str(neurons)[1:-1]}}};\n"
            source += "" if last else f"int8_t a{index}[{layer.outputs}];\n"
            source += f"dense({f'a{index - 1}' if index else 'in'}, {'out' if last else f'a{index}'}, {layer.inputs}, "
            source += f"{layer.outputs}, w{index}, n{index}, {layer.zero_point}, {layer.low}, {layer.high});\n"
            size += layer.weights.size + 12 * layer.outputs + 60
        source += "}\n"
    if flash_budget is not None and size > flash_budget:
        raise OverBudget(size, flash_budget)
    return Folder(files | {f"{next(iter(networks))}_model.c": source}, size)
