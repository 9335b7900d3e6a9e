"""Illness against a wearer's own normal, on real records, and the outbreaks that a study would see."""

import datetime as dt
import sys
from pathlib import Path

import polars as pl
from figures import SHARED, table, write_figures

from hushcount import api

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.donating import lock_for
from support.illness import DAY, WELL, caught, cost_on_the_m0, lifesnaps, mayer
from support.shares import HELPER

RATES = (0.005, 0.01, 0.02, 0.05)
REGIONS, DONORS = ["north", "east", "south", "west"], 4000


def from_the_population(days):
    """The distance of a day from everyone's, in robust SDs."""
    columns = pl.col("resting_hr"), pl.col("steps").sqrt()
    squares = [((each - each.median()) / (each - each.median()).abs().median()) ** 2 for each in columns]
    return days.with_columns(score=pl.mean_horizontal(squares))


def night_signal(days):
    """Alavi et al. (2022): the lesser of two days' rises over the median of all earlier days."""
    rate = pl.col("resting_hr")
    rise = rate - rate.rolling_median(10_000, min_samples=7).shift()
    two = pl.when(pl.col("date").diff().dt.total_days() == 1, rise.shift().is_not_null())
    return days.drop_nulls("resting_hr").with_columns(
        score=two.then(pl.min_horizontal(rise, rise.shift())).over("person")
    )


def welltory():
    folder = SHARED / "data" / "welltory_covid19"
    names = {"user_code": "person", "day": "date", "resting_pulse": "resting_hr", "steps_count": "steps"}
    days = pl.read_csv(folder / "wearables.csv.gz", infer_schema=False).select(list(names)).rename(names)
    onsets = pl.read_csv(folder / "participants.csv").select(
        person="user_code", onset=pl.col("symptoms_onset").str.to_date("%m/%d/%Y", strict=False)
    )
    scored = api.departures(days).table.join(onsets.drop_nulls(), on="person")
    return scored.with_columns(date=pl.col("date") - pl.col("onset") + dt.date(2021, 1, 1))


def detection(days):
    methods = {
        "hushcount": api.departures(days).table,
        "hushcount, on steps alone": api.departures(days.drop("resting_hr")).table,
        "hushcount, on resting rate alone": api.departures(days.drop("steps")).table,
        "Distance from the population": from_the_population(days),
        "NightSignal's rule": night_signal(days),
        "hushcount, on Welltory": welltory(),
    }
    rows = [[name, *found, f"{found[0] / found[1]:.0%}"] for name, each in methods.items() for found in [caught(each)]]
    return table(["Method", "Caught", "Cases", "Share"], rows)


def false_alarms(days):
    sets = {"Mayer's well days": (days, WELL), "LifeSnaps": (lifesnaps(SHARED), True)}
    sets |= {
        f"LifeSnaps, {c} alone": (lifesnaps(SHARED).select("person", "date", c), True) for c in ("resting_hr", "steps")
    }
    rows = [
        [
            name,
            *(f"{api.departures(own, false_alarms=rate).table.filter(well)['anomaly'].mean():.1%}" for rate in RATES),
        ]
        for name, (own, well) in sets.items()
    ]
    return table(["Stated rate", *(f"{rate:.1%}" for rate in RATES)], rows)


def weeks(scored, figure):
    """Its mean and SD over well weeks, and its mean in the week from onset."""
    well = scored.filter(WELL).group_by("person", DAY // 7).agg(x=figure)["x"]
    return well.mean(), well.std(), scored.filter(DAY.is_between(0, 6)).group_by("person").agg(x=figure)["x"].mean()


def outbreaks(days):
    measures = []
    for rate in 0.01, 0.05:
        found = weeks(api.departures(days, false_alarms=rate).table, pl.col("anomaly").max())
        measures.append(
            (f"Share with an alert, at {rate:.0%} of well days", {"kind": "departure", "false_alarms": rate}, found)
        )
    rate = pl.col("resting_hr")
    changes = days.with_columns(rate - rate.drop_nulls().head(7).mean().over("person"))
    well, spread, ill = weeks(changes, rate.mean().clip(-6, 12))
    change = {"kind": "mean", "column": "resting_hr", "baseline_days": 7, "range": [-6, 12]}
    measures.append(("Change in resting rate", change, (well, spread, ill)))
    measures.append(("The same, if illness added 4 bpm to the week (assumed)", change, (well, spread, well + 4)))
    rows = []
    for name, measure, (well, spread, ill) in measures:
        rows.append([name, f"{well:.2f}", f"{ill:.2f}"])
        for total, epsilon, helper in (8, 2, None), (8, 0.615, HELPER), (1, 0.076, HELPER):
            lock = lock_for(measure | {"epsilon": epsilon}, 14, groups=REGIONS, epsilon_total=total, helper=helper)
            size = api.plan(lock, DONORS, with_data=0.85, expected={"x": (well, spread)}).measures[0].alarm_size
            rows[-1].append(f"{size / (ill - well):.0%}" if size and size <= ill - well else "never")
    ways = ["Local noise, total ε = 8", "Two servers, total ε = 8", "Two servers, total ε = 1"]
    return table(["Measure", "A well week", "The week from onset", *ways], rows)


def main():
    missing, days = "Not measured: this needs the real data.", mayer(SHARED) if SHARED else None
    flash, state, cycles = cost_on_the_m0()
    write_figures(
        "departures",
        f"""
# Departures from a wearer's own normal

Measured on a computer with the device's C, on records of COVID-19 from Mayer et al. and from Welltory (2020), and on
LifeSnaps (Yfantidou et al., 2022).

## Cases caught when 2% of well days alert

A case is a person with 4 or more scored days from the day before onset to 7 days after. Well days lie over 10 days
before onset or over 30 after. **So few cases prove little:** a share of 39 is good to about ±15 points, and the
method's few constants were chosen on these same people, so expect less on others. Most of the signal is a fall in
steps. NightSignal was made for overnight rates, which these records lack.

{detection(days) if SHARED else missing}

## Well days that alert

The threshold for a stated rate was set between these two data sets, so this is no independent check.

{false_alarms(days) if SHARED else missing}

## The smallest outbreak that raises an alarm

Modelled by `plan`, for {DONORS:,} donors in 4 regions over 13 weeks, 85% of whom have data. Each figure is the
share of a region that must fall ill in one week, for an alarm four times in five. The weeks are Mayer's.

{outbreaks(days) if SHARED else missing}

## On the Cortex-M0

With three columns it takes {flash:,} bytes of flash, {state} bytes of state and at most {cycles:,} modelled cycles
a day. No board was used.
""",
    )


if __name__ == "__main__":
    main()
