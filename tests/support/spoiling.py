"""Spoiled locks. Run as a script, this takes a folder's locks through the library, and prints how many got through."""

import json
import random
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from hushcount.base import building
from hushcount.base.errors import HushcountError
from hushcount.base.models import stored_in
from hushcount.core.device import Donor, HostedFirmware, blank_memory
from hushcount.core.kinds.ranking import rankings
from hushcount.core.lock import parse_lock
from hushcount.study.rank.host import HostRanker
from support.studies import DAY0, drain

AWKWARD = [
    None,
    True,
    -1,
    0,
    1,
    2,
    255,
    256,
    1024,
    65536,
    2**31,
    -(2**31),
    2**31 - 1,
    2**64,
    0.5,
    "",
    "*/",
    [],
    {},
    [0],
    ["x"] * 40,
]


def places(node):
    """Every container and key in a JSON document."""
    for key in node if isinstance(node, dict) else range(min(len(node), 3)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def spoiled(lock, tries):
    """The locks that are accepted with one field changed."""
    document, rng = json.loads(lock.to_json()), random.Random(0)
    for node, key in list(places(document)):
        sound = node[key]
        for node[key] in rng.sample(AWKWARD, tries):
            with suppress(HushcountError):
                yield parse_lock(json.dumps(document).encode(), "lock")
        node[key] = sound


def main(folder):
    rng, count = np.random.default_rng(0), 0
    building.FLAGS = ["-std=c99", "-O1"]  # quicker to build
    networks, *others = (parse_lock(path.read_bytes(), path) for path in sorted(folder.glob("*.json")))
    for lock in networks, *others:
        with suppress(HushcountError), HostedFirmware(lock, stored_in(folder)).boot(blank_memory()) as link:
            donor = Donor(link, lock)
            donor.enrol(rng.bytes(32), None, (1, rng.integers(80)))
            for day in range(DAY0, DAY0 + 15):
                donor.advance(day)
                values = rng.integers(-(2**31), 2**31, (24, len(lock.columns))) >> rng.integers(8 * (day > DAY0), 20)
                donor.add_readings(np.column_stack([np.arange(0, 1440, 60), values]))
                drain(donor, day + 1)
            count += len([donor.outcome(name) for name in lock.measures]) > 0
    for ranking in rankings(networks.measures).values():
        ranker = HostRanker(ranking, folder)
        for number in range(len(ranking.scenarios)):
            for rows in 1, 64, 131:
                ranker.deciles(number, rng.integers(ranking.low, ranking.high, (rows, 7)))
    print(count)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
