"""The screens as HTML, the same from `donate` and in the static site."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path
from typing import TypedDict
from urllib.parse import quote, urlsplit

import jinja2
from markupsafe import Markup, escape

from hushcount.core import statement
from hushcount.core.calendar import in_words
from hushcount.core.lock import Lock
from hushcount.core.quoting import column_in_words, listed, quoted
from hushcount.donor.page import forms
from hushcount.donor.page.reminders import calendar_file
from hushcount.donor.page.visit import Visit

POLICY = "default-src 'none'; style-src 'self'; img-src data:; form-action 'none'; base-uri 'none'"
_HERE = Path(__file__).parent
_COMPILED = _HERE / "compiled"


class Site(TypedDict):
    """Where the static site is."""

    host: str
    link: str  # the donor's own
    wheels: dict[str, str]  # the address of the program to install, by system


class Drawn(TypedDict):
    screen: str
    html: str
    wait: float | None  # seconds until the step `post`


def draw(visit: Visit, site: Site | None = None) -> Drawn:
    with visit.hiding():
        offer, view, screen = visit.offer, visit.view, visit.screen
        lock = offer.lock if offer and not visit.is_member else view.lock if view else None
        html = render(screen, visit=visit, offer=offer, view=view, lock=lock, site=site)
    return {"screen": screen, "html": html, "wait": visit.seconds_to_wait}


def shell(policy: str, folder: str) -> str:
    """The page that the screens are drawn into. Its scripts and its style are in that folder."""
    return render("shell", policy=policy, folder=folder)


def render(screen: str, **values: object) -> str:
    return _environment().get_template(f"{screen}.html").render(**values)


def compile_screens() -> None:
    """For the static site, which starts sooner for it."""
    _environment().compile_templates(
        _COMPILED, filter_func=lambda name: name.endswith(".html"), zip=None, ignore_errors=False
    )


@cache
def _environment() -> jinja2.Environment:
    sources = jinja2.FileSystemLoader([_HERE / "screens", _HERE.parents[1] / "base"])
    loader = jinja2.ModuleLoader(_COMPILED) if _COMPILED.is_dir() else sources
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "ours": _set_apart,
        "theirs": lambda text: _set_apart(quoted(text)),
        "date": in_words,
        "listed": listed,
        "column": column_in_words,
        "counted": lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}",
        "host": lambda url: urlsplit(url).netloc,
        "download": lambda text, kind: f"data:{kind};charset=utf-8,{quote(text)}",
    }
    environment.globals |= {
        "statement": statement,
        "forms": forms,
        "reminders": _reminders,
        "changes": _changes,
        "visits": _most_visits,
    }
    return environment


def _set_apart(sentence: str) -> Markup:
    """In a sentence of ours, only the study's words have quotation marks, and they hold none."""
    return Markup(re.sub("“[^“”]*”", r'<span class="theirs">\g<0></span>', str(escape(sentence))))


def _most_visits(lock: Lock) -> int:
    days = {day for each in lock.periods_of.values() for period in each.reported for day in each.report_days(period)}
    days |= {day for asked in lock.questionnaires.values() for day in asked.days}
    return len(days | ({lock.baseline_days} if lock.randomisation and lock.baseline_days else set()))


def _changes(agreed: Lock, revised: Lock) -> Iterator[tuple[str, str]]:
    """What the statement said and what it says now, wherever they differ."""
    old, new = (
        re.split(
            r"(?<=\.) (?![^“]*”)|\n", "\n".join(statement.statement(lock, is_draft=True)).replace(", a draft,", "")
        )
        for lock in (agreed, revised)
    )
    for verdict, first, end, new_first, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if verdict != "equal":
            yield " ".join(old[first:end]), " ".join(new[new_first:new_end])


def _reminders(visit: Visit, site: Site | None) -> str:
    assert visit.view is not None
    how = f"Open your link, which is yours alone: {site['link']}" if site else "Start it with: hushcount donate"
    return calendar_file(quoted(visit.view.lock.name), how, visit.view.visits, visit.computer.today)
