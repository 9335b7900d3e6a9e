"""The demo's third part: the boards and the simulated donors report to a collector and a helper on loopback."""

from __future__ import annotations

import datetime as dt
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

import httpx
import numpy as np
import polars as pl

from hushcount.base.errors import HushcountError
from hushcount.base.notices import progress
from hushcount.cli.demo.donors import with_vital_signs
from hushcount.cli.demo.on_boards import BOARDS
from hushcount.cli.demo.study import CHANGE
from hushcount.cli.demo.terminal import held
from hushcount.core import wire
from hushcount.core.client import Server
from hushcount.core.lock import GRACE_DAYS, SUMMED_DAYS, Lock
from hushcount.core.sealing import Keys, Pool, slot_of
from hushcount.donor import joining, steps
from hushcount.donor.folder import DonorFolder, Settings
from hushcount.donor.home import folder_for
from hushcount.donor.overview import Overview, overview
from hushcount.donor.tables.layout import Layout
from hushcount.study.schema import Study
from hushcount.study.servers import leader
from hushcount.study.servers.background import BackgroundCollector
from hushcount.study.servers.helper import Accepted, token_file
from hushcount.study.servers.keyring import Keyring
from hushcount.study.servers.store import Store
from hushcount.study.simulate.fleet import Fleet
from hushcount.study.simulate.people import from_table

_A_BOARD = 500  # simulated donors take about as long


@dataclass(frozen=True)
class Wearer:
    board: str
    seen: Overview
    sent: bytes


def rehearse(
    study: Study, lock: Lock, helper: BackgroundCollector, days: pl.DataFrame, peer: pl.DataFrame
) -> list[Wearer]:
    """The first donors of `days` wear the boards, with the sex and age of `peer`. Afterwards the store has the sums."""
    arms = days.unique("person", maintain_order=True)["group"]
    with closing(Store(study.store)) as store:
        invited = {arm: list(chain(*store.invite(count, arm))) for arm, count in arms.value_counts().rows()}
    tokens = [invited[arm].pop() for arm in arms]

    Accepted(helper.study).add(lock)
    with BackgroundCollector(study.path) as collector:

        def wear(donor: int) -> Wearer:
            own = with_vital_signs(days.filter(person=donor), lock, feverish=donor == 1).join(peer, how="cross")
            return _wear(study, lock, Settings(source=collector.url, token=tokens[donor], board=BOARDS[donor]), own)

        with ThreadPoolExecutor() as pool, progress("Reporting", len(arms) + _A_BOARD * len(BOARDS)) as advance:
            wearers = pool.map(wear, range(len(BOARDS)))
            keys = Keys(*(bytes.fromhex(Server(each.url).key().key) for each in (collector, helper)))
            reports = _sealed(study, lock, days.filter(pl.col("person") >= len(BOARDS)), tokens[len(BOARDS) :], keys)
            post_as_donors(collector.url, lock, reports, tokens[len(BOARDS) :], advance)
            worn = []
            for wearer in wearers:
                worn.append(wearer)
                advance(_A_BOARD)
    _close(study, lock, helper)
    return worn


@held(shows_progress=False)
def _wear(study: Study, lock: Lock, settings: Settings, readings: pl.DataFrame) -> Wearer:
    assert lock.start is not None and lock.end is not None
    home, end = study.folder / "donors" / settings.board, lock.end + dt.timedelta(days=GRACE_DAYS)
    # This saves the donor's side from building the same image again. It checks the copy against its own sources.
    shutil.copytree(
        study.images, folder_for(home, settings, lock.name) / "images", ignore=shutil.ignore_patterns("networks")
    )
    with DonorFolder.open(joining.join(home, settings, lock.start, agrees=lambda *_: True)) as folder:
        steps.sync(folder, readings, end)
        steps.send(folder, end + dt.timedelta(days=1))
        (entry,) = folder.outbox()
        return Wearer(settings.board, overview(folder), bytes.fromhex(entry.report.report))


def _sealed(study: Study, lock: Lock, days: pl.DataFrame, tokens: Sequence[str], keys: Keys) -> pl.DataFrame:
    """What the donors' computers would send, in the order of `days`."""
    # Names that sort as the numbers do.
    people = from_table(lock, days.with_columns(pl.col("person").cast(pl.String).str.zfill(9)), Layout())
    fleet, order = Fleet(lock, study.models), np.arange(people.size)
    reports = pl.concat(fleet.run(people.take(order), order.astype(np.uint64), None))
    period = reports["period"][0]
    pools = {group: Pool.of(lock, CHANGE, period, group) for group in lock.groups}
    symbols = reports.select("group", pl.col("report").bin.reinterpret(dtype=pl.UInt16)).rows()
    slots = (slot_of(token, lock, CHANGE, period) for token in tokens)
    sealed = [pools[group].seal(symbol, slot, keys) for (group, symbol), slot in zip(symbols, slots, strict=True)]
    return reports.with_columns(report=pl.Series(sealed))


def post_as_donors(
    url: str, lock: Lock, reports: pl.DataFrame, tokens: Sequence[str], advance: Callable[[int], None] = lambda _: None
) -> None:
    """Send each donor's reports under a token of their own."""
    rows = reports.with_columns(pl.col("report").bin.encode("hex"))
    donors = rows.group_by("donor", maintain_order=True).agg(reports=pl.struct(pl.exclude("donor")))["reports"]
    with httpx.Client(base_url=url, headers={wire.TODAY_HEADER: str(lock.end)}, trust_env=False, timeout=60) as client:
        for own, token in zip(donors.to_list(), tokens, strict=True):
            batch = {"format": 1, "study": lock.name, "reports": own}
            client.post(wire.REPORTS_PATH, json=batch, headers={"authorization": f"Bearer {token}"}).raise_for_status()
            advance(1)


def _close(study: Study, lock: Lock, helper: BackgroundCollector) -> None:
    assert lock.end is not None
    token = token_file(Keyring(helper.study)).read_text("ascii").strip()
    today = lock.end + dt.timedelta(days=SUMMED_DAYS)
    with closing(Store(study.store)) as store:
        for closed in leader.close_pools(store, Server(helper.url, rehearsed=today), token):
            if closed.trouble:
                raise HushcountError(f"the {closed.pool.group} arm's reports were not summed: {closed.trouble}")
