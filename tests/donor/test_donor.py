import datetime as dt
import ipaddress
import json
import shutil
from contextlib import contextmanager

import polars as pl
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from hushcount.base.errors import HushcountError
from hushcount.core.consent import asks_more
from hushcount.core.device import Donor
from hushcount.core.member.record import Wearer
from hushcount.device.link import BoardReset, NoAnswer
from hushcount.donor.folder import joined_folder
from hushcount.donor.https import HttpsServer
from hushcount.study.synthetic import synthetic_curves
from support.collector import Collector, relay
from support.donors import READINGS, answers, join, leave, opened, sync
from support.studies import PULSE, START, make_lock

TRUTHFUL = PULSE.replace("epsilon = 2", "epsilon = 30")
WEEKLY_MEANS = [63, 70, 77, 84]


@pytest.fixture(scope="module")
def truthful(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    make_lock(folder, TRUTHFUL, total=120)
    return folder / "study.toml"


@pytest.fixture(scope="module")
def collector(truthful):
    with Collector(truthful) as running:
        yield running


def newest(collector, before):
    return collector.reports().join(before, on="donor", how="anti")


def test_reports_leave_by_the_calendar_and_a_donor_who_was_offline_catches_up(collector, tmp_path):
    before = collector.reports()
    join(tmp_path, collector.url, token=collector.invite(1)[0])
    sync(tmp_path, 7)
    sync(tmp_path, 7)
    assert newest(collector, before).is_empty()
    sync(tmp_path, 8)
    assert answers(newest(collector, before)) == [63]

    collector.kill()
    sync(tmp_path, 15)
    _, outbox = sync(tmp_path, 40)
    assert [entry.is_counted for entry in outbox] == [True, False, False, False]
    collector.start()
    sync(tmp_path, 41)
    assert answers(newest(collector, before)) == WEEKLY_MEANS


def test_a_dropped_reply_counts_nothing_twice(collector, tmp_path):
    before = collector.reports()
    with relay(collector) as wire:
        join(tmp_path, wire.url, token=collector.invite(1)[0])
        sync(tmp_path, 28)
        wire.drop_replies_to = b"POST"
        assert not any(entry.is_counted for entry in sync(tmp_path, 29)[1])
        assert len(newest(collector, before)) == 4
        wire.drop_replies_to = None
        assert all(entry.is_counted for entry in sync(tmp_path, 30)[1])
    assert answers(newest(collector, before)) == WEEKLY_MEANS


class FailingLine:
    """Fails at one request, before or after the device has carried it out."""

    def __init__(self, link, failures):
        self.link, self.failures = link, failures

    def request(self, opcode, payload=b""):
        if failure := next(self.failures, None):
            raise failure
        reply = self.link.request(opcode, payload)
        if failure := next(self.failures, None):
            raise failure
        return reply


@pytest.mark.parametrize("failure", [NoAnswer("unplugged"), BoardReset("reset")], ids=["unplugged", "reset"])
def test_losing_the_device_at_any_step_changes_no_report(truthful, tmp_path, monkeypatch, failure):
    join(tmp_path / "joined", truthful, to_file=tmp_path / "reports.parquet")
    few, step = READINGS.filter(pl.col("heart_rate").is_in([60, 62, 69, 71])), 0
    while True:
        failures = iter([None] * step + [failure, None])
        monkeypatch.setattr(
            "hushcount.donor.computer.Donor", lambda link, lock, f=failures: Donor(FailingLine(link, f), lock)
        )
        home = shutil.copytree(tmp_path / "joined", tmp_path / str(step))
        try:
            sync(home, 14, few)
        except NoAnswer:
            sync(home, 14, few)
        if list(failures):
            break
        assert answers(pl.read_parquet(tmp_path / "reports.parquet")) == [61, 70]
        (tmp_path / "reports.parquet").unlink()
        step += 1
    assert step > 30


def test_a_wiped_or_rolled_back_device_cannot_pass_the_total(tmp_path):
    make_lock(tmp_path, PULSE, days=28, total=8)
    join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")
    memory = joined_folder(tmp_path / "home", None) / "host.memory"
    unspent = memory.read_bytes()
    sync(tmp_path / "home", 14)
    memory.write_bytes(unspent)
    assert sync(tmp_path / "home", 21)[0].spent == 6_000_000
    memory.unlink()
    make_lock(tmp_path, PULSE, days=56, total=8)
    mirror, outbox = sync(tmp_path / "home", 56)
    assert mirror.spent == sum(entry.charge for entry in outbox) == 8_000_000


def test_a_damaged_device_stops_until_the_donor_joins_again(truthful, tmp_path):
    join(tmp_path, truthful, to_file=tmp_path / "out.parquet")
    spent = sync(tmp_path, 7)[0].spent
    memory = joined_folder(tmp_path, None) / "host.memory"
    memory.write_bytes(memory.read_bytes().replace(b"HCL\x01", b"HCL\x02"))
    with pytest.raises(HushcountError, match="damaged"):
        sync(tmp_path, 14)
    join(tmp_path, truthful)
    assert sync(tmp_path, 14)[0].spent == 2 * spent
    assert answers(pl.read_parquet(tmp_path / "out.parquet")) == [63, 70]


def test_a_revision_arrives_by_itself_unless_it_asks_for_more(tmp_path, capsys):
    home, first = tmp_path / "home", make_lock(tmp_path, PULSE)
    with Collector(tmp_path / "study.toml") as collector:
        join(home, collector.url, token=collector.invite(1)[0])
        sync(home, 7)

        def revise(measures, **options):
            collector.kill()
            lock = make_lock(tmp_path, measures, **options)
            collector.start()
            return lock

        revise(PULSE, days=21, total=6)
        assert sync(home, 14)[0].spent == 4_000_000
        assert "revised within what you agreed to" in capsys.readouterr().err
        costlier = revise(PULSE.replace("epsilon = 2", "epsilon = 3"), total=12)
        assert sync(home, 21)[0].spent == 6_000_000
        assert "a higher total ε, from 8 to 12" in capsys.readouterr().err
        join(home, collector.url, 24)
        assert sync(home, 28)[0].spent == 9_000_000
        sync(home, 29)
        digests = [lock.digests["pulse"] for lock in (first, first, first, costlier)]
        assert collector.reports().sort("period")["digest"].to_list() == digests


def test_the_command_line_from_joining_to_leaving(truthful, tmp_path, hushcount):
    READINGS.write_csv(tmp_path / "days.csv")
    home, out = ("--home", tmp_path / "home"), tmp_path / "out.parquet"
    joining = ("collect", "join", truthful, "--board", "host", "--to", out, "--sex", "female", "--age", 77, *home)
    refused = hushcount(*joining, refused=True, input="")
    assert "ε = 26.8" in " ".join(refused.stdout.split())
    assert "holds no study" in hushcount("collect", "status", *home, refused=True).stderr

    hushcount(*joining, "--yes")
    shown = hushcount("collect", "sync", tmp_path / "days.csv", "--today", "2027-03-20", "--json", *home)
    assert json.loads(shown.stdout)["sent"] == 2
    sent = json.loads(hushcount("collect", "sent", "--json", *home).stdout)["reports"]
    assert [bytes.fromhex(report["report"]) for report in sent] == pl.read_parquet(out)["report"].to_list()

    def everything_kept():
        return b"".join(path.read_bytes() for path in (tmp_path / "home").rglob("*") if path.is_file())

    (memory,) = (tmp_path / "home").rglob("host.memory")
    summed_reading = sum(range(67_000, 73_000, 1000)).to_bytes(4, "little")  # in the record before the latest
    kept_reading = b"[[0, 71.0]]"
    assert summed_reading in memory.read_bytes() and kept_reading in everything_kept()
    hushcount("collect", "leave", *home)
    assert summed_reading not in everything_kept()
    assert kept_reading not in everything_kept()
    assert b'"age":77' not in everything_kept()
    assert "you have left" in hushcount("collect", "sync", *home, refused=True).stderr
    with opened(tmp_path / "home") as own:
        assert own.record.mirror.spent > 53_000_000


def test_two_donors_cannot_share_a_file(truthful, tmp_path):
    join(tmp_path / "one", truthful, to_file=tmp_path / "out.parquet")
    sync(tmp_path / "one", 7)
    with pytest.raises(HushcountError, match="other donors' reports"):
        join(tmp_path / "two", truthful, to_file=tmp_path / "out.parquet")


def test_plain_http_stays_on_this_computer():
    with pytest.raises(HushcountError, match="neither HTTPS nor on this computer"):
        HttpsServer("http://collector.invalid")


@contextmanager
def https_collector(study, folder):
    key = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=test"), dt.datetime.now(dt.UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - dt.timedelta(1), now + dt.timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    with Collector(study, "--certificate", folder / "cert.pem", "--key", folder / "key.pem") as running:
        yield running


def test_https_checks_the_certificate(truthful, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with https_collector(truthful, tmp_path) as collector:
        assert HttpsServer(collector.url, tmp_path / "cert.pem").lock().name == "spring"
        with pytest.raises(HushcountError, match="CERTIFICATE_VERIFY_FAILED"):
            HttpsServer(collector.url).lock()


def test_an_index_leaves_only_after_agreement_and_never_for_earlier_periods(tmp_path):
    synthetic_curves(300, samples=24)[0].write_parquet(tmp_path / "reference.parquet")
    measure = '[measure.unwell]\nkind = "anomaly"\nreference = "reference.parquet"\n'
    days = pl.concat(
        synthetic_curves(1, samples=24, date=START + dt.timedelta(day), seed=day)[0] for day in (3, 10, 17)
    )
    home = tmp_path / "home"
    make_lock(tmp_path, measure)
    with Collector(tmp_path / "study.toml") as collector:
        join(home, collector.url, token=collector.invite(1)[0])
        collector.kill()
        make_lock(tmp_path, measure + "release_index = true")
        collector.start()
        assert sync(home, 14, days)[1] == []
        join(home, collector.url, 17)
        sync(home, 28, days)
        sync(home, 29, days)
        reports = collector.reports()
    assert reports.select("measure", "period").rows() == [("unwell.index", 2), ("unwell.index", 3)]
    assert [any(index) for index in reports["report"]] == [True, False]


def test_coming_back_with_another_link_resends_nothing(collector, tmp_path):
    before = collector.reports()
    with relay(collector) as wire:
        join(tmp_path, wire.url, token=collector.invite(1)[0])
        sync(tmp_path, 7)
        wire.drop_replies_to = b"POST"
        sync(tmp_path, 14)
        wire.drop_replies_to = None
        join(tmp_path, wire.url, 17, token=collector.invite(1)[0])
        assert [entry.state for entry in sync(tmp_path, 15)[1]] == ["doubtful", "sent"]
    assert answers(newest(collector, before)) == WEEKLY_MEANS[:2]


def test_coming_back_reports_nothing_of_the_time_away(collector, tmp_path):
    before, (token,) = collector.reports(), collector.invite(1)
    join(tmp_path, collector.url, token=token)
    sync(tmp_path, 7)
    sync(tmp_path, 14)
    assert [entry.state for entry in leave(tmp_path, 17)] == ["sent"]

    join(tmp_path, collector.url, 25, token=token)
    sync(tmp_path, 28)
    sync(tmp_path, 29)
    assert answers(newest(collector, before)) == [63, 75, 86]  # the means of days 14 to 16, and 25 to 27


def test_a_report_that_is_refused_holds_up_no_other(collector, tmp_path):
    before = collector.reports()
    join(tmp_path, collector.url, token=collector.invite(1)[0])
    first = sync(tmp_path, 28)[1][0]
    with opened(tmp_path) as own:
        own.record.put([first.model_copy(update={"report": first.report.model_copy(update={"digest": "0" * 16})})])
    assert [entry.state for entry in sync(tmp_path, 29)[1]] == ["waiting", "sent", "sent", "sent"]
    assert answers(newest(collector, before)) == WEEKLY_MEANS[1:]


def test_a_clock_that_was_once_ahead_strands_no_report(collector, tmp_path):
    join(tmp_path, collector.url, token=collector.invite(1)[0])
    sync(tmp_path, 400)
    assert [entry.is_counted for entry in sync(tmp_path, 15)[1]] == [True, True, False, False]


def test_a_file_gets_no_report_that_the_collector_has(collector, tmp_path):
    join(tmp_path, collector.url, token=collector.invite(1)[0])
    sync(tmp_path, 7)
    sync(tmp_path, 8)
    join(tmp_path, collector.url, 8, to_file=tmp_path / "out.parquet")
    sync(tmp_path, 14)
    assert answers(pl.read_parquet(tmp_path / "out.parquet")) == [70]


def test_a_fixed_value_can_be_corrected_and_is_never_charged_again_unasked(tmp_path):
    fixed = '[measure.s]\nkind = "counts"\ncolumn = "smoker"\nrange = [0, 1]\nfixed = true\nepsilon = 30\n'
    fixed += "rappor = {p = 0, q = 1}\n"
    first, home, out = make_lock(tmp_path, fixed + PULSE, total=60), tmp_path / "home", tmp_path / "out.parquet"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hushcount.core.member.session.new_key", lambda: bytes(range(32)))
        join(home, tmp_path / "study.lock", to_file=out)
        join(home, tmp_path / "study.lock", wearer=Wearer(fixed={"smoker": "1"}))
        sync(home, 7)
    assert answers(pl.read_parquet(out).filter(measure="s")) == [0b010]
    revised = make_lock(tmp_path, fixed + PULSE, total=50)
    assert asks_more(first, revised, None) == ["another ε = 11.083 for the fixed value “s”"]


def test_leaving_with_a_damaged_device_keeps_the_rest_of_the_budget(tmp_path):
    make_lock(tmp_path)
    join(tmp_path / "home", tmp_path / "study.lock", to_file=tmp_path / "out.parquet")
    sync(tmp_path / "home", 7)
    memory = joined_folder(tmp_path / "home", None) / "host.memory"
    memory.write_bytes(memory.read_bytes().replace(b"HCL\x01", b"HCL\x02"))
    leave(tmp_path / "home", 10)
    join(tmp_path / "home", tmp_path / "study.lock", 10)
    assert sync(tmp_path / "home", 14)[0].spent == 4_000_000


def test_a_table_with_no_rows_gives_no_data(truthful, tmp_path):
    (tmp_path / "days.csv").write_text("date,heart_rate\n")
    join(tmp_path, truthful, to_file=tmp_path / "out.parquet")
    sync(tmp_path, 7, tmp_path / "days.csv")
    assert answers(pl.read_parquet(tmp_path / "out.parquet")) == [220]
