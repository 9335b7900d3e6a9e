from pathlib import Path
from typing import Annotated

import typer

from hushcount.base.notices import notice
from hushcount.base.printing import print_json


def command(
    study: Annotated[Path, typer.Argument(help="The study file.", show_default=False)],
    reports: Annotated[
        list[Path] | None, typer.Option(help="Learn the cut points of ranks with `learn_epsilon` from these.")
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print cut points and accuracy as JSON.")] = False,
) -> None:
    """Find the cut points and train the int8 networks of a study's rank measures, and put them in its lock."""
    from hushcount import api
    from hushcount.study.rank.preparing import summary

    training = api.train(study, reports or None)
    for name, trained in training.measures.items():
        if name not in training.retrained:
            for line in ("nothing has changed, so training was skipped", *summary(trained.counts, trained.notes)):
                notice(f"{name}: {line}")
    notice(f"The training report is {training.report}")
    if json:
        print_json(training.to_json())
    else:
        print(training)
