"""From what a user names on the command line to its image."""

from __future__ import annotations

import hashlib
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from hushcount.base import files, resources
from hushcount.base.notices import notice
from hushcount.boards import Board
from hushcount.core.lock import fingerprint
from hushcount.device.codegen.program import model_program, render
from hushcount.device.image.image import Binary, Image, build_image
from hushcount.study import locking as lock
from hushcount.study.benchmarks import study_program
from hushcount.study.rank.host import HostRanker
from hushcount.study.rank.training import last_training
from hushcount.study.schema import Study, load_study
from hushcount.study.synthetic import synthetic_cohort, synthetic_curves
from hushcount.study.tables.write import write_table
from hushcount.study.typical import generated_weeks

_WEEKS = 32
_PEOPLE, _DAYS, _SAMPLES = 2000, 14, 96


def image_for(source: Path | None, board: Board) -> Image:
    """The image of a study file, of a lone `.tflite` model, or with None of the built-in study."""
    if source and _is_model(source):
        # A model may lie in a folder that is not ours to write in.
        name = hashlib.sha256(bytes(source.resolve())).hexdigest()[:16]
        return build_image(model_program({source.name: source}, board), board, resources.CACHE / "images" / name)
    study = load_study(source) if source else benchmark_study()
    return build_image(study_program(lock.current(study), study.models, board), board, study.images)


def binary_for(source: Path | None, board: Board) -> Binary:
    """The same, or a `.bin` that was built elsewhere."""
    if source and source.suffix.lower() == ".bin":
        return Binary.read(source, board)
    notice(f"Building for the {board.name} ...")
    return image_for(source, board)


def networks_image(source: Path | None, board: Board) -> Image | None:
    """For comparison, the first of a study's networks both before and after pruning, if any was pruned."""
    if source and _is_model(source):
        return None
    study = load_study(source) if source else benchmark_study()
    trained = next((each for each in last_training(study.context()).values() if each.ships == "pruned"), None)
    if trained is None:
        return None
    scenario, found = trained.scenarios[0]
    digests = {"full network": found.full_model, "pruned network": scenario.model}
    models = {f"{name} ({scenario.label})": study.models / f"{digest}.tflite" for name, digest in digests.items()}
    weeks = generated_weeks(trained.ranking, scenario, _WEEKS, np.random.default_rng(0))
    inputs = HostRanker(trained.ranking, study.models).inputs(0, weeks)
    return build_image(model_program(models, board, inputs), board, study.images / "networks")


def _is_model(source: Path) -> bool:
    return source.suffix.lower() == ".tflite"


def benchmark_study() -> Study:
    """The one that `flash` and `bench` use when none is named. It has every kernel, and is trained once."""
    rendered = render("study.toml", network=can_train())
    folder = resources.CACHE / "studies" / fingerprint(version("hushcount"), rendered)[:16]
    with files.locked(folder):
        if not (folder / "study.lock").exists():
            if not can_train():
                notice("TensorFlow (the `train` extra) is not installed, so ranks come from cut points, not networks.")
            write_table(synthetic_cohort(_PEOPLE, _DAYS), folder / "cohort.parquet")
            write_table(synthetic_curves(_PEOPLE, samples=_SAMPLES)[0], folder / "reference.parquet")
            files.write(folder / "study.toml", rendered["study.toml"])
            lock.update(load_study(folder / "study.toml"))
    return load_study(folder / "study.toml")


def can_train() -> bool:
    return find_spec("tensorflow") is not None
