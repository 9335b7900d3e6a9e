"""Whether a monitor keeps to its rate of false alarms, and catches the outbreaks that `plan` promises."""

import sys
from itertools import product
from pathlib import Path

import numpy as np
from figures import SHARED, table, write_figures

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import monitoring
from support.illness import WELL, lifesnaps, mayer

WEARERS, HEALTHY, OUTBREAKS = 40_000, 200, 100
ILL_WEEKS = (4, 8, 13)  # counted from 0, which is the baseline; the promise starts with the first of these
RANDOM = np.random.default_rng(0)


def populations():
    yield "Synthetic", monitoring.steady(WEARERS, 0.3, RANDOM)
    if SHARED:
        yield "LifeSnaps", monitoring.resampled(lifesnaps(SHARED), WEARERS, 98, RANDOM)
        yield "Mayer", monitoring.resampled(mayer(SHARED).filter(WELL), WEARERS, 98, RANDOM)


def row(lock, donors, well, ill):
    healthy = [monitoring.study(lock, donors, well, RANDOM) for _ in range(HEALTHY)]
    wrong = np.mean([[bool(each.alarms), monitoring.claims_a_change(each)] for each in healthy], axis=0)
    size = monitoring.promised(lock, donors, well)
    rises = [
        [monitoring.rise_found(lock, donors, well, ill[week], week, size, RANDOM) for _ in range(OUTBREAKS)]
        for week in ILL_WEEKS
    ]
    rises = np.array(rises, float)
    caught = ", ".join(f"{each:.0%}" for each in np.isfinite(rises).mean(axis=1))
    return [*(f"{each:.1%}" for each in wrong), f"{100 * size:.1f}", caught, f"{100 * np.nanmean(rises):.1f}"]


def main():
    settling, rows = [], []
    for name, readings in populations():
        well = monitoring.weekly_flags(readings)
        ill = {week: monitoring.weekly_flags(readings, week) for week in ILL_WEEKS}
        settling.append([name, *(f"{monitoring.share(well[:, week]):.1%}" for week in (1, 2, *ILL_WEEKS))])
        for servers, donors in product((1, 2), (2000, 100_000)):
            rows.append([name, servers, f"{donors:,}", *row(monitoring.monitor(servers == 2), donors, well, ill)])
    headings = ["Wearers", "Servers", "Donors", "Any false alarm", "A false change", "Promised rise", "Caught"]
    write_figures(
        "monitor",
        f"""
# Monitoring for outbreaks

Measured by simulation, for the study that `init --template monitor` writes: 4 regions, 13 weekly reports and a total ε
of 8. With two servers each report costs 0.615. Each study draws its donors from {WEARERS:,} wearers, whose days the
device's C scored. The real ones are resampled from LifeSnaps (Yfantidou et al., 2022) and from the well days of Mayer
et al., in order and with gaps, so they stand for only about 60 people each.
{"" if SHARED else "Those rows need the real data."}

## Well wearers with an alert

The share drifts while devices learn their wearers' normals. What alarms and `plan` allow for this was chosen with these
same populations in view, so the rows below are no independent check of it.

{table(["Wearers", *(f"Report {week}" for week in (1, 2, *ILL_WEEKS))], settling)}

## Alarms

Of {HEALTHY} studies with nobody ill, *any false alarm* is the share that raised one, and *a false change* the share
whose summary called the change since the first week beyond chance. At most 5% should.

The *promised rise* is `plan`'s, in donors of 100, given the share with data. Enough of one region then get a synthetic
illness for a week to raise its share by that much. *Caught* is the share of {OUTBREAKS} such studies with an alarm in
that region and week, for reports {", ".join(map(str, ILL_WEEKS))}; it should be 80% or more.
The *stated rise* is the mean of what those alarms said.

{table([*headings, "Stated rise"], rows)}
""",
    )


if __name__ == "__main__":
    main()
