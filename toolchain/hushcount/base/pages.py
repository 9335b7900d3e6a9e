"""Self-contained HTML pages: one style, escaped text and embedded plots."""

from __future__ import annotations

import base64
import io
import textwrap
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def render(template: Path, **values: object) -> str:
    """Fill a template that extends `page.html`."""
    loader = jinja2.FileSystemLoader([template.parent, Path(__file__).parent])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.get_template(template.name).render(**values)


def figure(width: float, height: float) -> Figure:
    """A figure of that size in inches, in which users' dollar signs stay text."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams["text.parse_math"] = False
    return Figure((width, height), layout="constrained")


def label(text: str) -> str:
    """A name on several lines, since cutting it could make two look alike."""
    return textwrap.fill(text, 26 if text.isascii() else 16)


def image(plot: Figure) -> str:
    """The figure as the `src` of an `<img>`. Its text stays text, so that the reader's fonts draw any script."""
    import matplotlib

    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings(action="ignore"):
        plot.savefig(buffer, format="svg", metadata={"Creator": None, "Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
