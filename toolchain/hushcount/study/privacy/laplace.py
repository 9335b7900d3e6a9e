"""A server's noise, drawn exactly in whole numbers. Discrete Laplace is after Canonne, Kamath and Steinke (2020)."""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import count, pairwise
from random import Random, SystemRandom

from hushcount.core.privacy.shared import Shared


def with_noise(mechanism: Shared, sums: Sequence[int], random: Random | None = None) -> list[int]:
    """One server's. Only a rehearsal gives `random`, in place of the system's."""
    random, blocks = random or SystemRandom(), mechanism.joint_blocks
    if blocks == 1:
        return [each + discrete_laplace(mechanism.noise_scale, random) for each in sums]
    noise = joint_noise(mechanism.noise_scale / blocks, blocks, len(sums) // blocks, random)
    return [each + own for each, own in zip(sums, noise, strict=True)]


def discrete_laplace(scale: Fraction, random: Random | None = None) -> int:
    """The chance of x goes with exp(-|x| / scale)."""
    random = random or SystemRandom()
    while not (signed := _signed([_geometric(scale, random)], random)):
        pass
    return signed[0]


def joint_noise(scale: Fraction, blocks: int, size: int, random: Random) -> list[int]:
    """The chance of `blocks` × `size` numbers goes with exp(-the largest block's L1 norm / scale).

    That is a radius with chance exp(-radius / scale) for each point within it, and then one of those points.
    """
    numbers = range(blocks * size)
    while True:
        radius = sum(_geometric(scale, random) for _ in range(len(numbers) + 1))
        # The sum favours each radius by the points of one large ball. Keep it by those of the blocks' balls.
        if random.randrange(math.prod(radius + 1 + i for i in numbers)) >= math.prod(
            radius + 1 + i % size for i in numbers
        ):
            continue
        cuts = ([-1, *sorted(random.sample(range(radius + size), size))] for _ in range(blocks))
        if signed := _signed([high - low - 1 for block in cuts for low, high in pairwise(block)], random):
            return signed


def _signed(sizes: Sequence[int], random: Random) -> list[int] | None:
    """None for a negative zero, which would make 0 twice as likely as it should be."""
    signs = [random.choice((-1, 1)) for _ in sizes]
    pairs = list(zip(sizes, signs, strict=True))
    return None if (0, -1) in pairs else [size * sign for size, sign in pairs]


def _geometric(scale: Fraction, random: Random) -> int:
    """The chance of x, from 0 up, goes with exp(-x / scale)."""
    while not _coin(part := random.randrange(scale.numerator), scale.numerator, random):
        pass
    wholes = next(heads for heads in count() if not _coin(1, 1, random))
    return (part + wholes * scale.numerator) // scale.denominator


def _coin(numerator: int, denominator: int, random: Random) -> bool:
    """True with chance exp(-numerator / denominator), for a fraction of at most 1."""
    return next(k for k in count(1) if random.randrange(denominator * k) >= numerator) % 2 == 1
