from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.cli._store import StoreFile, StudyFile


def command(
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
    from hushcount.core.links import link_to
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
    if url or cards:
        _check_links(url, cards, donors, study_token)
    links: list[str] = []
    with closing(Store(store or loaded.store)) as opened:
        opened.remember(locked)
        for tokens in [[opened.new_study_token()]] if study_token else opened.invite(donors, assigned):
            links = [link_to(url, token) for token in tokens] if url else tokens
            print("\n".join(links), flush=True)
    if cards:
        from hushcount.study.servers.cards import cards_page

        files.write(cards, cards_page(locked, links), mode=0o600)


def _check_links(url: str | None, cards: Path | None, donors: int, study_token: bool) -> None:
    from hushcount.base import outputs
    from hushcount.core.client import Server
    from hushcount.core.links import is_address
    from hushcount.study.servers.cards import MAX_CARDS

    if study_token:
        raise HushcountError("links and cards are for donors; leave out --study-token")
    if url is None:
        raise HushcountError("cards hold links; give the collector's public address with --url")
    if not is_address(url):
        raise HushcountError(f"--url is {url!r}; give the collector's public address, such as https://study.example")
    Server(url)  # It refuses what a donor's computer would.
    if cards and donors > MAX_CARDS:
        raise HushcountError(f"one page holds at most {MAX_CARDS:,} cards; invite in several runs")
    outputs.check((cards, outputs.OutputKind("a new file, and links cannot be shown again", lambda _: False)))
