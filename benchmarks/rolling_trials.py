"""A trial as it is really run, and a regression, beside the same analyses of the raw data."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The matrices are small.

import io
import sys
import tempfile
import warnings
from contextlib import redirect_stderr
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import polars as pl
import statsmodels.api as sm
from figures import SHARED, table, write_figures

from hushcount import api

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.rolling import BASELINE, DAYS, means, take_proposal, trial_days, write_trial
from support.studies import START, write_study

RUNS, DONORS, EFFECT = int(os.environ.get("RUNS", 1000)), 600, 1000
# A total ε, whether there are updates, the effect, and whether poor walkers leave the control arm.
DESIGNS = {
    "ε = 1, weekly updates": (1, True, EFFECT, False),
    "ε = 1, one final report": (1, False, EFFECT, False),
    "ε = 4, one final report": (4, False, EFFECT, False),
    "Poor walkers leave, updates": (1, True, EFFECT, True),
    "Poor walkers leave, one final report": (1, False, EFFECT, True),
    "No effect, updates": (1, True, 0, False),
}
COVARIATES = {"age": (48, 18), "sex": (0.5, 0.5), "steps": (9000, 4000), "bmi": (29, 7)}
SLEEP = (180, 760)  # three SDs either way, as `plan` proposes


def lifesnaps():
    """For each person with enough days, each column from their first day to their last."""
    path = SHARED / "data" / "lifesnaps" / "daily_fitbit_sema_df_unprocessed.csv.gz"
    days = pl.read_csv(path, infer_schema_length=None, try_parse_dates=True).rename({"minutesAsleep": "sleep_min"})
    people = []
    for _, own in days.filter(pl.col("steps") > 0).group_by("id", maintain_order=True):
        if len(own) >= DAYS // 2:
            day = (own["date"] - own["date"].min()).dt.total_days().to_numpy()
            people.append(
                {name: np.bincount(day, own[name].fill_null(0)) for name in ("steps", "sleep_min", "resting_hr")}
            )
    return people


def resampled(people, random):
    """Each donor is a stretch of one person's record, gaps included, wrapped round to 14 weeks."""
    chosen = [(people[at], random.integers(1000)) for at in random.integers(len(people), size=DONORS)]
    found = {name: np.array([np.resize(np.roll(own[name], turn), DAYS) for own, turn in chosen]) for name in people[0]}
    return {name: np.where(days > 0, days, np.nan) for name, days in found.items()}


def ancova(days, arms, stays):
    """The coached arm's effect among those who completed, and its margin."""
    before, after = means(days[:, :BASELINE]), means(days[:, BASELINE:])
    kept = (stays > DAYS) & np.isfinite(before + after)
    fit = sm.OLS(after[kept], np.column_stack([arms == 1, arms == 2, before, arms * 0 + 1])[kept]).fit()
    return fit.params[0], np.diff(fit.conf_int()[0])[0] / 2


def trials(folder, people, total, updates, effect, poor):
    path = write_trial(folder, total, updates)
    plan = api.plan(path, DONORS, with_data=0.8, effects={"primary": EFFECT}, expected={"mood": (0, 2.4)})
    study, found = api.load_study(take_proposal(path, plan.proposal)), []
    for seed in range(RUNS):
        random = np.random.default_rng(seed)
        days, records, arms, stays = trial_days(resampled(people, random), random, effect, poor_walkers_leave=poor)
        api.simulate(study, days, folder / "reports.parquet", seed=seed)
        results = api.estimate(study, folder / "reports.parquet")
        steps, *others = (each for each in results.differences if each.group == "coach")
        raw = [ancova(records[each.outcome], arms, stays) for each in (steps, *others)]
        whole = results.estimates[0]
        ratios = [
            each.interval.margin / margin if each.interval else np.nan
            for each, (_, margin) in zip(others, raw[1:], strict=True)
        ]
        covered = np.mean([each.low <= 0 <= each.high for each in others if each.interval])
        found.append([*steps.interval, *raw[0], whole.reports * whole.with_data.value, covered, *ratios])
    value, low, high, raw_value, raw_margin, with_data, covered, *ratios = np.transpose(found)
    margin = np.mean(high - low) / 2
    return [
        f"±{margin:.0f} ({margin / raw_margin.mean():.2f})",
        f"{value.mean() - effect:+.0f} ({raw_value.mean() - effect:+.0f})",
        f"{np.mean((low <= effect) & (effect <= high)):.1%}",
        f"{np.mean((low > 0) | (high < 0)):.1%}",
        f"{with_data.mean():.0f}",
        f"{max(map(np.nanmean, ratios)):.1f}; {covered.mean():.1%}",
    ]


def nhanes():
    people = pl.read_csv(SHARED / "data" / "nhanes_2011_2012" / "people.csv")
    sleep = pl.read_csv(SHARED / "data" / "tidy" / "nhanes_sleep.csv").group_by("person").agg(pl.mean("sleep_min"))
    joined = sleep.join(people, left_on="person", right_on="seqn").rename({"mean_steps_stepcount_ssl": "steps"})
    return joined.select("sleep_min", *COVARIATES).drop_nulls().filter(pl.col("steps") >= 1).sort(pl.all())


def design_of(people, names):
    return people.with_columns(sex=pl.col("sex") == "M").select(names).to_numpy().astype(float)


def regressions(folder, people, count, donors):
    sys.modules["diffprivlib.models.forest"] = MagicMock()  # It needs an older scikit-learn, and is not used.
    from diffprivlib.models import LinearRegression

    names = list(COVARIATES)[:count]
    keys = "".join(
        f"covariates.{n} = {{usual = {COVARIATES[n][0]}, sd = {COVARIATES[n][1]}}}\n" for n in names if n != "sex"
    )
    measure = f'[measure.sleep]\nkind = "mean"\ncolumn = "sleep_min"\nrange = {list(SLEEP)}\nepsilon = 1\n'
    measure += keys + "covariates.sex = {}"
    study = api.load_study(write_study(folder, measure, days=7, total=1, extra='helper.url = "https://helper.example"'))
    whole = sm.OLS(people["sleep_min"].to_numpy(), sm.add_constant(design_of(people, names))).fit()
    truth, errors = whole.params[1:], whole.bse[1:] * (len(people) / donors) ** 0.5
    (usual, spread), middle, found, theirs = np.transpose([COVARIATES[n] for n in names]), np.mean(SLEEP), [], []
    for seed in range(RUNS):
        sample = (
            people.sample(donors, with_replacement=True, seed=seed).with_row_index("person").with_columns(date=START)
        )
        api.simulate(study, sample, folder / "reports.parquet", seed=seed)
        fitted = {each.term: each.interval for each in api.estimate(study, folder / "reports.parquet").coefficients}
        found += [[list(fitted[name]) for name in names]] if fitted["sex"] else []
        # Centred and scaled with the same rough figures, and clipped at 3 SDs.
        reach = np.where(np.array(names) == "sex", 1, 3)
        peer = LinearRegression(epsilon=1, bounds_X=(-reach, reach), bounds_y=tuple(SLEEP - middle), random_state=seed)
        theirs.append(
            peer.fit((design_of(sample, names) - usual) / spread, sample["sleep_min"].to_numpy() - middle).coef_
            / spread
        )
    value, low, high = np.transpose(found, (2, 0, 1))

    def error(estimates):
        return f"{np.median(np.sqrt((((estimates - truth) / errors) ** 2).mean(axis=1))):.2f}"

    margins, covered = (high - low).mean(axis=0) / 2 / (1.96 * errors), ((low <= truth) & (truth <= high)).mean(axis=0)
    ranges = f"{margins.min():.2f} to {margins.max():.2f}", f"{covered.min():.1%} to {covered.max():.1%}"
    return [
        f"{donors:,}",
        ", ".join(names),
        f"{1 - len(found) / RUNS:.1%}",
        *ranges,
        error(value),
        error(np.array(theirs)),
    ]


def main():
    if not SHARED:
        raise SystemExit("this needs the LifeSnaps and NHANES data")
    people, adults = lifesnaps(), nhanes()
    with (
        tempfile.TemporaryDirectory() as folder,
        redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        rows = [[name, *trials(Path(folder, name), people, *design)] for name, design in DESIGNS.items()]
        sizes = (3, 4600), (4, 4600), (3, 1000)
        fits = [regressions(Path(folder, str(size)), adults, *size) for size in sizes]
    regressed = [
        "Donors",
        "Covariates",
        "Refused",
        "Margins, times least squares'",
        "Coverage",
        "Error",
        "diffprivlib's",
    ]
    headings = ["Design", "Margin (times ANCOVA's)", "Bias (ANCOVA's)", "Coverage", "Finds an effect", "With data"]
    write_figures(
        "rolling_trials",
        f"""
# A rolling trial, and a regression

Measured in simulation on a computer, through `simulate` and `estimate`, with {RUNS:,} runs a row.

## Three arms of {DONORS // 3}, with four outcomes

Donors are resampled from {len(people)} LifeSnaps people (Yfantidou et al., 2022), and join over six months. A fifth
drop out after their baseline. One arm has {EFFECT:,} steps planted. The secondary outcomes are sleep, resting rate and
an invented score. Ranges and the split of ε are those that `plan` proposes. ANCOVA is statsmodels' on the raw days of
those who completed. Where poor walkers leave, they leave the control arm.

{table([*headings, "Secondary: widest margin in ANCOVA's; coverage"], rows)}

## Sleep on covariates, at ε = 1

Donors are resampled from {len(adults):,} NHANES adults (CDC), and the truth is statsmodels' least squares on them all.
Errors are the median over the runs, in least squares' standard errors. diffprivlib (Holohan et al., 2019) trusts one
server with the raw data, and gives no intervals.

{table(regressed, fits)}
""",
    )


if __name__ == "__main__":
    main()
