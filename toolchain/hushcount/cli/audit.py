from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.printing import print_json, print_table


def command(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    samples: Annotated[
        int, typer.Option(min=1000, max=20_000_000, help="Reports for each statistical check.")
    ] = 500_000,
    boards: Annotated[bool, typer.Option(help="Also check the images, in Renode.")] = True,
    seed: Annotated[int | None, typer.Option(min=0, help="Repeat an audit exactly.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure ε on the compiled code, and check the other privacy promises. Exits 1 if one fails."""
    from hushcount.study import locking as locks
    from hushcount.study.audit import audit
    from hushcount.study.schema import load_study

    loaded = load_study(study)
    lock = locks.current(loaded)
    if not lock.releases:
        notice("No measure has an epsilon, so no noisy report leaves the device and there is nothing to measure.")
    findings = audit(lock, loaded.models, loaded.images if boards else None, samples=samples, seed=seed)
    if json:
        print_json({"findings": [asdict(finding) for finding in findings]})
    elif findings:
        rows = [(f.subject, f.promise, "holds" if f.holds else "FAILS", f.evidence) for f in findings]
        print_table(["Subject", "Promise", "Result", "Evidence"], rows)
    if failed := sum(not finding.holds for finding in findings):
        raise HushcountError(f"{failed} of {len(findings)} promises failed; do not enrol anyone with this build")
