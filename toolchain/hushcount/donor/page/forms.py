"""What the donor filled in."""

from __future__ import annotations

from collections.abc import Mapping

from pydantic import ValidationError

from hushcount.base.errors import HushcountError
from hushcount.donor.folder import Wearer
from hushcount.donor.offer import Offer
from hushcount.donor.own_files import Reading
from hushcount.donor.readings import fixed_columns
from hushcount.donor.tables.layout import Layout


def fixed_fields(offer: Offer) -> dict[str, str]:
    """The columns whose value is asked once and has not been given, by field. The study's text names no field."""
    unanswered = sorted(fixed_columns(offer.lock) - set(offer.settings.wearer.fixed))
    return {f"fixed{number}": column for number, column in enumerate(unanswered)}


def about_the_donor(offer: Offer, answers: Mapping[str, str]) -> dict[str, object]:
    """As changes to `Settings`."""
    groups = {str(number): group for number, group in enumerate(offer.lock.groups)}
    group = offer.settings.group or groups.get(answers.get("group", ""))
    if groups and group is None:
        raise HushcountError("no group is chosen; choose yours from the list")
    if not (age := answers.get("age", "0")).isdecimal() or len(age) > 3:
        raise HushcountError("the age is not a whole number of years; correct it or leave it empty")
    fixed = {column: answers[name] for name, column in fixed_fields(offer).items() if name in answers}
    kept = {column: value for column, value in offer.settings.wearer.fixed.items() if column in offer.lock.columns}
    wearer = Wearer.given(answers.get("sex"), int(age) if "age" in answers else None, kept | fixed if fixed else {})
    return {"group": group, "wearer": wearer}


def how_to_read(answers: Mapping[str, str]) -> Reading:
    try:
        layout = Layout.model_validate({key: answers.get(key) for key in ("date_order", "decimal", "time_zone")})
    except ValidationError as error:
        raise HushcountError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    return Reading(layout, weight_unit=answers.get("weight_unit"))
