"""The commands for running a study: its servers, and what it learns."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.base.printing import print_json
from hushcount.cli._options import (
    BehindProxy,
    CaFile,
    Certificate,
    Host,
    Json,
    Port,
    StoreFile,
    StudyFile,
    TlsKey,
    Today,
)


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
