"""The README's picture: the opening of a real run of the demo on its synthetic data, and its trial."""

import re
import subprocess
import sys
import tempfile
from xml.sax.saxutils import escape

from figures import PAGES

from hushcount.base import files

COLUMN, LINE, MARGIN = 8.4, 19, 18  # pixels, for a monospaced font of 14
STYLES = {"^\\$": "quiet", "^ *⋮": "quiet", "^\\d\\. ": "heading", "private reports|study finds": "answer"}


def shown_lines() -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        said = subprocess.check_output([sys.executable, "-m", "hushcount", "demo"], cwd=folder, encoding="utf-8")
    opening, trial = said[: said.index("\n1. ")], said[said.index("\n3. ") : said.index("\nThe report is")]
    return f"$ make demo\n{opening}   ⋮{trial}".splitlines()


def as_svg(lines: list[str]) -> str:
    """It has its own background, so it reads the same on a light page and a dark one."""
    width, height = round(2 * MARGIN + COLUMN * max(map(len, lines))), 2 * MARGIN + LINE * len(lines)
    texts = []
    for row, line in enumerate(lines):
        style = next((name for pattern, name in STYLES.items() if re.search(pattern, line)), "plain")
        # Each run of words is placed and sized by itself, so columns line up whatever font the reader has.
        for run in re.finditer(r"\S+( \S+)*", line):
            place = f'x="{MARGIN + COLUMN * run.start():.1f}" y="{MARGIN + LINE * row + 14}"'
            texts.append(
                f'<text class="{style}" {place} textLength="{COLUMN * len(run[0]):.1f}">{escape(run[0])}</text>'
            )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img">',
            "<title>Part of the output of make demo, on synthetic data</title>",
            "<style>text { font: 14px Menlo, 'DejaVu Sans Mono', Consolas, monospace; fill: #e6edf3 }",
            ".quiet { fill: #9aa5b1 } .heading { fill: #79c0ff; font-weight: bold } .answer { fill: #7ee787 }</style>",
            f'<rect x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="8" fill="#161b22" stroke="#444c56"/>',
            *texts,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    files.write(PAGES.parent / "demo.svg", as_svg(shown_lines()))
