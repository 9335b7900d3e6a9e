from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.cli._options import BehindProxy, Certificate, Host, Moved, NewKey, Port, TlsKey, Yes, confirm

if TYPE_CHECKING:
    from hushcount.study.servers.keyring import Keyring


def command(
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
    end: Annotated[bool, typer.Option("--end", help="The study is over: destroy the key, and stop.")] = False,
    yes: Yes = False,
) -> None:
    """Be the second server of someone else's study: verify shares, and add noise to their sums."""
    from hushcount.core.privacy.mechanisms import format_epsilon
    from hushcount.study.locking import open_lock
    from hushcount.study.servers.helper import Accepted, make_helper, token_file
    from hushcount.study.servers.keyring import Keyring
    from hushcount.study.servers.server import check_exposure, run

    if not (name.strip() and len(name) <= 80 and name.isprintable()):
        raise HushcountError("--name is 1 to 80 printable characters on one line")
    check_exposure(host, encrypted=behind_proxy or certificate is not None)
    if end:
        if not (folder / "key.json").exists():
            raise HushcountError(f"{folder} holds no helper's key; name the helper's folder")
        loss = "without the key, no period that is still open can ever be summed"
        confirm(f"Destroy the key? Note that {loss}.", yes, loss)
        Keyring(folder).destroy_key()
        notice("The key is destroyed. Delete any backups of this folder.")
        return
    locks, accepted, keyring = [open_lock(path) for path in accept or ()], Accepted(folder), Keyring(folder)
    _check(keyring, moved, new_key, yes)
    for lock in locks:
        accepted.add(lock)
    for lock in accepted.locks:
        total = format_epsilon(lock.epsilon_total_millionths)
        notice(f"Answering for lock {lock.id[:16]}: {lock.name!r}, ε = {total} in all, with {lock.helper} as helper.")
    if not accepted.locks:
        notice("No donor can join until you accept the study's lock. Start again with --accept study.lock.")
    notice(f"Give the study this server's address, and the token in {token_file(keyring)}")
    run(make_helper(keyring, name), host, port, certificate, key)


def _check(keyring: Keyring, moved: bool, new_key: bool, yes: bool) -> None:
    if not keyring.damage and (moved or new_key):
        notice("The folder is sound, so its key is kept. Leave out --moved and --new-key.")
    elif new_key:
        loss = "a new key gives up every period that has ended and is not summed, and donors must agree again"
        confirm(f"Replace the key? Note that {loss}.", yes, loss)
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
