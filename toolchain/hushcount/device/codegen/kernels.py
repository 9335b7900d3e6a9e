"""A study's pure functions, wrapped so that a board can time them and compare them with the host."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hushcount.core.kinds.kind import Benchmark
from hushcount.core.lock import Lock
from hushcount.core.privacy.release import Release
from hushcount.device.codegen.tables import render, symbols
from hushcount.study.privacy.encoding import LEVEL, NO_DATA, new_keys, questions

ENCODER_SUFFIX = "encode"
_ENCODE = "measure->release->encode(&measure->release->mechanism, (const void *)in, out);"
_SAMPLES = 24


def benchmarks(lock: Lock) -> dict[str, tuple[int, Benchmark]]:
    """By C name, each with its measure's number."""
    found: dict[str, tuple[int, Benchmark]] = {}
    for number, (name, symbol) in enumerate(symbols(lock).items()):
        measure, rng = lock.measures[name], np.random.default_rng(number)
        own = measure.benchmarks(lock.columns, rng)
        if release := measure.release:
            title, size = f"{release.mechanism.name} encoder", release.mechanism.report_size
            own.append(Benchmark(title, ENCODER_SUFFIX, _ENCODE, size, _questions(release, rng)))
        found |= {f"{symbol}_{each.suffix}": (number, replace(each, title=f"{name}: {each.title}")) for each in own}
    return found


def kernel_sources(lock: Lock) -> dict[str, str]:
    kernels = benchmarks(lock)
    return render("hc_kernels.h", kernels=kernels) | render("hc_kernels.c", kernels=kernels)


def _questions(release: Release, rng: np.random.Generator) -> tuple[bytes, ...]:
    """Both ends, "no data" and values between, under made-up keys."""
    top = (release.answer_levels - 1) * LEVEL if release.scale else 2**31 - 1
    answers = [top, 0, NO_DATA, *rng.integers(0, top + 1, _SAMPLES - 3)]
    return tuple(asked.tobytes() for asked in questions(answers, new_keys(_SAMPLES, rng), np.arange(_SAMPLES)))
