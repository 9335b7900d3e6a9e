"""Finding the lock under which reports of another digest were made, and saying how it differs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hushcount.base.errors import HushcountError
from hushcount.core.lock import Lock
from hushcount.core.privacy.mechanisms import format_epsilon
from hushcount.core.units import MILLI
from hushcount.study.locking import open_lock
from hushcount.study.servers import store


def other_locks(folder: Path | None, stores: Iterable[Path]) -> Iterator[tuple[str, Lock]]:
    """Those kept in a study's folder and in stores, each with words for where it is. Damaged ones are passed over."""
    for path in sorted([*folder.glob("build/locks/*.lock"), *folder.glob("*.lock")]) if folder else ():
        with suppress(HushcountError, OSError):
            yield str(path), open_lock(path)
    for path in stores:
        with suppress(HushcountError):
            for lock in store.locks(path):
                yield f"the lock {lock.id[:16]} in the store {path}", lock


def differences(theirs: Lock, ours: Lock, measure: str) -> str:
    """In the study file's words where a lock has them, such as "`k` 8, not 16"."""
    then, now = _keys(theirs, measure), _keys(ours, measure)
    found = [f"`{key}` {then[key]}, not {now[key]}" for key in then if now.get(key, then[key]) != then[key]]
    old, new = theirs.measures[measure], ours.measures[measure]
    found += [
        str(type(new).model_fields[key].description)
        for key in new.traits.trained
        if getattr(old, key, None) != getattr(new, key)
    ]
    if not found:  # Only integers that no key names, as after an upgrade.
        then, now = dict(_leaves(old.model_dump())), dict(_leaves(new.model_dump()))
        found = [f"`{key}` {then.get(key)}, not {now.get(key)}" for key in then | now if then.get(key) != now.get(key)]
    return "; ".join(found)


def _keys(lock: Lock, name: str) -> dict[str, object]:
    measure = lock.measures[name]
    keys: dict[str, object] = {"name": repr(lock.name), "start": lock.start, "kind": measure.kind}
    keys["column"] = ", ".join(map(repr, measure.columns))
    own = measure.model_dump(exclude={"kind", "columns", "release", "daily", *measure.traits.trained})
    keys |= {key.rpartition(".")[2]: value for key, value in _leaves(own)}
    if release := measure.release:
        mechanism, scale = release.mechanism, release.scale
        keys |= {"every_days": release.every_days, "mechanism": mechanism.name}
        keys["first period"] = f"from {lock.calendar.start(name, lock.periods(name)[0])}"
        if scale:
            keys |= {"range": f"[{scale.low / MILLI:.10g}, {scale.high / MILLI:.10g}]", "bins": scale.bins or "unset"}
        if cohorts := mechanism.c_field("cohorts"):
            keys |= {"k": mechanism.levels, "h": mechanism.c_field("hashes")} if release.hashed else {"k": "unset"}
            keys |= {"cohorts": cohorts, "fixed": str(release.memoised).lower()}
        keys["epsilon"] = format_epsilon(mechanism.charge)
    return keys


def _leaves(fields: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
