"""Discrete Laplace noise, drawn exactly in whole numbers (Canonne, Kamath and Steinke, 2020)."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import count
from random import Random, SystemRandom

from hushcount.core.privacy.mechanisms import Shared


def with_noise(mechanism: Shared, sums: Sequence[int], random: Random | None = None) -> list[int]:
    """One server's."""
    return [each + discrete_laplace(mechanism.noise_scale, random) for each in sums]


def discrete_laplace(scale: Fraction, random: Random | None = None) -> int:
    """The chance of x goes with exp(-|x| / scale). Only a rehearsal gives `random`, in place of the system's."""
    random = random or SystemRandom()
    while True:
        part = random.randrange(scale.numerator)
        if not _coin(part, scale.numerator, random):
            continue
        wholes = next(heads for heads in count() if not _coin(1, 1, random))
        size, negative = (part + wholes * scale.numerator) // scale.denominator, random.randrange(2)
        if size or not negative:
            return -size if negative else size


def _coin(numerator: int, denominator: int, random: Random) -> bool:
    """True with chance exp(-numerator / denominator), for a fraction of at most 1."""
    return next(k for k in count(1) if random.randrange(denominator * k) >= numerator) % 2 == 1
