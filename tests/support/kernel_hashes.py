"""Print a hash of all that the compiler writes, for the reference models and for shapes that reach every kernel.

A refactor must change no line of it. Run this before and after, and compare:

    PYTHONPATH=tests .venv/bin/python -m support.kernel_hashes [MODEL.tflite ...]
"""

import hashlib
import sys
from pathlib import Path

import numpy as np

from compiler import test_generated as shapes
from compiler.test_folder import every_kernel
from hushcount import boards, compiler
from hushcount.compiler.stage import Buffers
from support.models import random_mlp
from support.wearables import NETWORKS

LAYERS = [shapes.convolution, shapes.depthwise, shapes.dense, shapes.small_weights, shapes.extreme_scales]
LAYERS += [shapes.addition, shapes.multiplication, shapes.activation, shapes.long_sums, shapes.pooling, shapes.large]
WIDTHS = [[7, 64, 128, 64, 10], [5, 33, 37, 11], [3, 40, 256, 256, 3], [300, 20, 3], [8, 32, 50], [9, 5, 2]]


def show(case, *parts):
    print(case, hashlib.sha256(repr(parts).encode()).hexdigest()[:16], flush=True)


def show_folders(name, network, chip):
    """By default, and in the smallest form, the fastest, and one between."""
    folder = compiler.generate({"m": network}, chip)
    show(f"{name} {chip.name}", folder.files, folder.flash_bytes, folder.stack_bytes)
    least, most = folder.choices.smallest_bytes(), folder.choices.within(np.inf, None).flash_bytes
    for budget in sorted({least, (least + most) // 2, most}):
        show_stages(f"{name} {chip.name} within {budget}", folder.choices.within(budget, None).pipelines)


def show_stages(case, pipelines):
    stages, at = [stage for each in pipelines for stage in each.stages], Buffers(("a", "b") * 50, "out", "scratch")
    show(case, [(each.code("m", at), each.routines, int(each.flash_bytes), float(each.cycles)) for each in stages])


if __name__ == "__main__":
    models = {path.name: path.read_bytes() for path in map(Path, sys.argv[1:])}
    models |= {"-".join(map(str, widths)): random_mlp(widths) for widths in WIDTHS}
    models |= {name: make().tflite() for name, make in NETWORKS.items()}
    for chip in map(boards.bare, shapes.CORES):
        random = np.random.default_rng(0)
        for make in LAYERS:
            for number in range(6 if make is shapes.large else 30):
                steps = compiler.read_model(make(random).tflite()).simplified()
                offers = shapes.offers_for_last_step(steps, shapes.Target.of(chip))
                show_stages(f"{make.__name__} {number} {chip.name}", offers)
        for name, network in every_kernel().items():
            show_folders(name, network, chip)
        for name, model in models.items():
            try:
                show_folders(name, compiler.read_model(model), chip)
            except compiler.ModelError as error:
                show(f"{name} is refused", str(error))
