"""From what a user names on the command line to its image."""

from __future__ import annotations

import hashlib
from pathlib import Path

from hushcount import lock, resources
from hushcount.boards import Board
from hushcount.build import model_program, study_program
from hushcount.build.builtin import benchmark_study
from hushcount.firmware.image import Image, build_image
from hushcount.ranking.training import _read_record
from hushcount.study.schema import Study, load_study


def image_for(source: Path | None, board: Board) -> Image:
    """The image of a study file, of a lone `.tflite` model, or with None of the built-in study."""
    if source and _is_model(source):
        # A model may lie in a folder that is not ours to write in.
        name = hashlib.sha256(bytes(source.resolve())).hexdigest()[:16]
        return build_image(model_program(source, board), board, resources.CACHE / "images" / name)
    study = load_study(source) if source else benchmark_study()
    return build_image(study_program(lock.current(study), study.models, board), board, study.images)


def unpruned_image(source: Path | None, board: Board) -> Image | None:
    """For comparison, one of the study's networks as it was before pruning, if any was pruned."""
    if source and _is_model(source):
        return None
    study = load_study(source) if source else benchmark_study()
    digest = full_model(study)
    if digest is None:
        return None
    program = model_program(study.models / f"{digest}.tflite", board, "full network, before pruning")
    return build_image(program, board, study.images / "unpruned")


def _is_model(source: Path) -> bool:
    return source.suffix.lower() == ".tflite"


def full_model(study: Study) -> str | None:
    record = _read_record(study.build / f"{study.path.stem}-training.json")
    return next((trained.findings[0].full_model for trained in record.values() if trained.ships == "pruned"), None)
