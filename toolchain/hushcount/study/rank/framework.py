"""TensorFlow, loaded late and kept quiet."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from hushcount.base.errors import HushcountError


@contextmanager
def silenced() -> Iterator[None]:
    """Discard all output. TensorFlow's C++ writes straight to the descriptors, whatever its log level."""
    streams = {1: sys.stdout, 2: sys.stderr}
    saved = {descriptor: os.dup(descriptor) for descriptor in streams}

    def redirect(targets: dict[int, int]) -> None:
        for descriptor, target in targets.items():
            streams[descriptor].flush()
            os.dup2(target, descriptor)

    nowhere = os.open(os.devnull, os.O_WRONLY)
    redirect(dict.fromkeys(streams, nowhere))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        redirect(saved)
        for descriptor in (nowhere, *saved.values()):
            os.close(descriptor)


@cache
def tensorflow() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        with silenced():
            import tensorflow as tf
    except ImportError:
        raise HushcountError(
            "training a network needs TensorFlow; install the `train` extra (in the checkout: pip install '.[train]'), "
            'or set method = "cuts"'
        ) from None
    import absl.logging

    absl.logging.set_verbosity(absl.logging.ERROR)
    tf.get_logger().setLevel("ERROR")
    return tf
