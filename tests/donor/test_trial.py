"""A rolling, randomised trial through real servers, as its donors and its lead meet it."""

import datetime as dt
import hashlib
import json
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain

import polars as pl
import pytest

from hushcount import api
from hushcount.base.errors import HushcountError
from hushcount.core import wire
from hushcount.core.client import Rejected
from hushcount.core.member.record import Settings
from hushcount.core.privacy.prio3 import elements
from hushcount.core.sealing import HELPER, LEADER, for_the_helper
from hushcount.donor import hpke, sitting
from hushcount.donor.https import HttpsServer
from hushcount.study.servers import leader
from hushcount.study.servers.helper import Accepted
from hushcount.study.servers.keyring import Keyring
from hushcount.study.servers.store import Store
from support.donors import computer, donate, join, leave, opened, seen
from support.studies import DAY0, START, make_lock
from support.two_servers import servers

ARMS = 'groups = ["control", "coach"]\nenrol_days = 60\nrandomise = true\ninstructions.coach = "Ring us."'
MEASURES = """
[helper]
url = "{}"
[measure.primary]
kind = "mean"
column = "steps"
baseline_days = 7
every_days = 21
update_days = 7
slope = 0.5
usual = 5000
range = [-2540, 2540]
epsilon = {}
[measure.late]
kind = "counts"
column = "steps"
range = [0, 20000]
bins = 20
window = [21, 27]
epsilon = 100
"""


def on(day):
    return START + dt.timedelta(day)


def steps_from(day_0):
    """6,000 a day in the baseline, then 500 more each week, and absurd before day 0."""
    days = range(-5, 40)
    steps = [20_000 if day < 0 else 6000 + 500 * (day // 7) for day in days]
    return pl.DataFrame({"date": [on(day_0 + day) for day in days], "steps": steps})


@pytest.fixture
def both(tmp_path):
    with servers(tmp_path, measures=MEASURES, days=28, extra=ARMS) as running:
        yield running


def outcomes(both):
    """Each stored report's arm and primary outcome, as servers that worked together would read it."""
    found, keys = [], both.keys
    with closing(Store(both.collector.store)) as store:
        keyrings = leader.keyring_of(store), Keyring(both.helper.study)
        for pool in (pool for pool, _ in store.pools.unsummed() if pool.measure == "primary"):
            for report in chain(*store.pools.reports(pool, 10)):
                shares = zip((LEADER, HELPER), keyrings, (report, for_the_helper(report)), strict=True)
                ours, theirs = (
                    pool.unseal(role, partial(hpke.decrypt, k.private_key), keys, r) for role, k, r in shares
                )
                sums = pool.vdaf.new_sums()
                pool.vdaf.add(
                    [ours], pool.vdaf.verify(bytes(32), [theirs], pool.vdaf.open(bytes(32), [ours]), sums), sums
                )
                found.append((pool.group, pytest.approx(20 * (elements(sums)[0] - 127), abs=20)))
    return found


def test_each_donor_counts_from_their_own_day_and_a_drop_out_with_their_last_update(both, tmp_path, hushcount):
    study, tokens = both.collector.study, both.collector.invite(4)
    stays, goes, quiet = (tmp_path / name for name in ("stays", "goes", "quiet"))
    for home, day, token in zip((stays, goes, quiet), (0, 30, 59), tokens, strict=False):
        join(home, both.collector.url, day, token=token)
    assert donate(goes, 36, steps_from(30)) == [] and seen(goes).group is None
    assert seen(goes).visits == [on(day) for day in (37, 44, 51, 58)]
    assert donate(goes, 37, steps_from(30)) == [] and seen(goes).group in both.lock.groups
    assert donate(goes, 44, steps_from(30)) == donate(goes, 52, steps_from(30)) == ["sent"]
    assert seen(goes).epsilon_spent == 100
    # The mean of its 15 days is 6,800. That is less 5,000, and less half of the baseline's 1,000 above that.
    assert outcomes(both) == [(seen(goes).group, 1300)]
    leave(goes, 53)
    assert donate(stays, 14, steps_from(0)) == ["sent"]
    assert donate(stays, 28, steps_from(0)) == ["sent", "sent"]  # The update has not used up the second one's budget.
    assert (seen(stays).epsilon_spent, seen(stays).epsilon_left) == (200, 0)

    found = json.loads(hushcount("status", study, "--json", "--today", on(80), "--csv", tmp_path / "links.csv").stdout)
    totals = [
        sum(each[key] for each in found["flow"]) for key in ("invited", "consented", "withdrew", "reported", "finished")
    ]
    assert (totals, found["quiet"], found["misallocated"]) == ([4, 3, 1, 2, 1], 1, 0)
    assert [each["total"] for each in found["recruitment"]] == [1, 2, 3]
    links = pl.read_csv(tmp_path / "links.csv", try_parse_dates=True)
    assert links["link"].to_list() == [f"#{token[:8]}" for token in tokens]
    assert links["state"].to_list() == ["finished", "withdrew", "quiet", "invited"]
    assert links["next_due"][2] == on(73) and api.status(study, today=on(65)).links["group"][2] is None

    assert both.close(on(59 + 28 + 6)) == []
    assert not any(each.trouble for each in both.close(on(59 + 28 + 7)))
    results = api.estimate(study, both.collector.store)
    whole, late = (results.by_measure[name][0].counts for name in ("primary", "late"))
    assert whole[0] == 2 and 20 * (whole[2] - 2 * 127) == pytest.approx(1500 + 1300, abs=1200)
    assert late[2:].nonzero()[0].tolist() == [7]
    hushcount("export", study, "-o", tmp_path / "r.parquet")
    assert api.estimate(study, tmp_path / "r.parquet").flow == results.flow != []
    assert "Earlier report only: 1" in api.html_report(results)


def test_the_arms_come_in_blocks_that_anyone_can_check_and_nobody_learns_theirs_early(both):
    tokens, seed = both.collector.invite(40), json.loads(both.collector.study.with_suffix(".seed").read_text())["seed"]

    def ask(day):
        return HttpsServer(both.collector.url, rehearsed=on(day))

    with ThreadPoolExecutor(4) as pool:  # Each agrees twice at once.
        answers = list(pool.map(lambda token: ask(3).tell(wire.Consent(day=DAY0 + 3), token), sorted(tokens * 2)))
    assert {(each.group, each.consented) for each in answers} == {(None, DAY0 + 3)}
    assert ask(9).tell(wire.Consent(day=DAY0), tokens[0]).group is ask(9).check_token(tokens[0]).group is None
    refusals = set()
    for group in both.lock.groups:
        report = wire.SentReport(measure="late", digest=both.lock.digests["late"], period=0, group=group, report="")
        with pytest.raises(Rejected) as refusal:
            ask(9).send(wire.Batch(format=1, study=both.lock.name, reports=[report]), tokens[0])
        refusals.add(str(refusal.value))
    assert len(refusals) == 1

    def digest(text):
        return hashlib.sha256(text.encode()).hexdigest()

    assert digest(seed) == both.lock.randomisation
    sequence = [  # as the manual gives it
        both.lock.groups[place % 2]
        for block in range(20)
        for place in sorted(
            range(2 + 2 * (int(digest(f"{seed} {block}"), 16) % 2)), key=lambda at: digest(f"{seed} {block} {at}")
        )
    ]
    links = api.status(both.collector.study, today=on(10)).links.sort("place")
    assert links["place"].to_list() == list(range(1, 41)) and links["group"].to_list() == sequence[:40]
    assert Counter(ask(10).check_token(token).group for token in tokens) == Counter(sequence[:40])
    with closing(Store(both.collector.store)) as store:
        store._db.execute("""UPDATE donors SET "group" = iif("group" = 'coach', 'control', 'coach') WHERE place = 5""")
    assert "1 of 40 arms are not the ones" in str(api.status(both.collector.study))


def test_a_second_computer_and_a_restored_study_keep_the_day_and_the_arm(both, tmp_path):
    tokens, first, second = both.collector.invite(5), tmp_path / "first", tmp_path / "second"
    (backup := tmp_path / "backup").mkdir()
    both.back_up(backup)
    for token in tokens[1:]:
        HttpsServer(both.collector.url, rehearsed=on(2)).tell(wire.Consent(day=DAY0 + 2), token)
    join(first, both.collector.url, 10, token=tokens[0])
    assert donate(first, 24, steps_from(10)) == ["sent"]
    join(second, both.collector.url, 70, token=tokens[0])  # after enrolment has ended
    assert (seen(second).day_0, seen(second).group) == (on(10), seen(first).group)

    both.restore(backup, keys=False)
    assert donate(first, 71, steps_from(10)) == ["sent", "sent"]
    link = api.status(both.collector.study, today=on(71)).links.row(0, named=True)
    assert (link["day_0"], link["place"], link["group"]) == (on(10), 5, seen(first).group)
    assert donate(second, 72, steps_from(10)) == ["sent", "sent"]
    assert outcomes(both) == [(seen(first).group, 1500)]


def test_an_update_never_replaces_a_final_report_and_becomes_one_without_new_files(both, tmp_path):
    (token,), first, second = both.collector.invite(1), tmp_path / "first", tmp_path / "second"
    join(first, both.collector.url, 0, token=token)
    donate(first, 27, steps_from(0))
    shutil.copytree(first, second)
    assert donate(first, 28, None) == ["sent", "sent"]
    assert api.status(both.collector.study).links["state"][0] == "finished"
    assert donate(second, 27, steps_from(0).with_columns(steps=100)) != ["sent"]
    assert outcomes(both) == [(seen(first).group, 1475)]


def test_who_cannot_join_is_told_why_and_a_longer_enrolment_keeps_the_pool(both, tmp_path, capsys):
    early, late = both.collector.invite(2)
    with pytest.raises(HushcountError, match="by lot; leave out --group"):
        join(tmp_path / "a", both.collector.url, token=early, group="coach")
    with pytest.raises(HushcountError, match="only until 29 April 2027"):
        join(tmp_path / "b", both.collector.url, 60, token=late)
    with pytest.raises(Rejected, match="only until"):
        HttpsServer(both.collector.url, rehearsed=on(60)).tell(wire.Consent(day=DAY0 + 60), late)
    join(tmp_path / "a", both.collector.url, -20, token=early)
    assert seen(tmp_path / "a").day_0 == START
    donate(tmp_path / "a", 28, steps_from(0))

    both.collector.kill()
    longer = make_lock(
        tmp_path, MEASURES.format(both.helper.url, 100), days=28, total=200, extra=ARMS.replace("60", "90")
    )
    assert (longer.digests, longer.randomisation) == (both.lock.digests, both.lock.randomisation)
    Accepted(both.helper.study).add(longer)
    both.collector.start()
    join(tmp_path / "b", both.collector.url, 89, token=late)
    assert both.close(on(100)) == []
    donate(tmp_path / "b", 89 + 28, steps_from(89))
    assert sum(each.reports for each in both.close(on(89 + 35)) if each.pool.measure == "primary") == 2

    both.collector.study.with_suffix(".seed").unlink()
    both.collector.kill()
    with pytest.raises(HushcountError, match="put the right file back"):
        both.collector.start()


def test_a_late_joiner_of_one_calendar_is_told_before_agreeing(tmp_path):
    measure = MEASURES.partition("[measure.late]")[0]
    with servers(tmp_path, measures=measure, days=28) as both:
        first, second = both.collector.invite(2)

        def remarks(day):
            with sitting.offered(
                computer(tmp_path / "late", day), Settings(source=both.collector.url, token=second)
            ) as offer:
                return " ".join(offer.remarks)

        assert "cannot contribute" not in remarks(6)
        assert "cannot contribute unless you already have readings from 1 March 2027 to 7 March 2027" in remarks(7)
        join(tmp_path / "home", both.collector.url, token=first)
        donate(tmp_path / "home", 28, steps_from(0))
        both.close()
        assert "You cannot contribute: the study has closed all its periods" in remarks(61)


def test_a_script_plays_a_donor_and_a_board_gives_the_same_report(both, tmp_path):
    played, worn = both.collector.invite(2)
    donor = api.rehearse(wire.link_to(both.collector.url, played), tmp_path / "played", on(20))
    assert donor.visit(on(48), steps_from(20)).sent == 2
    join(tmp_path / "worn", both.collector.url, 40, token=worn, board="lpc11u24")
    assert donate(tmp_path / "worn", 68, steps_from(40)) == ["sent", "sent"]
    with opened(tmp_path / "worn") as own:
        assert own.record.mirror.spent == 200_000_000
    assert [value for _, value in outcomes(both)] == [1500, 1500]
    both.close(on(100))
    assert api.tally(both.lock, both.collector.store).counts["late", 0].sum(axis=0)[2:].tolist()[7] == 2
