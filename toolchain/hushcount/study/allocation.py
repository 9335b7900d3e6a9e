"""Drawing arms in permuted blocks, from a secret seed whose hash is in the lock.

The sequence follows from SHA-256 alone, so that anyone can check it once the seed is published.
"""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.base.notices import notice
from hushcount.core.lock import Lock
from hushcount.core.wire import Key


class Seed(BaseModel):
    format: Literal[1]
    seed: Key

    @classmethod
    def new(cls) -> "Seed":
        return cls(format=1, seed=secrets.token_hex(32))

    @property
    def commitment(self) -> str:
        return _hash(self.seed)

    def arms(self, groups: Sequence[str]) -> Iterator[str]:
        """A block has each arm once or twice, so that nobody can tell where it ends."""
        for block in count():
            size = len(groups) * (1 + int(_hash(self.seed, block), 16) % 2)
            places = sorted((_hash(self.seed, block, place), place) for place in range(size))
            yield from (groups[place % len(groups)] for _, place in places)


def _hash(*parts: object) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()


def kept_seed(path: Path) -> Seed | None:
    try:
        return Seed.model_validate_json(path.read_bytes()) if path.exists() else None
    except ValidationError:
        raise HushcountError(f"{path} is damaged or from a later release; restore it, or upgrade") from None


def made_seed(path: Path) -> Seed:
    """The one that is there, or else a new one."""
    if (seed := kept_seed(path)) is None:
        files.write(path, (seed := Seed.new()).model_dump_json(), 0o600)
        notice(f"Wrote {path}, from which the arms are drawn. Back it up, and keep it from whoever recruits")
    return seed


def seed_of(lock: Lock, path: Path) -> Seed | None:
    """None if the study is not randomised."""
    seed = kept_seed(path) if lock.randomisation else None
    if (seed and seed.commitment) != lock.randomisation:
        raise HushcountError(
            f"{path} is not there, or is not the seed that the lock's arms are drawn from; put the right file back. "
            "If it is lost for good, `hushcount lock` makes another, and those who have an arm keep it"
        )
    return seed
