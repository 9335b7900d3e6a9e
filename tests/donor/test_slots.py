"""With two servers, a period can be sent again until it is closed, and counts once."""

import shutil

import pytest

from hushcount import api
from hushcount.base.errors import HushcountError
from hushcount.core.member import joining
from hushcount.donor.https import HttpsServer
from hushcount.study.servers.helper import Accepted
from hushcount.study.servers.keyring import Keyring
from hushcount.study.servers.status import export
from hushcount.study.servers.store import uncounted
from support.donating import MEAN
from support.donors import READINGS, computer, donate, join, leave, seen
from support.shares import shared_lock
from support.studies import START, make_lock
from support.two_servers import PULSE, servers

WRONG = READINGS.with_columns(heart_rate=79)


@pytest.fixture
def both(tmp_path):
    with servers(tmp_path) as running:
        (running.link,) = running.collector.invite(1)
        join(tmp_path / "home", running.collector.url, token=running.link)
        yield running


def test_a_wrong_export_is_corrected_at_no_further_cost(both, tmp_path):
    donate(home := tmp_path / "home", 14, WRONG)
    assert donate(home, 15) == ["sent", "sent"]
    assert [(each.reports, each.dropped) for each in both.close()] == [(1, 0)] * 2
    assert (both.values(0), both.values(1), seen(home).epsilon_spent) == ([66], [73], 200)
    assert donate(home, 61, WRONG) == ["sent", "sent"] and uncounted(both.collector.store) == []


def test_a_second_computer_and_a_restored_folder_count_once(both, tmp_path):
    shutil.copytree(tmp_path / "home", tmp_path / "restored")
    join(tmp_path / "second", both.collector.url, token=both.link)
    for home, readings in ("home", WRONG), ("restored", WRONG), ("second", READINGS):
        assert donate(tmp_path / home, 7, readings) == ["sent"]
    assert donate(tmp_path / "home", 8, None) == ["repeated"]
    both.close()
    assert (both.values(), seen(tmp_path / "home").sent) == ([66], 0)


def test_a_script_does_not_replace_a_report_with_no_data_unasked(both, tmp_path, hushcount):
    donate(tmp_path / "home", 14)
    join(tmp_path / "second", both.collector.url, token=both.link)
    READINGS[7:14].write_csv(tmp_path / "week.csv")
    syncing = "collect", "sync", tmp_path / "week.csv", "--home", tmp_path / "second", "--today", "2027-03-15"
    assert "replaces what the study already has" in hushcount(*syncing, refused=True).stderr
    both.close()
    assert both.values() == [66]


def test_all_of_a_donors_computers_take_the_same_turns(tmp_path):
    with servers(tmp_path, 10, PULSE + "every_days = 1", days=40, total=50) as both:
        (token,) = both.collector.invite(1)
        for home in "abc":
            join(tmp_path / home, both.collector.url, token=token)
            assert donate(tmp_path / home, 40) == ["sent"] * 5
        assert len(both.close()) == 5


def test_donors_send_again_what_a_restored_study_lacks(both, tmp_path):
    donate(home := tmp_path / "home", 7, WRONG)
    both.back_up(tmp_path / "backup")
    donate(home, 14)
    both.restore(tmp_path / "backup", keys=False)
    assert donate(home, 15, None) == ["sent", "sent"]
    both.close()
    assert (both.values(0), both.values(1)) == ([66], [73])


def test_a_closed_period_is_neither_charged_nor_called_sent(both, tmp_path):
    both.send([1])
    both.close()
    assert donate(home := tmp_path / "home", 30) == ["late", "sent"]
    assert (seen(home).sent, seen(home).uncounted, seen(home).epsilon_spent) == (1, 1, 100)
    assert uncounted(both.collector.store) == [("pulse", "late", 1)]
    export(both.collector.store, tmp_path / "export.parquet")
    for reports in [tmp_path / "export.parquet"], [tmp_path / "export.parquet", both.collector.store]:
        assert "1 report of 'pulse' did not count, being late" in " ".join(api.estimate(both.lock, reports).notes)


def test_a_weekly_script_is_in_time_for_a_prompt_close(both, tmp_path, hushcount):
    READINGS.write_csv(tmp_path / "days.csv")
    hushcount("collect", "sync", tmp_path / "days.csv", "--home", tmp_path / "home", "--today", "2027-03-09")
    both.close(START.replace(day=15))
    assert both.values() == [66]


def test_with_noise_on_the_device_too_a_report_is_made_only_once(tmp_path):
    with servers(tmp_path, measures=PULSE.replace("[measure", "local_epsilon = 8\n[measure")) as both:
        join(home := tmp_path / "home", both.collector.url, token=both.collector.invite(1)[0])
        donate(home, 7, WRONG)
        first = leave(shutil.copytree(home, tmp_path / "copy"), 7)
        donate(home, 8)
        assert leave(home, 8) == first


def test_leaving_and_coming_back_wastes_no_trial(tmp_path):
    trial = PULSE.replace("counts", "mean").replace("60, 79", "-8, 8") + "baseline_days = 7"
    with servers(tmp_path, measures=trial) as both:
        (token,) = both.collector.invite(1)
        join(tmp_path / "home", both.collector.url, token=token)
        leave(tmp_path / "home", 10)
        join(tmp_path / "home", both.collector.url, 10, token=token)
        donate(tmp_path / "home", 14)
        both.close()
        assert both.counts(1)[2:4] == pytest.approx([127 + 16 * 7, 127], abs=40)


def test_nobody_joins_a_lock_that_the_helper_has_not_accepted(both, tmp_path, capsys):
    both.collector.kill()
    shorter = make_lock(tmp_path, PULSE.format(both.helper.url, 100), days=7, total=200)
    both.collector.start()
    with pytest.raises(HushcountError, match=f"has not accepted .* {shorter.id[:16]}"):
        join(tmp_path / "other", both.collector.url, token=both.collector.invite(1)[0])
    donate(tmp_path / "home", 1)
    assert "you stay on the earlier version" in capsys.readouterr().err
    Accepted(both.helper.study).add(shorter)
    assert donate(tmp_path / "home", 14) == ["sent"]


def test_nothing_goes_to_another_helper_key_unasked_and_no_slot_goes_to_two(both, tmp_path, capsys):
    donate(home := tmp_path / "home", 7)
    Keyring(both.helper.study).replace_key()
    with pytest.raises(HushcountError, match="does not confirm the key"):
        join(tmp_path / "other", both.collector.url, token=both.collector.invite(1)[0])
    both.collector.kill()
    both.collector.start()
    assert donate(home, 14, send=False) == ["waiting", "waiting"]
    assert "not the one that you agreed to" in capsys.readouterr().err

    asked = []
    join(home, both.collector.url, 14, lambda offer: not asked.extend(offer.asks))
    assert asked == ["a helper with another key or name than “A trials unit” had"]
    assert donate(home, 14) == ["doubtful", "sent"]
    assert [each.reports for each in both.close()] == [0, 1]


@pytest.mark.parametrize("url", ["https://study.example/helper", "http://127.0.0.1:9"])
def test_a_study_cannot_be_its_own_helper(url):
    with pytest.raises(HushcountError, match="no independent server"):
        lock = shared_lock(MEAN).changed(helper=url)
        joining.fetch_keys(computer(None, None), HttpsServer("https://study.example"), lock, None)
