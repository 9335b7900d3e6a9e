"""The commands of a study with two servers: being the helper, and closing periods with it."""

from __future__ import annotations

import datetime as dt
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.printing import print_table
from hushcount.cli._options import (
    BehindProxy,
    CaFile,
    Certificate,
    Host,
    Port,
    StoreFile,
    StudyFile,
    TlsKey,
    Today,
    confirm,
    is_attended,
)

if TYPE_CHECKING:
    from hushcount.core.sealing import Pool
    from hushcount.study.servers.keyring import Keyring
    from hushcount.study.servers.leader import Closed, DuePool
    from hushcount.study.servers.store import Store

Moved = Annotated[bool, typer.Option("--moved", help="The key's folder is a copy, and the only one in use.")]
NewKey = Annotated[bool, typer.Option("--new-key", help="The key's folder is lost or incomplete: replace the key.")]
Yes = Annotated[bool, typer.Option("--yes", help="Go on without being asked, even where something would be lost.")]


def helper_command(
    folder: Annotated[Path, typer.Argument(help="Where its key and its answers are kept.")] = Path("helper"),
    name: Annotated[str, typer.Option(help="Who runs it. Donors are shown this.")] = "an unnamed helper",
    accept: Annotated[
        list[Path] | None, typer.Option(metavar="LOCK", help="A lock to answer for. It is remembered.")
    ] = None,
    host: Host = "127.0.0.1",
    port: Port = 8751,
    certificate: Certificate = None,
    key: TlsKey = None,
    behind_proxy: BehindProxy = False,
    moved: Moved = False,
    new_key: NewKey = False,
    serve: Annotated[bool, typer.Option(help="Without it, only accept. A helper that runs takes that up.")] = True,
    end: Annotated[bool, typer.Option("--end", help="The study is over: destroy its key, and stop.")] = False,
    study: Annotated[str | None, typer.Option(help="The name of the study to end, if there are several.")] = None,
    yes: Yes = False,
) -> None:
    """Be the second server of other people's studies: verify shares, and add noise to their sums."""
    from hushcount.core.privacy.mechanisms import format_epsilon
    from hushcount.study.locking import open_lock
    from hushcount.study.servers.helper import Studies, make_helper
    from hushcount.study.servers.keyring import Keyring
    from hushcount.study.servers.server import check_exposure, run

    if not (name.strip() and len(name) <= 80 and name.isprintable()):
        raise HushcountError("--name is 1 to 80 printable characters on one line")
    check_exposure(host, encrypted=behind_proxy or certificate is not None)
    if end and not (folder / "key.json").exists():
        raise HushcountError(f"{folder} holds no helper's key; name the helper's folder")
    locks, studies = [open_lock(path) for path in accept or ()], Studies(Keyring(folder))
    if end:
        ending = [each for each in studies.all if study in (None, each.name)]
        if len(ending) != 1:
            raise HushcountError(f"name one study with --study: {', '.join(str(each.name) for each in studies.all)}")
        loss = "without the key, no period that is still open can ever be summed"
        confirm(f"Destroy the key of {ending[0].name or 'this helper'}? Note that {loss}.", yes, loss)
        ending[0].keyring.destroy_key()
        notice(f"The key is destroyed. Delete any backups of {ending[0].keyring.folder}.")
        return
    for each in studies.all:
        _check(each.keyring, moved, new_key, yes)
    for lock in locks:
        if (known := studies.named(lock.name)) and known.name and lock.id not in (x.id for x in known.accepted.locks):
            notice(
                f"Lock {lock.id[:16]} is a revision of {lock.name!r}, with its key and token. Another study needs "
                "another name."
            )
        studies.accept(lock)
    for each in (each for each in studies.all if not each.keyring.is_destroyed):
        for lock in each.accepted.locks:
            total = format_epsilon(lock.epsilon_total_millionths)
            notice(
                f"Answering for lock {lock.id[:16]}: {lock.name!r}, ε = {total} in all, with {lock.helper} as helper."
            )
        if each.name is None:
            notice("No donor can join until you accept the study's lock, with `--accept study.lock --no-serve`.")
        notice(f"Give the study this server's address, and the token in {each.token_file}")
    if serve:
        run(make_helper(studies.first.keyring, name), host, port, certificate, key)


def _check(keyring: Keyring, moved: bool, new_key: bool, yes: bool) -> None:
    if not keyring.damage and (moved or new_key):
        notice(f"{keyring.folder} is sound, so its key is kept. It needs no --moved or --new-key.")
    elif new_key:
        loss = "a new key gives up every period that has ended and is not summed, and donors must agree again"
        confirm(f"Replace the key in {keyring.folder}? Note that {loss}.", yes, loss)
        keyring.replace_key()
    elif moved and keyring.damage == "copied":
        keyring.trust_copy()
    elif keyring.damage:
        copied = keyring.damage == "copied"
        raise HushcountError(
            f"{keyring.folder} has {'been restored, copied or given a new owner' if copied else 'lost files'}, so it "
            "may lack answers that were given, and a second answer would break the donors' privacy. "
            + ("If none was given since the copy was made, add --moved" if copied else "Put the files back")
            + ". Otherwise add --new-key, which gives up the periods that are not summed yet"
        )


def close_command(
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
    from hushcount.donor.https import HttpsServer
    from hushcount.study.schema import load_study
    from hushcount.study.servers import leader
    from hushcount.study.servers.store import Store

    def may_drop(pool: Pool, dropped: int, given: int) -> bool:
        question = f"{dropped:,} of the {given:,} reports of {_name(pool, delay)} do not verify. Sum the others?"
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
        delay = opened.most_delay()
        _show(closer.recover(), "Fetched back from the helper", delay)
        if due := closer.due(day_number(rehearsed or dt.date.today())):
            _ask(due, yes, delay)
        results: list[Closed] = []
        try:
            results.extend(closer.close(each.pool, may_drop, anyway=anyway) for each in due)
        finally:
            _show([each for each in results if not each.trouble], "Closed", delay)
        later = min((date_of(pool.ends + closer.wait_days) for pool, _ in opened.pools.unsummed()), default=None)
    if troubles := [f"{_name(each.pool, delay)}: {each.trouble}" for each in results if each.trouble]:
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


def _ask(due: list[DuePool], yes: bool, delay: int) -> None:
    rows = [(*_cells(each.pool, delay), each.reports, each.missing) for each in due]
    print_table(["Measure", "Last day", "Group", "Reports", "Invited, of all groups, and not heard from"], rows, "Due")
    missing = max(each.missing for each in due)
    loss = f"closing would shut out up to {missing:,} invited donors who have not reported" if missing else None
    confirm("A closed period takes no more reports, and cannot be opened again. Close these?", yes, loss)


def _show(results: list[Closed], title: str, delay: int) -> None:
    if rows := [(*_cells(each.pool, delay), each.reports, each.dropped) for each in results]:
        print_table(["Measure", "Last day", "Group", "Reports", "Dropped"], rows, title)


def _cells(pool: Pool, delay: int) -> tuple[str, dt.date, str]:
    """`delay` is that of the last donor's day 0."""
    from hushcount.core.calendar import date_of

    return pool.measure, date_of(pool.ends + delay - 1), pool.group or ""


def _name(pool: Pool, delay: int) -> str:
    measure, last_day, group = _cells(pool, delay)
    return f"{measure!r}{f' in {group!r}' if group else ''} to {last_day}"
