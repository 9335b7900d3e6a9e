"""The commands for running a study: its servers, and what it learns."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.printing import print_json, print_table
from hushcount.cli._options import CaFile, Json, StoreFile, StudyFile, Today, confirm, is_attended

if TYPE_CHECKING:
    from hushcount.core.sealing import Pool
    from hushcount.study.servers.keyring import Keyring
    from hushcount.study.servers.leader import Closed, DuePool
    from hushcount.study.servers.store import Store

Host = Annotated[str, typer.Option(help="Anything but loopback needs TLS.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")]
Certificate = Annotated[Path | None, typer.Option(help="A PEM certificate chain, for HTTPS.")]
TlsKey = Annotated[Path | None, typer.Option(help="Its PEM private key.")]
BehindProxy = Annotated[bool, typer.Option("--behind-proxy", help="A proxy in front does the TLS.")]
Moved = Annotated[bool, typer.Option("--moved", help="The key's folder is a copy, and the only one in use.")]
NewKey = Annotated[bool, typer.Option("--new-key", help="The key's folder is lost or incomplete: replace the key.")]
Yes = Annotated[bool, typer.Option("--yes", help="Go on without being asked, even where something would be lost.")]


def invite_command(
    study: StudyFile,
    donors: Annotated[int, typer.Option("-n", "--donors", min=1, max=20_000_000, help="How many tokens.")] = 1,
    group: Annotated[str | None, typer.Option(help="Bind the tokens to this group, such as a trial's arm.")] = None,
    url: Annotated[str | None, typer.Option(help="Where donors reach `serve`. Prints links, and not tokens.")] = None,
    cards: Annotated[Path | None, typer.Option(help="Also write a new HTML page of the links, with QR codes.")] = None,
    study_token: Annotated[
        bool, typer.Option("--study-token", help="Instead, replace the token that reads results.")
    ] = False,
    store: StoreFile = None,
) -> None:
    """Print a link or a token for each donor. Only hashes are kept, so they cannot be shown again."""
    from hushcount.core.wire import link_to
    from hushcount.study import locking as lock
    from hushcount.study.schema import load_study
    from hushcount.study.servers.store import Store

    loaded = load_study(study)
    locked = lock.current(loaded)
    assigned = locked.group_named(group)
    if group is not None and (assigned is None or study_token):
        raise HushcountError(
            f"--group is for donors' tokens, and takes one of: {', '.join(locked.groups) or 'no group'}"
        )
    if assigned and locked.randomisation:
        notice("These links keep that group, so their donors are not randomised. The results will say so.")
    if url or cards:
        _check_links(url, cards, donors, study_token, locked.page)
    links: list[str] = []
    with closing(Store(store or loaded.store)) as opened:
        opened.remember(locked)
        for tokens in [[opened.new_study_token()]] if study_token else opened.invite(donors, assigned):
            links = [link_to(url, token, locked.page) for token in tokens] if url else tokens
            print("\n".join(links), flush=True)
    if cards:
        from hushcount.study.servers.cards import cards_page

        files.write(cards, cards_page(locked, links), mode=0o600)


def _check_links(url: str | None, cards: Path | None, donors: int, study_token: bool, page: str | None) -> None:
    from urllib.parse import urlsplit

    from hushcount.base import outputs
    from hushcount.core.wire import is_address, is_hosted_by, is_loopback
    from hushcount.donor.https import HttpsServer
    from hushcount.study.servers.cards import MAX_CARDS

    if study_token:
        raise HushcountError("links and cards are for donors; leave out --study-token")
    if url is None:
        raise HushcountError("cards hold links; give the collector's public address with --url")
    if not is_address(url):
        raise HushcountError(f"--url is {url!r}; give the collector's public address, such as https://study.example")
    is_rehearsal = is_loopback(HttpsServer(url).host)  # It refuses what a donor's computer would.
    if page and is_hosted_by(page, url):
        raise HushcountError("whoever serves the `page` could read exports, so it cannot be on the study's own host")
    if page and is_loopback(urlsplit(page).hostname or "") and not is_rehearsal:
        raise HushcountError(f"donors could not open the `page` at {page}; give its public address in the study file")
    if cards and donors > MAX_CARDS:
        raise HushcountError(f"one page holds at most {MAX_CARDS:,} cards; invite in several runs")
    outputs.check((cards, outputs.OutputKind("a new file, and links cannot be shown again", lambda _: False)))


def serve_command(
    study: StudyFile,
    store: StoreFile = None,
    host: Host = "127.0.0.1",
    port: Port = 8750,
    certificate: Certificate = None,
    key: TlsKey = None,
    behind_proxy: BehindProxy = False,
    ca_file: CaFile = None,
) -> None:
    """Hand out the lock and the models, and take donors' reports."""
    from hushcount.core.wire import is_loopback
    from hushcount.study import locking
    from hushcount.study.allocation import seed_of
    from hushcount.study.schema import load_study
    from hushcount.study.servers.app import make_app
    from hushcount.study.servers.server import CLOSING_SECONDS, check_exposure, run
    from hushcount.study.servers.store import Store

    loaded = load_study(study)
    lock = locking.current(loaded)
    seed = seed_of(lock, loaded.seed_file)
    check_exposure(host, encrypted=behind_proxy or certificate is not None)
    with closing(Store(store or loaded.store)) as opened:
        app = make_app(lock, loaded.models, opened, ca_file, is_local=is_loopback(host) and not behind_proxy, seed=seed)
        run(app, host, port, certificate, key)
        opened.empty_log(CLOSING_SECONDS)  # Closing does that only if nobody else has the store open.


def status_command(
    study: StudyFile,
    csv: Annotated[
        Path | None, typer.Option(help="Write a row for each link; - prints them in place of tables.")
    ] = None,
    json: Json = False,
    store: StoreFile = None,
    today: Today = None,
) -> None:
    """Show the flow by arm, the recruitment, and the links that have gone quiet. The collector may be running."""
    from hushcount import api
    from hushcount.base import outputs
    from hushcount.study.tables.write import write_table

    csv_file = _csv_file(csv, json)
    outputs.check((csv_file, outputs.LINKS), inputs=[study, store])
    found = api.status(study, store=store, today=today and today.date())
    if csv:
        write_table(found.links, csv_file)
    if json:
        print_json(found.to_json())
    elif csv_file or not csv:
        print(found)


def _csv_file(csv: Path | None, json: bool) -> Path | None:
    """None where it is printed."""
    if json and csv == Path("-"):
        raise HushcountError("--json and `--csv -` both print; give --csv a file")
    return None if csv == Path("-") else csv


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


def export_command(
    study: StudyFile,
    output: Annotated[Path, typer.Option("-o", "--output", help="The Parquet file to write.")],
    store: StoreFile = None,
) -> None:
    """Write the collector's reports to a Parquet file. The collector may be running."""
    from hushcount.base import outputs
    from hushcount.study.schema import load_study
    from hushcount.study.servers.status import export

    source = store or load_study(study).store
    outputs.check((output, outputs.REPORTS), inputs=[study, source])
    export(source, output)


def estimate_command(
    study: Annotated[Path, typer.Argument(help="The study file, or a lock.")],
    reports: Annotated[list[Path], typer.Argument(help="Parquet files, the server's store, or folders of them.")],
    json: Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")] = False,
    csv: Annotated[Path | None, typer.Option(help="Write every figure as CSV; - prints it in place of tables.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write a self-contained report with plots.")] = None,
    candidates: Annotated[
        list[str] | None, typer.Option(metavar="[MEASURE=]FILE", help="Strings to look for, one a line. Repeatable.")
    ] = None,
    false_alarms: Annotated[float, typer.Option(help="The chance of any false alarm in the whole study.")] = 0.05,
) -> None:
    """Turn noisy reports into means, shares and shapes, with 95% intervals."""
    from hushcount import api
    from hushcount.base import files, outputs
    from hushcount.study.estimate.estimates import as_json
    from hushcount.study.locking import reporting_lock
    from hushcount.study.tables.write import write_table

    csv_file = _csv_file(csv, json)
    outputs.check((csv_file, outputs.ESTIMATES), (html, outputs.ESTIMATES_PAGE), inputs=[study, *reports])
    lock = reporting_lock(study)
    strings = read_candidates([name for name in lock.releases if lock.measures[name].reads_text], candidates or ())
    results = api.estimate(study, reports, candidates=strings, false_alarms=false_alarms)
    if csv:
        write_table(results.to_frame(), csv_file)
    if html:
        files.write(html, api.html_report(results))
        notice(f"Wrote {html}")
    if json:
        print_json(as_json(results))
    if json or (csv and not csv_file):
        for note in results.notes:
            notice(note)
    else:
        print(results)


def read_candidates(of_strings: Sequence[str], given: Sequence[str]) -> dict[str, list[str]]:
    """Each item is a file for every measure of strings, or MEASURE=FILE for one."""
    if given and not of_strings:
        raise HushcountError("no measure of this study holds strings; leave out --candidates")
    candidates: dict[str, list[str]] = {}
    for item in given:
        named = [name for name in of_strings if item.startswith(f"{name}=")][:1]
        strings = _read_list(Path(item.removeprefix(f"{named[0]}=") if named else item))
        for name in named or of_strings:
            candidates.setdefault(name, []).extend(strings)
    return candidates


def _read_list(path: Path) -> list[str]:
    if path.stat().st_size > 1 << 20:
        raise HushcountError(f"{path} is over 1 MB, so it is not a list of candidates; give one string a line")
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise HushcountError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    strings = [line.strip() for line in lines if line.strip()]
    if not strings or any("\0" in string for string in strings):
        raise HushcountError(f"{path} lists no candidates as UTF-8 text; give one string a line")
    return strings
