"""Reports on their way: making entries, sending them, and following what became of them.

Two servers count one report for each slot, so until its pool closes a period can be sent again at no further ε.
"""

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core import wire
from hushcount.core.client import NotTaken, Rejected, Server, TooLate
from hushcount.core.device import Report
from hushcount.core.lock import Lock
from hushcount.core.member.computer import Computer
from hushcount.core.member.record import Entry, Record, State
from hushcount.core.sealing import Pool, slot_of
from hushcount.core.wire import SentReport

_FATES: dict[State, str] = {
    "late": "did not count, because the study had closed its period",
    "repeated": "did not count, because the study has another report of yours for its period",
    "dropped": "did not count, because the servers could not verify or sum it",
    "doubtful": "may not have counted, because the study has lost track of it",
}


def correctable(lock: Lock, name: str) -> bool:
    return name in lock.releases and lock.releases[name].is_correctable


def entry_of(computer: Computer, lock: Lock, report: Report, suffix: str = "", *, is_update: bool = False) -> Entry:
    """`suffix` marks an index, which is outside the budget."""
    name, period, payload, settings = report.measure, report.period, report.payload, computer.record.settings
    group, sealing = settings.group if lock.groups else None, {}
    if name + suffix in lock.shared:  # It has no noise, so only its shares are kept.
        keys, slot = settings.server_keys, slot_of(settings.token or "", lock, name, period)
        assert keys is not None
        if (measurement := lock.shared[name].measurement(payload)) is None:
            raise HushcountError("the device gave a report that the servers' noise would not hide, so none is sent")
        sealing = {"keys": keys.joined, "slot": slot.hex()}
        payload = Pool.of(lock, name, period, group).seal(measurement, slot, keys.both, computer.encrypt)
    sent = SentReport(
        measure=name + suffix,
        digest=lock.digests[name],
        period=period,
        group=group,
        report=payload.hex(),
        is_update=is_update,
    )
    charge, ends = 0 if suffix else lock.releases[name].mechanism.charge, lock.calendar.end(name, period)
    entry = Entry(ends=ends, made=computer.today, charge=charge, state="waiting", report=sent, early=is_update)
    return entry.model_copy(update=sealing | {"correctable": correctable(lock, name + suffix)})


def open_slots(record: Record) -> list[Entry]:
    """The entries that can be made again at no further ε."""
    lock, keys = record.running, record.settings.server_keys

    def is_free(entry: Entry) -> bool:
        """A helper knows a slot again only by its tag, and only while it has the key that it had."""
        is_known = keys and (entry.keys or "").endswith(keys.helper) and entry.slot == _slot(record, entry)
        return not entry.posted or bool(entry.correctable and is_known and not entry.retired)

    def is_open(entry: Entry) -> bool:
        """An update follows a revision of its measure, unless that costs more."""
        name, digest = entry.report.measure, lock.digests[entry.report.measure]
        follows = entry.report.is_update and lock.shared[name].charge <= entry.charge and correctable(lock, name)
        return (entry.report.digest == digest or follows) and not {entry.pool, (digest, entry.ends)} & closed

    closed = record.holdings.closed
    periods = {(name, period, end) for name in lock.shared for period, end in lock.calendar.ends(name).items()}
    known = (e for e in record.outbox(erased=True) if (e.report.measure, e.report.period, e.ends) in periods)
    return [entry for entry in known if is_open(entry) and is_free(entry)]


def first_updates(record: Record, today: int) -> list[tuple[str, int]]:
    """The measures and periods whose first update is due. The later ones are new versions of that."""
    lock, taken = record.running, {entry.key for entry in record.outbox(erased=True)}
    return [
        (name, period)
        for name, release in lock.releases.items()
        for period, ends in (lock.calendar.ends(name).items() if release.update_days else ())
        if (days := record.calendar.report_days(name, period))[0] <= today < days[-1]
        and (name, ends) not in taken
        and (lock.digests[name], ends) not in record.holdings.closed
        and lock.turns[name].taken(record.settings.turns_phase, range(period, period + 1))
    ]


def slots_to_renew(record: Record, today: int, *, again: bool, has_readings: bool) -> list[Entry]:
    """With `again` all that are open, and else those that go out anyway."""
    keys = record.settings.server_keys

    def is_wanted(entry: Entry) -> bool:
        is_stale = keys and entry.keys and (entry.keys, entry.slot) != (keys.joined, _slot(record, entry))
        is_new = entry.state == "waiting" and not entry.posted and has_readings
        return bool(again or is_stale or is_new or (entry.report.is_update and record.end_of(entry) <= today))

    return list(filter(is_wanted, open_slots(record)))


def _slot(record: Record, entry: Entry) -> str:
    return slot_of(record.settings.token or "", record.running, entry.report.measure, entry.report.period).hex()


def waiting(record: Record) -> list[Entry]:
    """Without any that is sealed to a key that a server has since replaced."""
    keys = record.settings.server_keys
    return [entry for entry in record.outbox() if entry.is_waiting and entry.keys in (None, keys and keys.joined)]


def post(record: Record, collector: Server, entries: list[Entry]) -> int:
    """Returns how many the study took. Of one that could not count, it is told only that."""
    if not entries:
        return 0
    holdings = record.holdings
    futile = [entry for entry in entries if _is_futile(entry, holdings)]
    useful = [entry for entry in entries if not _is_futile(entry, holdings)]
    largest = max(len(entry.report.model_dump_json().encode()) for entry in entries)
    at_once = min(wire.MAX_REPORTS, wire.MAX_BATCH_BYTES // largest - 1)
    for first in range(0, len(useful), at_once):
        _send(record, collector, useful[first : first + at_once])
    for first in range(0, len(futile), at_once):
        some = futile[first : first + at_once]
        _post_batch(record, collector, [entry.report.model_copy(update={"report": ""}) for entry in some])
        record.mark(some, "sending")
    reconcile(record, collector)
    tried = {entry.key for entry in useful}
    return sum(entry.state == "sent" for entry in record.outbox() if entry.key in tried)


def _is_futile(entry: Entry, holdings: wire.Holdings) -> bool:
    held = holdings.of(*entry.key)
    return entry.pool in holdings.closed or (held is not None and held.id != entry.id and not entry.correctable)


def _post_batch(record: Record, collector: Server, reports: list[wire.SentReport]) -> wire.Receipt:
    settings = record.settings
    batch = wire.Batch(format=1, study=record.agreed.name, reports=reports)
    return collector.send(batch, settings.token or "")


def _send(record: Record, collector: Server, entries: list[Entry]) -> None:
    # Once it may have left, a report is never made again with other noise, whatever the study answers.
    record.mark(entries, "sending", posted=True)
    try:
        if _post_batch(record, collector, [entry.report for entry in entries]).stored == len(entries):
            record.mark(entries, "sent")
    except NotTaken as error:
        record.mark([entry for entry in entries if entry.state == "waiting"], "waiting")
        if not isinstance(error, Rejected):
            raise
        if len(entries) > 1:  # One report that the collector will not have must not hold up the rest.
            for entry in entries:
                _send(record, collector, [entry])
        elif not isinstance(error, TooLate):
            notice(f"A report stays in the outbox: {error}")


def reconcile(record: Record, collector: Server) -> None:
    """Ask the study what it has. A report that it lacks waits to be sent again."""
    settings = record.settings
    holdings = collector.holdings(settings.token or "", settings.group)
    record.keep_holdings(holdings)
    versions, changed = record.versions, dict[tuple[str, State], list[Entry]]()
    for entry in record.outbox():
        is_new = entry.state == "waiting" and not entry.posted
        if not is_new and (state := _state(entry, holdings, versions)) != entry.state:
            changed.setdefault((entry.report.measure, state), []).append(entry)
    for (measure, state), entries in changed.items():
        record.mark(entries, state)
        if state in _FATES:
            count = "A report" if len(entries) == 1 else f"Each of {len(entries)} reports"
            notice(f"{count} of {measure!r} {_FATES[state]}.")


def _state(entry: Entry, holdings: wire.Holdings, versions: set[str]) -> State:
    held, is_closed = holdings.of(*entry.key), entry.pool in holdings.closed
    if held and held.id == entry.id:
        return held.state
    if entry.retired or not entry.report.report:  # The second was erased on leaving.
        return entry.state
    if entry.pool in holdings.recovered and entry.posted:
        return "doubtful"
    if is_closed:
        return "repeated" if held and held.state == "sent" else "late"
    if held and not (entry.correctable and (entry.is_waiting or held.id in versions)):
        return "repeated"
    return "waiting"
