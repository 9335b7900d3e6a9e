"""The licence, in the C that users take into their own firmware."""

from collections.abc import Mapping
from pathlib import Path

from hushcount.base import outputs, resources

FILE = "LICENSE"
LINE = "/* SPDX-License-Identifier: Apache-2.0 */\n"
KIND = outputs.OutputKind(
    "hushcount's licence", lambda path: path.read_bytes() == (resources.RUNTIME / FILE).read_bytes()
)


def added_to(sources: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Each source under an SPDX line, and the licence beside them. A user's own LICENSE is left alone."""
    marked = {name: LINE + text.removeprefix(LINE) for name, text in sources.items()}
    taken = (folder / FILE).exists() and not ((folder / FILE).is_file() and KIND.recognises(folder / FILE))
    return marked | {f"{FILE}.hushcount" if taken else FILE: (resources.RUNTIME / FILE).read_text("utf-8")}
