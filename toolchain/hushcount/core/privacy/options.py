"""The keys that say how a measure leaves the device."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PrivateAttr, model_validator

from hushcount.core.privacy.bands import Bands
from hushcount.core.section import Section

MAX_DAYS = 3660
Epsilon = Annotated[float, Field(ge=0.01, le=100, strict=True)]
Days = Annotated[int, Field(ge=1, le=MAX_DAYS, strict=True)]
Chance = Annotated[float, Field(ge=0, le=1)]


# Plain ASCII and no user name, so that the host that donors are shown is the one that is contacted.
_URL = r"(https://[a-z0-9.-]+|https?://(localhost|127(\.\d+){3}|\[::1\]))(:\d{1,5})?(/[\w.~/-]*)?"


def _check_url(url: str) -> str:
    if len(url) > 200 or not re.fullmatch(_URL, url, re.ASCII | re.IGNORECASE):
        raise ValueError("give the helper's address, such as https://helper.example; only on loopback may it be http")
    return url.rstrip("/")


HelperUrl = Annotated[str, AfterValidator(_check_url)]


class HelperOptions(Section):
    url: HelperUrl
    local_epsilon: Epsilon | None = None  # of noise on the device too, in case the two servers collude


class RapporOptions(Section):
    """The parameters of Erlingsson, Pihur and Korolova (2014). Those left out follow from epsilon."""

    k: int | None = Field(None, ge=1, le=1023)  # Bloom filter bits; without it, one bit for each bin
    h: int = Field(1, ge=1, le=8)
    cohorts: int = Field(1, ge=1, le=256)
    f: float | None = Field(None, ge=0, lt=1)
    p: Chance | None = None
    q: Chance | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.p is None) != (self.q is None):
            raise ValueError("p and q go together; give both or neither")
        if self.p is not None and self.q is not None and self.q - self.p < 0.02:
            raise ValueError("q, the chance that a set bit is sent as 1, must be at least 0.02 above p")
        return self


class ReleaseOptions(Section):
    epsilon: Epsilon | None = None  # without it, the result stays on the device
    every_days: Days = 7
    min_days: Days = 1  # with fewer valid days a period is "no data"
    mechanism: Literal["square_wave", "grr", "subset", "unary", "rappor"] | None = None
    rappor: RapporOptions | None = None
    most_periods: Days | None = None  # later ones are not reported
    by_age: tuple[Annotated[int, Field(ge=0, le=120, strict=True)], ...] = Field((), max_length=20)  # first ages

    _helper: HelperOptions | None = PrivateAttr(None)

    @property
    def helper(self) -> HelperOptions | None:
        """The study's, unless the measure asks for a mechanism of local noise."""
        return None if self.mechanism or self.rappor else self._helper

    @property
    def bands(self) -> Bands | None:
        return Bands(by="age", edges=self.by_age) if self.by_age else None

    def with_helper(self, helper: HelperOptions | None) -> Self:
        copy = self.model_copy()
        copy._helper = helper
        return copy

    def mechanism_or(self, usual: str | None) -> str | None:
        return "rappor" if self.rappor else self.mechanism or usual

    @model_validator(mode="after")
    def _check_release(self) -> Self:
        if self.rappor and self.mechanism not in (None, "rappor"):
            raise ValueError(f'`rappor` parameters do not apply to "{self.mechanism}"; remove one of the two')
        if self.min_days > self.every_days:
            raise ValueError(f"a period has only {self.every_days} days; lower `min_days` or raise `every_days`")
        if self.epsilon is None and (self.mechanism or self.rappor):
            raise ValueError("a mechanism needs an `epsilon`; add one, or remove the mechanism")
        if self.by_age and (self.epsilon is None or any(young >= old for young, old in pairwise(self.by_age))):
            raise ValueError("`by_age` needs an `epsilon`, and lists each band's first age, rising, such as [18, 50]")
        return self
