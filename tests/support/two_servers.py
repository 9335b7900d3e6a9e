"""A collector and a helper as real processes on loopback."""

import datetime as dt
import shutil
from contextlib import closing, contextmanager
from dataclasses import dataclass

from hushcount import api
from hushcount.core import wire
from hushcount.core.sealing import Keys, Pool, slot_of
from hushcount.donor import hpke
from hushcount.donor.https import HttpsServer
from hushcount.study.servers import leader
from hushcount.study.servers.helper import Accepted
from hushcount.study.servers.server import BackgroundCollector
from hushcount.study.servers.store import Store
from support.collector import Collector
from support.studies import START, make_lock

LATER = START + dt.timedelta(60)
PULSE = (
    '[helper]\nurl = "{}"\n[measure.pulse]\nkind = "counts"\ncolumn = "heart_rate"\nrange = [60, 79]\nepsilon = {}\n'
)


@dataclass
class Both:
    collector: Collector
    helper: BackgroundCollector
    lock: object

    @property
    def token(self):
        return (self.helper.study / "study-token.txt").read_text().strip()

    @property
    def keys(self):
        return Keys(*(bytes.fromhex(HttpsServer(each.url).key().key) for each in (self.collector, self.helper)))

    def send(self, symbols, period=0):
        pool, study, keys = (
            Pool.of(self.lock, "pulse", period, None),
            HttpsServer(self.collector.url, None, LATER),
            self.keys,
        )
        for token, symbol in zip(self.collector.invite(len(symbols)), symbols, strict=True):
            sealed = pool.seal(symbol, slot_of(token, self.lock, "pulse", period), keys, hpke.encrypt)
            report = wire.SentReport(measure="pulse", digest=pool.digest, period=period, report=sealed.hex())
            for _ in range(2):
                study.send(wire.Batch(format=1, study=self.lock.name, reports=[report]), token)

    def close(self, today=LATER):
        with closing(Store(self.collector.store)) as store:
            return leader.close_pools(store, HttpsServer(self.helper.url, rehearsed=today), self.token)

    def command(self, *options, today=LATER):
        return "close", self.collector.study, "--token", self.token, "--today", today, *options

    def counts(self, period=0):
        return api.tally(self.lock, self.collector.store).counts["pulse", period][0].tolist()

    def values(self, period=0):
        """That were counted. At ε = 100 the noise is all but surely 0."""
        return [60 + level for level, count in enumerate(self.counts(period)[2:]) for _ in range(count)]

    def back_up(self, to):
        """The store and the study's key folder."""
        self.collector.process.terminate()
        self.collector.kill()
        with closing(Store(self.collector.store)) as store:
            store.empty_log(5)
        shutil.copytree(self.collector.study.with_suffix(".keys"), to / "study.keys")
        shutil.copy(self.collector.store, to)
        self.collector.start()

    def restore(self, backup, *, keys):
        self.collector.kill()
        for path in self.collector.study.parent.glob("study.sqlite*"):
            path.unlink()
        shutil.copy(backup / "study.sqlite", self.collector.store)
        if keys:
            shutil.rmtree(folder := self.collector.study.with_suffix(".keys"))
            shutil.copytree(backup / "study.keys", folder)
        self.collector.start()


@contextmanager
def servers(folder, epsilon=100, measures=PULSE, **options):
    with BackgroundCollector(folder / "helper", "--name", "A trials unit", command="helper") as second:
        lock = make_lock(folder, measures.format(second.url, epsilon), **{"days": 14, "total": 200} | options)
        Accepted(second.study).add(lock)
        with Collector(folder / "study.toml") as first:
            yield Both(first, second, lock)
