"""A trial's figures and a regression's, beside the same worked out from the raw days."""

import datetime as dt
import json
from statistics import NormalDist

import lxml.html
import numpy as np
import polars as pl
import pytest

from hushcount import api
from hushcount.base.errors import HushcountError
from hushcount.study.estimate.estimates import as_json
from hushcount.study.estimate.missing import sensitivities
from support.rolling import ARMS, BASELINE, DAYS, means, synthetic_records, take_proposal, trial_days, write_trial
from support.studies import START, write_study

HELPER = 'helper.url = "https://helper.example"\n'


def estimated(study, table, seed=0, **keys):
    api.simulate(study, table, study.with_name("r.parquet"), seed=seed)
    return api.estimate(study, study.with_name("r.parquet"), **keys)


@pytest.fixture(scope="module")
def people():
    random = np.random.default_rng(0)
    return trial_days(synthetic_records(600, random), random, 1000)


@pytest.mark.parametrize("updates", [False, True])
def test_a_trial_has_the_figures_of_its_raw_days(tmp_path, people, updates):
    (table, records, arms, stays), contrasts = people, {"any": {"coach": 0.5, "incentive": 0.5, "control": -1}}
    results = estimated(write_trial(tmp_path, 200, updates), table, contrasts=contrasts)
    last = np.where(stays > DAYS, DAYS, (stays - 1) // 7 * 7 * updates)
    for outcome, slope, usual, ends in ("steps", 0.75, 8500, (-2700, 3700)), ("resting_hr", 0.9, 65, (-6, 6)):
        days = np.where(np.arange(DAYS) < last[:, None], records[outcome], np.nan)
        values = (means(days[:, BASELINE:]) - usual - slope * (means(days[:, :BASELINE]) - usual)).clip(*ends)
        control, coach, incentive = (values[(arms == arm) & np.isfinite(values)] for arm in range(3))
        error = (coach.var() / len(coach) + control.var() / len(control)) ** 0.5
        own = [each for each in results.contrasts if each.outcome == outcome]
        truths = [coach.mean() - control.mean(), incentive.mean() - control.mean(), incentive.mean() - coach.mean()]
        assert [each.value for each in own] == pytest.approx([*truths, np.mean(truths[:2])], abs=0.1 * error)
        assert own[0].se == pytest.approx(error, rel=0.03)
    assert [(each.reported, each.finished) for each in results.flow] == [
        ((last[arms == arm] > BASELINE).sum(), (last[arms == arm] == DAYS).sum()) for arm in range(3)
    ]
    for each in as_json(results)["differences"]:
        assert each["p"] == pytest.approx(2 * NormalDist().cdf(-abs(each["value"]) / each["se"]), abs=1e-9)
        assert each["high"] - each["value"] == pytest.approx(1.96 * each["se"], rel=1e-3)

    # The missing people of the coached arm, put at the tipping point, take the interval's end to 0.
    found, difference = sensitivities(results)[0], results.differences[0]
    assert found.missing[0] == pytest.approx(np.mean(last[arms == 1] <= BASELINE), abs=0.005)
    assert difference.low + found.missing[0] * found.tipping_points[0] == pytest.approx(0, abs=1e-6)
    assert found.bounds.high - found.bounds.low == pytest.approx(
        2 * difference.interval.margin + 6400 * sum(found.missing)
    )


def test_the_page_is_in_the_order_of_a_paper(tmp_path, people):
    study = write_trial(tmp_path)
    results = estimated(study, people[0].drop("group"))
    sizes = [each.randomised for each in results.flow]
    assert sum(sizes) == 600 and max(sizes) - min(sizes) <= 2
    page = lxml.html.fromstring(api.html_report(results))
    headings = [each.partition(":")[0] for each in page.xpath("//h2/text()")]
    assert headings[:5] == [
        "Primary outcome",
        "Secondary outcomes",
        "The flow of participants",
        "Those who are missing",
        "Methods",
    ]
    text = " ".join(page.text_content().split())
    for words in (
        results.lock.id,
        "permuted blocks of 3 and 6",
        "Randomised: 600",
        "less 0.75 times their own mean",
        "ε = 1 in all",
    ):
        assert words in text
    assert "own file" not in text and str(tmp_path) not in text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda days: days.drop("joined"), "no `joined` column"),
        (lambda days: days.with_columns(joined=pl.col("date")), "several days in `joined`"),
        (lambda days: days.with_columns(joined=pl.lit(None, pl.Date)), "join on no day"),
        (lambda days: days.with_columns(pl.col("joined") + dt.timedelta(200)), "when enrolment ends"),
        (lambda days: days.with_columns(left=pl.lit("soon")), "`left`"),
    ],
)
def test_a_table_without_sound_days_of_joining_is_refused(tmp_path, people, change, cause):
    with pytest.raises(HushcountError, match=cause):
        estimated(write_trial(tmp_path), change(people[0].head(980)))


def test_days_of_joining_may_be_spelt_as_dates_are(tmp_path, people):
    study, table = write_trial(tmp_path), people[0].head(98 * 150)
    once = (
        pl.when(pl.col("date") == pl.col("joined")).then(pl.col("joined", "left").dt.strftime("%d.%m.%Y")).name.keep()
    )
    table.with_columns(once).rename(str.upper).write_csv(tmp_path / "days.csv", separator=";")
    assert as_json(estimated(study, tmp_path / "days.csv")) == as_json(estimated(study, table))


@pytest.mark.parametrize("extra", ["", f"{HELPER}randomise = true"])
def test_a_weekly_trial_leads_with_its_difference_over_the_whole_trial(tmp_path, people, extra):
    measure = '[measure.change]\nkind = "mean"\ncolumn = "steps"\nbaseline_days = 14\nepsilon = 8'
    table = people[0].with_columns(date=pl.col("date") - pl.col("joined") + START).drop("left")
    results = estimated(write_study(tmp_path, measure, days=DAYS, total=96, extra=f"groups = {ARMS}\n{extra}"), table)
    assert str(results).startswith(
        "change: over 2027-03-15 to 2027-06-06, coach less control is +"
    ) and "ALARM" not in str(results)
    days, arms = people[1]["steps"], people[2]
    changes = means(days[:, BASELINE:]) - means(days[:, :BASELINE])
    assert results.contrasts[0].value == pytest.approx(changes[arms == 1].mean() - changes[arms == 0].mean(), abs=60)
    assert 1 < results.contrasts[0].se / (changes[arms == 0].std() / 10) < 1.3


SLEEP = """
[measure.sleep]
kind = "mean"
column = "sleep_min"
range = [200, 700]
covariates.sex = {{}}
covariates.age = {{usual = 48, sd = 18}}
covariates.bmi = {{usual = 27, sd = 5}}
epsilon = {}
"""


def adults(count, random):
    """The older are heavier, and more often in the south, where people sleep 20 minutes longer."""
    age, is_male = random.integers(18, 80, count), random.random(count) < 0.5
    bmi, is_south = 22 + 0.1 * age + 4 * random.standard_normal(count), random.random(count) < age / 100
    sleep = 520 - age - 15 * is_male - 1.5 * bmi + 20 * is_south + 50 * random.standard_normal(count)
    about = {"sex": np.where(is_male, "M", "F"), "age": age, "group": np.where(is_south, "south", "north")}
    return pl.DataFrame({"person": range(count), "date": START, "bmi": bmi, "sleep_min": sleep} | about)


def test_a_regression_covers_its_coefficients_and_adjusts_the_groups(tmp_path):
    study = write_study(tmp_path, SLEEP.format(1), days=7, total=1, extra=HELPER + 'groups = ["north", "south"]')
    found, truths = [], {"bmi": -1.5, "age": -1, "sex": -15, None: 20}
    for seed in range(60):
        results = estimated(study, adults(3000, np.random.default_rng(seed)), seed)
        found.append(
            [[each.value - truths[each.term], each.se] for each in (*results.coefficients, *results.differences)]
        )
    errors, stated = np.transpose(found, (2, 1, 0))
    assert np.abs(errors.mean(axis=1) / stated.mean(axis=1)).max() < 0.45
    assert np.mean(np.abs(errors) < 1.96 * stated) > 0.91
    assert errors.std(axis=1) == pytest.approx(stated.mean(axis=1), rel=0.3)
    planned = api.plan(study, 3000, expected={"sleep": (450, 50)}).measures[0].coefficient_margins
    assert planned["sex"] == pytest.approx(1.96 * stated[2].mean(), rel=0.15)  # Only that is unrelated to the others.


def test_a_regression_that_the_donors_cannot_support_is_refused_with_those_that_it_needs(tmp_path, hushcount):
    study = write_study(tmp_path, SLEEP.format(0.5), days=7, total=1, extra=HELPER)
    estimated(study, adults(150, np.random.default_rng(0)))
    found = json.loads(hushcount("estimate", study, tmp_path / "r.parquet", "--json").stdout)
    assert [each["value"] for each in found["coefficients"]] == [None] * 3
    (note,) = (each for each in found["notes"] if "is refused" in each)
    needed = int(note.partition("needs about ")[2].split()[0].replace(",", ""))
    assert all(each.value for each in estimated(study, adults(needed * 3 // 2, np.random.default_rng(0))).coefficients)
    assert (
        "would be refused. It needs" in api.plan(study, 150).objections[0]
        and not api.plan(study, 3 * needed).objections
    )


def test_bands_within_arms_and_a_mean_for_a_population(tmp_path):
    measure = (
        '[measure.sleep]\nkind = "mean"\ncolumn = "sleep_min"\nrange = [200, 700]\nby_age = [18, 50]\nepsilon = 100'
    )
    sizes = {"F 18-49": 4, "F 50+": 1, "M 18-49": 3, "M 50+": 2}
    extra = f'{HELPER}groups = ["north", "south"]\npopulation = {json.dumps(sizes, separators=(",", "="))}'
    table = adults(4000, np.random.default_rng(0))
    results = estimated(write_study(tmp_path, measure, days=7, total=100, extra=extra), table)
    table = table.with_columns(
        band=pl.col("sex") + pl.when(pl.col("age") < 50).then(pl.lit(" 18-49")).otherwise(pl.lit(" 50+"))
    )
    cells = {
        (group, band): mean for group, band, mean in table.group_by("group", "band").agg(pl.mean("sleep_min")).rows()
    }
    assert {(e.group, e.band): e.mean.value for e in results.by_group_and_band} == pytest.approx(cells, abs=0.5)
    within = {band: cells["south", band] - cells["north", band] for band in sizes}
    assert {each.band: each.value for each in results.differences_by_band} == pytest.approx(within, abs=0.7)
    whole = sum(size * table.filter(band=band)["sleep_min"].mean() for band, size in sizes.items()) / 10
    between = sum(sizes[band] * each for band, each in within.items()) / 10
    assert [results.standardised[at].value for at in (0, -1)] == pytest.approx([whole, between], abs=0.4)


def test_the_keys_that_the_plan_proposes_give_the_margins_that_it_says(tmp_path):
    study, asked = write_trial(tmp_path), {"effects": {"steps": 700}, "expected": {"mood": (0, 2)}}
    study.write_text(
        study.read_text().replace("slope = 0.75\nusual = 8500\nrange = [-2700, 3700]", "range = [-9000, 9000]")
    )
    before = api.plan(study, 600, **asked)
    assert before.proposal.keys["primary"] == {"epsilon": 0.6, "slope": 0.75, "usual": 8500, "range": [-2800, 3600]}
    after = api.plan(take_proposal(study, before.proposal), 600, **asked)
    assert {each.label: each.difference_margin for each in after.measures} == before.proposal.margins
    assert before.measures[0].power < 0.5 < 0.8 < after.measures[0].power == before.proposal.power
    assert after.epsilon_spent == 1 and "that we would propose" in " ".join(str(after).split())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('helper.url = "https://helper.example"', "", "need a `\\[helper\\]`"),
        ("randomise = true", "randomise = true\nhelper.local_epsilon = 5", "no `local_epsilon`"),
        ("baseline_days = 14\nevery_days = 84\nslope", "every_days = 84\nslope", "add `baseline_days`"),
        ("slope = 0.8, usual = 6,", "slope = 0.8,", "needs `usual`"),
        ("update_days = 7", "update_days = 84", "lower `update_days`"),
        ("update_days = 7", "window = [7, 97]", "starts within the baseline"),
        ("update_days = 7", "window = [85, 98]", "ends after day 97"),
        ("update_days = 7", "covariates.bmi = {}", "rough mean and SD"),
        ("update_days = 7", "covariates.sex = {}\nby_age = [18]", "bands or covariates"),
        ("outcomes.mood", 'column = "steps"\noutcomes.mood', "one of the two"),
        ("instructions.coach", "instructions.couch", "not one of `groups`"),
        ("randomise = true", "contrasts.x = {coach = 1}", "must add up to 0"),
    ],
)
def test_a_design_that_cannot_work_is_refused_with_its_cause(tmp_path, old, new, cause):
    study = write_trial(tmp_path)
    assert old in study.read_text()
    study.write_text(study.read_text().replace(old, new))
    with pytest.raises(HushcountError, match=cause):
        api.lock(study)
