from __future__ import annotations

import re
from collections.abc import Container
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from hushcount import boards
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.printing import print_json, print_table

if TYPE_CHECKING:
    from hushcount.compiler.cost import Cost, LayerCost


_LARGE_STACK = 4096
_FORMS = {"smallest": "The smallest", "least_ram": "The least RAM", "fastest": "The fastest"}
_LITTLE_SAVED = 0.9


def compile_command(
    models: list[Path] = typer.Argument(help="Int8 .tflite files. Several share one copy of the kernels."),
    output: Path = typer.Option(..., "--output", "-o", help="The folder to write."),
    core: str | None = typer.Option(None, help=f"{', '.join(boards.CORES)}."),
    board_name: str | None = typer.Option(None, "--board", help=f"In place of --core: {' or '.join(boards.NAMES)}."),
    names: list[str] | None = typer.Option(
        None, "--name", help="Defines NAME_infer. Give one for each model.", show_default="the file's name"
    ),
    flash_budget: int | None = typer.Option(
        None, min=0, help="Use the fastest kernels within these bytes of flash.", show_default="a balance"
    ),
    ram_budget: int | None = typer.Option(
        None, min=0, help="Use the fastest kernels within these bytes of RAM.", show_default="a balance"
    ),
    hop: int | None = typer.Option(
        None, help="Also define NAME_step, which slides the window by so many positions and reuses what it can."
    ),
    inputs: Path | None = typer.Option(
        None, help="A .npy of int8 or uint8 rows on which to count cycles.", show_default="random rows"
    ),
    json: bool = typer.Option(False, "--json", help="Print the figures as JSON."),
) -> None:
    """Compile .tflite models to C that is bit-exact with TensorFlow Lite Micro, and print what it costs."""
    from hushcount.compiler.cost import measure, sample_inputs
    from hushcount.compiler.folder import generate, load_inputs, load_model, save

    board = boards.chip(core, board_name)
    names = names or [re.sub(r"\W", "_", model.stem) for model in models]
    if not len(models) == len(names) == len(set(names)):
        raise HushcountError(f"each model needs its own --name, but {len(models)} are named {', '.join(names)}")
    networks = {name: load_model(model) for name, model in zip(names, models, strict=True)}
    rows = {name: load_inputs(inputs, each) if inputs else sample_inputs(each) for name, each in networks.items()}
    folder = generate(networks, board, flash_budget, ram_budget, hop)
    cost = measure(folder, board, rows)
    save(folder, output)

    flash_bytes, stack_bytes = cost.flash_bytes, cost.stack_bytes
    tuned_stack = max(each.stack_bytes for each in cost.models.values() or [plan for _, plan in folder.plans.values()])
    for memory, needed, present in [("flash", flash_bytes, board.flash_bytes), ("RAM", tuned_stack, board.ram_bytes)]:
        if needed > present:
            notice(f"Warning: this does not fit the {board.name}, which has only {present:,} bytes of {memory}.")
    for model, network in zip(models, networks.values(), strict=True):
        if not network.runs_on_micro:
            notice(
                f"TensorFlow Lite Micro cannot run {model} correctly: a free batch size left a dilation or a Dense "
                "over time unresolved. The C computes those layers as Keras defines them. To compare the two, "
                "convert with Input(batch_size=1)."
            )
    for name in networks if hop else ():
        if (
            folder.plans[f"{name}_step"][1].cycles / folder.stepped[name].calls
            > _LITTLE_SAVED * folder.plans[name][1].cycles
        ):
            notice(
                f"The hop saves {name} little: only convolutions and pooling along the input's first axis can reuse "
                "their work, and only away from their padding."
            )

    if json:
        facts = {"board": board.name if board_name else None, "core": board.core.name, "files": sorted(folder.files)}
        print_json(facts | {"emulated": bool(cost.models), **asdict(cost)})
        return
    print(f"Wrote {len(folder.files)} files to {output} for the {board.name}.")
    for name, own in cost.layers.items():
        _print_layers(name, own)
    if cost.models:
        _print_cycles(cost.models, networks, board, str(inputs or "random inputs (see --inputs)"))
    print(f"Flash: {flash_bytes:,} bytes. RAM: {stack_bytes:,} bytes, all of it stack.")
    if tuned_stack < 0.9 * stack_bytes:
        print(f"That is enough for the plain C too. The assembly takes {tuned_stack:,}.")
    if stack_bytes > _LARGE_STACK:
        name = max(networks, key=lambda name: folder.plans[name][1].stack_bytes)
        print(f"To keep most of that off the stack, give {name}_infer_in an arena of {name.upper()}_ARENA_SIZE bytes.")
    for name, size in cost.state_bytes.items():
        print(f"{name}_step also needs {size:,} bytes of state, which you keep and {name}_reset makes fresh.")
    if cost.other_forms:
        forms = [
            [_FORMS[title], form.flash_budget, form.ram_budget, f"{form.cycles:.2f} times"]
            for title, form in cost.other_forms.items()
        ]
        print_table(["Other forms", "--flash-budget", "--ram-budget", "Estimated cycles"], forms)


def _print_layers(name: str, layers: list[LayerCost]) -> None:
    rows = []
    for number, each in enumerate(layers, 1):
        mark = "~" * each.apportioned
        cycles = "" if each.cycles is None else f"{mark}{each.cycles:,}"
        shape = "x".join(map(str, each.shape))
        rows.append([number, each.layer, shape, cycles, f"{mark}{each.flash_bytes:,}", f"{each.ram_bytes:,}"])
    print_table(["", f"Layer of {name}", "Live outputs", "Cycles", "Flash", "RAM"], rows)
    if any(each.apportioned for each in layers):
        print("~ One call runs several layers, so its figures are divided by their multiplications.")


def _print_cycles(costs: dict[str, Cost], models: Container[str], board: boards.Chip, sample: str) -> None:
    headings, rows = ["Function", "Mean cycles", "Most cycles"], []
    for name, cost in costs.items():
        rows.append([f"{name}_infer" if name in models else name, f"{cost.mean_cycles:,}", f"{cost.most_cycles:,}"])
        if isinstance(board, boards.Board):
            means = [each for each in (cost.mean_cycles, cost.mean_cycles_with_waits) if each]
            times = [f"{1000 * each / board.clock_hz:.3f}" for each in means]
            rows[-1].append(f"{means[1]:,}" if len(means) > 1 else "too long to trace")
            rows[-1].append(" to ".join(times) if len(times) > 1 else f"at least {times[0]}")
            headings[3:] = ["Mean with waits", f"ms at {board.clock_hz // 10**6} MHz"]
    print_table(headings, rows)
    print(f"Cycles are modelled in an emulator, on {sample}, at zero wait states.")
    if any(cost.mean_cycles_with_waits for cost in costs.values()):
        print("The mean with waits adds those of this chip's flash. Times span the two means.")
