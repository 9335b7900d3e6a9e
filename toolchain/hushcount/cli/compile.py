from __future__ import annotations

import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushcount import boards
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.printing import print_json, print_table

if TYPE_CHECKING:
    from hushcount.compiler.cost import Cost, Form
    from hushcount.compiler.layer_costs import LayerCost


_LARGE_STACK = 4096


def command(
    models: Annotated[list[Path], typer.Argument(help="Int8 .tflite files. Several share one copy of the kernels.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    core: Annotated[str | None, typer.Option(help=f"{', '.join(boards.CORES)}.")] = None,
    board_name: Annotated[
        str | None, typer.Option("--board", help=f"In place of --core: {' or '.join(boards.NAMES)}.")
    ] = None,
    names: Annotated[
        list[str] | None,
        typer.Option("--name", help="Defines NAME_infer. Give one for each model.", show_default="the file's name"),
    ] = None,
    flash_budget: Annotated[
        int | None,
        typer.Option(min=0, help="Use the fastest kernels within these bytes of flash.", show_default="a balance"),
    ] = None,
    inputs: Annotated[
        Path | None,
        typer.Option(help="A .npy of int8 or uint8 rows on which to count cycles.", show_default="random rows"),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """Compile .tflite models to C that is bit-exact with TensorFlow Lite Micro, and print what it costs."""
    from hushcount.compiler import cost, disk, generate, layer_costs
    from hushcount.cortex import MissingCompiler

    board = boards.chip(core, board_name)
    names = names or [re.sub(r"\W", "_", model.stem) for model in models]
    if not len(models) == len(names) == len(set(names)):
        raise HushcountError(f"each model needs its own --name, but {len(models)} are named {', '.join(names)}")
    networks = {name: disk.load_model(model) for name, model in zip(names, models, strict=True)}
    rows = {
        name: disk.load_inputs(inputs, network) if inputs else cost.sample_inputs(network)
        for name, network in networks.items()
    }
    folder = generate(networks, board, flash_budget)
    disk.save(folder, output)

    flash_bytes, stack_bytes = folder.flash_bytes, cost.stack_bytes(folder, board)
    tuned_stack = max(pipeline.stack_bytes for _, pipeline in folder.plans.values())
    costs: dict[str, Cost] = {}
    stage_cycles: dict[str, list[float]] = {}
    try:
        flash_bytes, costs = cost.measure(folder, board, rows)
        tuned_stack = max(each.stack_bytes for each in costs.values())
        stage_cycles = layer_costs.count_cycles(folder, board, rows)
    except (MissingCompiler, cost.TooLarge) as error:
        notice(f"The C is written, but cycles were not counted and the sizes are upper bounds: {error}")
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
    layers = {name: layer_costs.layers(folder, name, stage_cycles.get(name)) for name in networks}
    forms = cost.other_forms(folder)

    if json:
        sizes = {"flash_bytes": flash_bytes, "static_ram_bytes": 0, "stack_bytes": stack_bytes}
        print_json(
            {"board": board.name if board_name else None, "core": board.core.name}
            | {"files": sorted(folder.files), "emulated": bool(costs), **sizes}
            | {"models": {name: asdict(each) for name, each in costs.items()}}
            | {"layers": {name: [asdict(each) for each in own] for name, own in layers.items()}}
            | {"other_forms": {title: asdict(form) for title, form in forms.items()}}
        )
        return
    print(f"Wrote {len(folder.files)} files to {output} for the {board.name}.")
    for name, own in layers.items():
        _print_layers(name, own)
    if costs:
        _print_cycles(costs, board, str(inputs or "random inputs (see --inputs)"))
    print(f"Flash: {flash_bytes:,} bytes. RAM: {stack_bytes:,} bytes, all of it stack.")
    if tuned_stack < 0.9 * stack_bytes:
        print(f"That is enough for the plain C too. The assembly takes {tuned_stack:,}.")
    if stack_bytes > _LARGE_STACK:
        name = max(networks, key=lambda name: folder.plans[name][1].stack_bytes)
        print(f"To keep most of that off the stack, give {name}_infer_in an arena of {name.upper()}_ARENA_SIZE bytes.")
    _print_forms(forms, folder.flash_bytes)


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


def _print_forms(forms: dict[str, Form], flash_bytes: int) -> None:
    for title, form in forms.items():
        change, sense = abs(form.flash_budget - flash_bytes), "more" if form.flash_budget > flash_bytes else "less"
        print(
            f"The {title} form (--flash-budget {form.flash_budget}) takes about {change:,} bytes {sense}, "
            f"and about {form.cycles:.2f} times the cycles."
        )


def _print_cycles(costs: dict[str, Cost], board: boards.Chip, sample: str) -> None:
    rows = []
    for name, cost in costs.items():
        row = {
            "Function": f"{name}_infer",
            "Mean cycles": f"{cost.mean_cycles:,}",
            "Most cycles": f"{cost.most_cycles:,}",
        }
        if isinstance(board, boards.Board):
            means = [each for each in (cost.mean_cycles, cost.mean_cycles_with_waits) if each]
            times = [f"{1000 * each / board.clock_hz:.3f}" for each in means]
            row["Mean with waits"] = f"{means[1]:,}" if len(means) > 1 else "too long to trace"
            row[f"ms at {board.clock_hz // 10**6} MHz"] = (
                " to ".join(times) if len(times) > 1 else f"at least {times[0]}"
            )
        rows.append(row)
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    print(f"Cycles are modelled in an emulator, on {sample}, at zero wait states.")
    if any(cost.mean_cycles_with_waits for cost in costs.values()):
        print("The mean with waits adds those of this chip's flash. Times span the two means.")
