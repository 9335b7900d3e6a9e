from __future__ import annotations

import datetime as dt
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.printing import print_table
from hushcount.cli._options import CaFile, Moved, NewKey, StoreFile, StudyFile, Today, Yes, confirm, is_attended

if TYPE_CHECKING:
    from hushcount.core.sealing import Pool
    from hushcount.study.servers.keyring import Keyring
    from hushcount.study.servers.leader import Closed, DuePool
    from hushcount.study.servers.store import Store


def command(
    study: StudyFile,
    token: Annotated[str, typer.Option(envvar="HUSHCOUNT_HELPER_TOKEN", help="From whoever runs the helper.")],
    store: StoreFile = None,
    helper: Annotated[
        str | None, typer.Option(help="An earlier helper's address, for the periods that it has.")
    ] = None,
    ca_file: CaFile = None,
    today: Today = None,
    yes: Yes = False,
    anyway: Annotated[
        bool, typer.Option("--anyway", help="Even if many reports do not verify, or a period must be given up.")
    ] = False,
    moved: Moved = False,
    new_key: NewKey = False,
) -> None:
    """With the helper, sum the periods that ended a week ago or more. Later reports for them are refused."""
    from hushcount.core.calendar import date_of, day_number
    from hushcount.core.lock import SUMMED_DAYS
    from hushcount.donor.https import HttpsServer
    from hushcount.study.schema import load_study
    from hushcount.study.servers import leader
    from hushcount.study.servers.store import Store

    def may_drop(pool: Pool, dropped: int, given: int) -> bool:
        question = f"{dropped:,} of the {given:,} reports of {_name(pool)} do not verify. Sum the others?"
        return yes or (is_attended() and typer.confirm(question, err=True))

    loaded, rehearsed = load_study(study), today.date() if today else None
    path, url = store or loaded.store, helper or (loaded.helper and loaded.helper.url)
    if not url:
        raise HushcountError(f"{study} has no `[helper]`, so there is nothing to close; run `hushcount estimate`")
    if not path.is_file():
        raise HushcountError(f"there is no {path}; `serve` makes it")
    client = leader.HelperClient(HttpsServer(url, ca_file, rehearsed), token.strip())
    client.answered()
    with closing(Store(path)) as opened, leader.alone(opened):
        closer = leader.Closer(opened, _keyring(opened, moved, new_key, yes), client)
        _show(closer.recover(), "Fetched back from the helper")
        if due := closer.due(day_number(rehearsed or dt.date.today())):
            _ask(due, yes)
        results: list[Closed] = []
        try:
            results.extend(closer.close(each.pool, may_drop, anyway=anyway) for each in due)
        finally:
            _show([each for each in results if not each.trouble], "Closed")
        later = min((date_of(pool.ends + SUMMED_DAYS) for pool, _ in opened.pools.unsummed()), default=None)
    if troubles := [f"{_name(each.pool)}: {each.trouble}" for each in results if each.trouble]:
        raise HushcountError("\n".join(["these pools were not closed:", *troubles]))
    notice(
        f"The next period can be closed on {later}, by both servers' clocks." if later else "No reports are waiting."
    )


def _keyring(store: Store, moved: bool, new_key: bool, yes: bool) -> Keyring:
    from hushcount.study.servers import leader

    try:
        keyring = leader.keyring_of(store)
    except leader.KeyLost:
        if not new_key:
            raise
        waiting = sum(reports for _, reports in store.pools.unsummed())
        loss = f"with a new key, the {waiting:,} reports of open periods count only if their donors come back"
        confirm(f"Replace the lost key? Note that {loss}.", yes, loss)
        leader.replace_key(store)
        notice("The key is replaced. Start `serve` again, ask donors to come back, and close after they have.")
        raise typer.Exit from None
    if new_key:
        notice("The key is sound, so it is kept. Leave out --new-key.")
    if moved:
        keyring.trust_copy()
    if keyring.damage:
        raise HushcountError(
            f"{keyring.folder} has been restored, copied or changed. Make sure that no other copy is in use, and add "
            "--moved. Periods that were closed since the copy was made are then fetched back from the helper"
        )
    return keyring


def _ask(due: list[DuePool], yes: bool) -> None:
    rows = [(*_cells(each.pool), each.reports, each.missing) for each in due]
    print_table(["Measure", "Last day", "Group", "Reports", "Invited, of all groups, and not heard from"], rows, "Due")
    missing = max(each.missing for each in due)
    loss = f"closing would shut out up to {missing:,} invited donors who have not reported" if missing else None
    confirm("A closed period takes no more reports, and cannot be opened again. Close these?", yes, loss)


def _show(results: list[Closed], title: str) -> None:
    if rows := [(*_cells(each.pool), each.reports, each.dropped) for each in results]:
        print_table(["Measure", "Last day", "Group", "Reports", "Dropped"], rows, title)


def _cells(pool: Pool) -> tuple[str, dt.date, str]:
    from hushcount.core.calendar import date_of

    return pool.measure, date_of(pool.ends - 1), pool.group or ""


def _name(pool: Pool) -> str:
    measure, last_day, group = _cells(pool)
    return f"{measure!r}{f' in {group!r}' if group else ''} to {last_day}"
