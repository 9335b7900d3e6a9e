from pathlib import Path
from typing import Annotated

import typer

from hushcount.base.errors import HushcountError
from hushcount.base.printing import print_json


def command(
    study: Annotated[Path, typer.Argument(help="The study file, or a lock.")] = Path("study.toml"),
    donors: Annotated[int, typer.Option(help="How many will enrol.")] = 10_000,
    margin: Annotated[
        list[str] | None,
        typer.Option(metavar="[MEASURE=]X", help="Find the donors for a margin: 0.5 for a mean, 2% for a share."),
    ] = None,
    effect: Annotated[
        list[str] | None, typer.Option(metavar="[MEASURE=]X", help="The difference to detect: gives power and donors.")
    ] = None,
    power: Annotated[float, typer.Option(help="The power to find the donors for.")] = 0.8,
    allocation: Annotated[str | None, typer.Option(metavar="1,2", help="The groups' relative sizes.")] = None,
    with_data: Annotated[float, typer.Option(help="The share of donors who have readings in a period.")] = 1.0,
    expect: Annotated[
        list[str] | None, typer.Option(metavar="MEASURE=MEAN,SD", help="What donors' values will look like.")
    ] = None,
    html: Annotated[Path | None, typer.Option(help="Train, audit, and write a page for an ethics board.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the margins, the donors needed, the ε spent and what leaves the device. No lock is written."""
    from hushcount import api
    from hushcount.study.locking import open_study
    from hushcount.study.plan.planning import draft_of

    released = list(draft_of(open_study(study)).releases)
    means, shares = _margins("--margin", margin or [], released)
    effects, as_shares = _margins("--effect", effect or [], released)
    result = api.plan(
        study,
        donors,
        mean_margins=means,
        share_margins=shares,
        effects=effects | as_shares,
        power=power,
        allocation=(allocation and _sizes(allocation)) or None,
        with_data=with_data,
        expected=dict(map(_expected, expect or [])),
        html=html,
    )
    if json:
        print_json(result.to_json())
    else:
        print(result.in_full())


def _margins(option: str, given: list[str], measures: list[str]) -> tuple[dict[str, float], dict[str, float]]:
    """Of means and of shares. A margin for one measure wins over one for all."""
    means: dict[str, float] = {}
    shares: dict[str, float] = {}
    for item in sorted(given, key=lambda item: "=" in item):
        name, _, text = item.strip().rpartition("=")
        try:
            number = float(text.removesuffix("%"))
        except ValueError:
            remedy = "write 0.5, 2% or MEASURE=0.5"
            raise HushcountError(f"{option} {item!r} is not a margin or an effect; {remedy}") from None
        margins, number = (shares, number / 100) if text.endswith("%") else (means, number)
        margins |= dict.fromkeys([name] if name else measures, number)
    return means, shares


def _sizes(text: str) -> list[float]:
    try:
        return [float(size) for size in text.replace(":", ",").split(",")]
    except ValueError:
        raise HushcountError(f"--allocation {text!r} is not a list of sizes; write, for example, 1,2") from None


def _expected(item: str) -> tuple[str, tuple[float, float]]:
    name, _, text = item.rpartition("=")
    try:
        mean, spread = map(float, text.split(","))
    except ValueError:
        raise HushcountError(f"--expect {item!r} is not MEASURE=MEAN,SD; write, for example, pulse=72,10") from None
    return name, (mean, spread)
