"""Real records of illness and of health, and the detector's cost."""

import datetime as dt

import numpy as np
import polars as pl

from hushcount import boards, cortex
from hushcount.base import csource, resources
from hushcount.study.kinds import DepartureMeasure

DAY = (pl.col("date") - dt.date(2021, 1, 1)).dt.total_days()  # from onset
WELL, ILL = (DAY < -10) | (DAY > 30), DAY.is_between(-1, 7)
_A_DAY = """
#include "hc_departure.h"
%s
static struct { hc_progress progress; hc_normal normals[3]; } state;
void day(const int32_t *in, int32_t *out)
{
    static const uint8_t columns[] = {0, 1, 2};
    static const hc_measure measure = {.settings = &x_departure, .columns = columns};
    hc_departure_add_row(&measure, &state.progress, &(hc_row){in + 1, (uint16_t)in[0], 0});
    hc_departure_end_day(&measure, &state.progress, (uint16_t)in[0], (hc_wearer){0, 0});
    *out = state.progress.outcome.value;
}
"""


def mayer(shared):
    return pl.read_csv(
        shared / "data" / "mayer_covid19" / "days.csv", try_parse_dates=True, schema_overrides={"person": pl.String}
    )


def lifesnaps(shared):
    path = shared / "data" / "lifesnaps" / "daily_fitbit_sema_df_unprocessed.csv.gz"
    days = pl.read_csv(path, infer_schema_length=None, try_parse_dates=True)
    return days.select("date", "resting_hr", "steps", person="id", sleep_min="minutesAsleep")


def caught(scored):
    """Cases with a score that only 2% of well days pass, and all cases."""
    scored = scored.drop_nulls("score")
    cases = scored.filter(ILL).group_by("person").agg(pl.col("score").max(), pl.len()).filter(pl.col("len") >= 4)
    return (cases["score"] > scored.filter(WELL)["score"].quantile(0.98, "higher")).sum(), len(cases)


def cost_on_the_m0():
    """Flash, beyond the code for days that every study has; state; and the cycles of the dearest day."""
    measure = DepartureMeasure(kind="departure", columns=("resting_hr", "steps", "sleep_min")).locked()
    sources = resources.sources(resources.RUNTIME, "hc_column.c", "hc_departure.c")
    board, wiring = boards.board("lpc11u24"), measure.wiring("x")
    flags = ["-Os", "-std=c99", "-Wall", "-Wextra", "-Wconversion", "-Werror"]
    machine = cortex.Machine(
        cortex.link(sources | {"day.c": _A_DAY % csource.definition(wiring.settings)}, board, ["day"], flags), board
    )
    days = np.cumsum([1] * 20 + [7, 1])
    readings = np.concatenate(measure.readings((days[None] >= 18).astype(int), np.random.default_rng(0)), axis=2)[0]
    rows = np.column_stack([days, readings]).astype("<i4")
    common = cortex.link(sources, board, ["hc_day_add", "hc_day_value", "hc_mean_set", "hc_mean_replace"], flags)
    flash = machine.flash_bytes - cortex.Machine(common, board).flash_bytes
    return flash, machine.ram_bytes, max(machine.call("day", row.tobytes(), 4).cycles for row in rows)
