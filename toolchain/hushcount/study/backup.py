"""A copy of all that a running study needs to go on. The copy is itself a study's folder."""

from contextlib import closing
from pathlib import Path

from hushcount.base import files
from hushcount.base.errors import HushcountError
from hushcount.study import locking
from hushcount.study.allocation import seed_of
from hushcount.study.schema import Study
from hushcount.study.servers import leader
from hushcount.study.servers.store import Store


def back_up(study: Study, store: Path, destination: Path) -> None:
    """The tables that a rank or a detector was trained on are health data, and are left out."""
    if not store.is_file():
        raise HushcountError(f"there is no {store}, so there is nothing to back up yet; `hushcount invite` makes it")
    lock = locking.current(study)
    seed_of(lock, study.seed_file)  # A backup that could not be served is no use.
    beside = [study.path, study.lock_path, study.seed_file, study.path.with_suffix(".learnt.json")]
    with files.new_folder(destination, 0o700) as draft, closing(Store(store)) as opened, leader.alone(opened):
        opened.remember(lock)
        keyring = leader.keyring_of(opened) if lock.shared or not opened.pools.is_empty else None
        for path in [*beside, *study.models.glob("*.tflite"), *study.build.glob("locks/*.lock")]:
            if path.is_file():
                files.write(draft / path.relative_to(study.folder), path.read_bytes(), 0o600)
        opened.copy_to(copy := draft / study.store.name)
        if keyring:
            keyring.copy_to(copy.with_suffix(".keys"))
