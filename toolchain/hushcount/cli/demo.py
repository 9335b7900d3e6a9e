from pathlib import Path
from typing import Annotated

import typer

from hushcount.cli._tables import Layout, takes_layout

_FOLDER = Path("hushcount-demo")


@takes_layout
def demo_command(
    layout: Layout,
    data: Annotated[Path | None, typer.Option(help="Your steps, sleep or weight; otherwise synthetic.")] = None,
    output: Annotated[Path, typer.Option("-o", "--output", help="A folder for the demo alone.")] = _FOLDER,
    donors: Annotated[int, typer.Option(min=100, max=100_000, help="How many donors the trial has.")] = 600,
) -> None:
    """Train, run on two emulated boards, collect a small trial's private reports and estimate from them."""
    from hushcount.cli._demo import demo

    demo(output, data, layout, donors)
