import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.studies import make_lock

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "toolchain" / "hushcount"


def documented_order():
    rows = (ROOT / "docs" / "architecture.md").read_text().partition("## The package")[2].partition("##")[0]
    return [name for cell in re.findall(r"^\| (.*?) \|", rows, re.M) for name in re.findall(r"`(\w+)`", cell)]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module == "hushcount":
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("hushcount."):
            yield node.module.split(".")[1]


def test_imports_run_one_way():
    order = documented_order()
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= set(order)

    def level(name):
        return order.index(name) if name in order else -1

    backwards = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for path in PACKAGE.rglob("*.py")
        for name in imported(path)
        if level(name) > level(path.relative_to(PACKAGE).parts[0].removesuffix(".py")) and path.stem != "__main__"
    ]
    assert backwards == []


@pytest.mark.parametrize("command", ["--help", "estimate"])
def test_light_commands_load_neither_tensorflow_nor_platformio(command, tmp_path, hushcount):
    arguments = [command]
    if command == "estimate":
        make_lock(tmp_path)
        hushcount("simulate", "study.toml", "--donors", 100, "-o", "reports.parquet", cwd=tmp_path)
        arguments += ["study.toml", "reports.parquet"]
    python = [sys.executable, "-X", "importtime", "-m", "hushcount"]
    loaded = subprocess.run([*python, *arguments], cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert " typer\n" in loaded
    assert not re.search(r"\b(tensorflow|keras|platformio)\b", loaded)


def test_every_link_in_the_manual_leads_somewhere():
    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md"), *ROOT.glob("examples/*/*.md")]
    broken = []
    for page in pages:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor and path.is_file() else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            if not path.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.relative_to(ROOT)}: {target}#{anchor}")
    assert len(pages) > 20
    assert broken == []
