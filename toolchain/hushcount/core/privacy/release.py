"""What leaves the device for one measure: how often, on what scale and under which mechanism."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from hushcount.base.errors import HushcountError
from hushcount.core.calendar import Periods
from hushcount.core.privacy.bands import Bands
from hushcount.core.privacy.mechanisms import COIN_SIDES, Mechanism, Rappor, Subset, Unary, Window
from hushcount.core.privacy.options import Days, RapporOptions, ReleaseOptions
from hushcount.core.privacy.scale import Scale
from hushcount.core.privacy.shared import MAX_SYMBOLS, MOMENT_LEVELS, Shared
from hushcount.core.section import Section
from hushcount.study.privacy import choose

_FOR_STRINGS = {"k": 127, "h": 1, "cohorts": 32}
_MAKERS: dict[str | None, Callable[[int, float], Mechanism]] = {
    "square_wave": choose.square_wave,
    "grr": choose.grr,
    "unary": choose.unary,
    "subset": choose.subset,
    None: choose.for_counting,
}


class Release(Section):
    every_days: Days = Field(description="periods of another length")
    scale: Scale | None = Field(description="another range or other bins")  # None for strings
    mechanism: Window | Unary | Subset | Rappor | Shared = Field(discriminator="name")
    min_days: Days = 1
    baseline_days: Days | None = Field(None, description="another baseline")
    most_periods: Days | None = Field(None, description="another number of periods")
    bands: Bands | None = Field(None, description="other bands")
    encoding: Literal[1, 2] = 1  # 2 on a Bloom filter of numbers, to set it apart from those that are `spoilt`

    def periods(self, lock_format: int, days: int) -> Periods:
        return Periods.of(lock_format, days, self.every_days, self.baseline_days, self.most_periods)

    @property
    def shared(self) -> Shared | None:
        """The mechanism, if two servers add its noise."""
        return self.mechanism if isinstance(self.mechanism, Shared) else None

    @property
    def hashed(self) -> bool:
        return bool(self.mechanism.c_field("hashes"))

    @property
    def memoised(self) -> bool:
        return bool(self.mechanism.c_field("memoised"))

    @property
    def spoilt(self) -> bool:
        """Release 0.1 hashed the top of the range as level k - 1, so such reports cannot be decoded."""
        return self.hashed and self.encoding == 1 and self.answer_levels not in (0, self.mechanism.levels)

    @property
    def answer_levels(self) -> int:
        return self.scale.levels if self.scale else 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        # The stated ε holds only for answers that the mechanism has a level for.
        if not self.hashed and self.answer_levels != self.mechanism.levels:
            raise ValueError("the scale and the mechanism have different numbers of levels")
        if (self.shared.bands if self.shared else 1) != (len(self.bands.labels) if self.bands else 1):
            raise ValueError("the mechanism has another number of bands")
        if self.baseline_days and self.memoised:
            raise ValueError("a fixed value has no baseline")
        if self.scale and self.scale.rounding == "random" and not self.mechanism.c_field("window"):
            raise ValueError("only square wave and grr can round at random")
        return self


def _check_numeric(release: Release) -> Release:
    if release.memoised or release.scale is None:
        raise ValueError("this kind of measure cannot be memoised or hold strings")
    return release


NumericRelease = Annotated[Release, AfterValidator(_check_numeric)]


def release_of_mean(options: ReleaseOptions, ends: tuple[float, float], baseline_days: int | None) -> Release:
    """For a mean and SD alone, with the narrowest margin."""
    assert options.epsilon is not None
    local = None if options.helper else choose.for_mean(options.epsilon)
    scale = Scale.for_mean(ends, local.levels if local else MOMENT_LEVELS)
    return _release(options, scale, local or _shared(options, scale, "moments"), baseline_days=baseline_days)


def _shared(options: ReleaseOptions, scale: Scale, statistic: Literal["histogram", "moments"]) -> Shared:
    assert options.helper is not None and options.epsilon is not None
    bands, local = len(options.bands.labels) if options.bands else 1, options.helper.local_epsilon
    if scale.levels * bands >= MAX_SYMBOLS:
        raise HushcountError(
            f"with a helper a report has under {MAX_SYMBOLS} values, and this would have {scale.levels * bands:,}; "
            "use fewer `bins` or bands"
        )
    return Shared(
        name="two_servers",
        levels=scale.levels,
        statistic=statistic,
        epsilon_millionths=choose.to_micro(options.epsilon),
        bands=bands,
        keep=choose.grr(scale.levels * bands, local).keep if local else COIN_SIDES,
    )


def _release(options: ReleaseOptions, scale: Scale | None, mechanism: Any, **keys: Any) -> Release:
    if options.bands and not isinstance(mechanism, Shared):
        raise HushcountError("bands inside a report need a `[helper]`, and no `mechanism`, `text` or `fixed`")
    keys |= options.model_dump(include={"every_days", "min_days", "most_periods"})
    return Release(scale=scale, mechanism=mechanism, bands=options.bands, **keys)


def release_for(options: ReleaseOptions, name: str | None, scale: Scale | None, fixed: bool = False) -> Release | None:
    """With no mechanism's `name`, whichever counts with less variance. With no `scale`, strings."""
    epsilon, levels = options.epsilon, scale.levels if scale else 0
    if epsilon is None:
        return None
    mechanism: Any
    if name == "rappor":
        given = options.rappor.model_dump(exclude_unset=True) if options.rappor else {}
        bloom = RapporOptions.model_validate(({} if scale else _FOR_STRINGS) | given)
        if bloom.k is None and (bloom.h > 1 or bloom.cohorts > 1):
            raise HushcountError("h and cohorts belong to a Bloom filter; add its size, k")
        mechanism = choose.rappor(bloom.k or levels, epsilon, bloom, hashed=bool(bloom.k), memoised=fixed)
    elif options.helper and scale:
        mechanism = _shared(options, scale, "histogram")
    else:
        mechanism = _MAKERS[name](levels, epsilon)
    encoding: Literal[1, 2] = 2 if scale and mechanism.c_field("hashes") else 1
    return _release(options, scale, mechanism, encoding=encoding)
