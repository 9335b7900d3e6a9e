from pathlib import Path
from typing import Annotated

import typer

from hushcount import boards
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice


def command(
    studies: Annotated[list[Path], typer.Argument(help="The study file. Several share one folder and one runtime.")],
    core: Annotated[str | None, typer.Option(help=f"{', '.join(boards.CORES)}.")] = None,
    board: Annotated[
        str | None, typer.Option(help=f"In place of --core: {' or '.join(boards.NAMES)}.", show_default=boards.DEFAULT)
    ] = None,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="By default build/BOARD or build/CORE.")] = None,
    flash_budget: Annotated[
        int | None, typer.Option(min=1, help="Bytes for this code. By default, what a board's serial firmware leaves.")
    ] = None,
    image: Annotated[bool, typer.Option("--image", help="Also link the serial firmware, into build/images.")] = False,
) -> None:
    """Write the study's C folder, ready to drop into other firmware, and print what it takes."""
    from hushcount.core.tables import block_bytes
    from hushcount.cortex import MissingCompiler
    from hushcount.device.codegen import vendored
    from hushcount.device.codegen.vendored import footprint
    from hushcount.study import locking as lock
    from hushcount.study.benchmarks import study_program
    from hushcount.study.schema import load_study

    chip = boards.chip(core, board if board or core else boards.DEFAULT)
    if image and (len(studies) > 1 or not isinstance(chip, boards.Board)):
        raise HushcountError("the serial firmware holds one study, on a board; with --image give one file and --board")
    loaded = [load_study(study) for study in studies]
    locks = [lock.current(study) for study in loaded]
    prefixes = vendored.prefixes([each.name for each in locks])
    if len(set(prefixes.values())) < len(locks):
        raise HushcountError("two of these studies have the same name, and so the same budget; give each study once")

    share = max(1, (flash_budget or chip.flash_bytes) // len(locks)) if len(locks) > 1 else flash_budget
    programs = {
        prefixes[each.name]: study_program(each, study.models, chip, share)
        for study, each in zip(loaded, locks, strict=True)
    }
    folder = output or loaded[0].build / (chip.name if isinstance(chip, boards.Board) else chip.core.name)
    vendored.write_folder(programs, folder)
    print(f"C folder: {folder}")
    for each in locks:
        print(f"Include {prefixes[each.name]}hc_this_study.h. Storage blocks must hold {block_bytes(each):,} bytes.")
    try:
        sizes = footprint(programs, chip)
        print(
            f"Flash: {sizes.flash_bytes:,} bytes. RAM: {sizes.ram_bytes:,} bytes. "
            f"Stack: at most {sizes.stack_bytes:,} bytes, and what your storage functions take."
        )
    except MissingCompiler as error:
        notice(f"The C is written, but its sizes were not measured: {error}")

    if image and isinstance(chip, boards.Board):
        from hushcount.device.image import build_image

        built = build_image(programs[""], chip, loaded[0].images)
        print(
            f"Image: {built.bin} (build {built.build_id}): {built.flash_bytes:,} bytes of flash, "
            f"{built.ram_bytes:,} of RAM and at most {built.stack_bytes:,} of stack"
        )
