"""A revision of a study that is under way must leave its last periods paid."""

import datetime as dt
from collections import Counter
from contextlib import closing

import numpy as np
import pytest

from hushcount import api
from hushcount.base.errors import HushcountError
from hushcount.core.calendar import day_number
from hushcount.core.device import Donor, HostedFirmware, blank_memory
from hushcount.study import locking as lock
from hushcount.study.servers.store import Row, Store
from support.studies import PULSE, START, drain, enrol, write_study

COSTLIER = PULSE.replace("epsilon = 2", "epsilon = 4")


def study(folder, start, measures=PULSE, **options):
    path = write_study(folder, measures, **{"days": 56, "total": 16} | options)
    path.write_text(path.read_text().replace(str(START), str(start)))
    return api.load_study(path)


@pytest.fixture
def start():
    return dt.date.today() - dt.timedelta(28)


@pytest.mark.parametrize("revision", [{"measures": COSTLIER}, {"days": 84}], ids=["costlier", "longer"])
def test_every_remaining_period_gets_the_reports_that_the_plan_promises(tmp_path, start, revision):
    first = lock.update(study(tmp_path, start))
    plan = api.plan(study(tmp_path, start, **revision), 400)
    second = lock.update(study(tmp_path, start, **revision))
    assert (plan.epsilon_spent_before, plan.epsilon_spent, plan.measures[0].margins.reports) == (8, 16, 200)

    firmware, rng, reports = (
        [HostedFirmware(each, None) for each in (first, second)],
        np.random.default_rng(0),
        Counter(),
    )
    for _ in range(400):
        memory = blank_memory()
        for image, its_lock, until in zip(firmware, (first, second), (28, second.days), strict=True):
            with image.boot(memory) as link:
                enrol(donor := Donor(link, its_lock), rng.bytes(32))
                reports.update(report.period for report in drain(donor, day_number(start) + until))
    assert all(170 < reports[period] < 230 for period in range(4, second.periods("pulse").stop))


def test_a_revision_that_nothing_is_left_for_is_refused(tmp_path, start):
    first = lock.update(study(tmp_path, start, days=28, total=8))
    with pytest.raises(HushcountError, match=r"may have spent ε = 8 .* raise epsilon_total"):
        lock.update(study(tmp_path, start, days=56, total=8))
    assert (tmp_path / "study.lock").read_text() == first.to_json()
    assert lock.update(study(tmp_path, start, days=56, total=16)).turns["pulse"].share == 1


def test_what_was_spent_is_remembered_through_further_revisions(tmp_path, start):
    lock.update(study(tmp_path, start))
    cheaper = lock.update(study(tmp_path, start, PULSE.replace("epsilon = 2", "epsilon = 1")))
    assert lock.update(api.load_study(tmp_path / "study.toml")).id == cheaper.id
    assert lock.update(study(tmp_path, start, COSTLIER)).spent.epsilon_millionths == 8_000_000


@pytest.mark.parametrize("days_ahead", [10, -1000])
def test_a_study_that_is_not_running_is_revised_freely(tmp_path, days_ahead):
    start = dt.date.today() + dt.timedelta(days_ahead)
    lock.update(study(tmp_path, start))
    assert lock.update(study(tmp_path, start, COSTLIER)).spent is None


def test_reports_in_the_store_show_how_far_a_rehearsal_has_come(tmp_path):
    start = dt.date.today() + dt.timedelta(10)
    lock.update(study(tmp_path, start))
    with closing(Store(tmp_path / "study.sqlite")) as store:
        store.add([[Row(1, "pulse", day_number(start) + 42, "0" * 16, 5, None, b"\0\0")]])
    assert api.plan(study(tmp_path, start, COSTLIER)).epsilon_spent_before == 12
