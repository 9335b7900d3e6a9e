import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.studies import make_lock

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "toolchain" / "hushcount"


# A package imports only those of a lower level.
LEVELS = [
    ["base"],
    ["tables", "privacy", "boards"],
    ["cortex"],
    ["compiler"],
    ["measures"],
    ["study"],
    ["reports", "device"],
    ["analysis"],
    ["donor", "collector"],
    ["audit"],
    ["api"],
    ["cli"],
]
LEVEL = {name: level for level, names in enumerate(LEVELS) for name in names}
MODULES = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py") if path.stem != "__main__"}


def package_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imported(path):
    """Dotted names, less the leading `hushcount`."""
    for node in ast.walk(MODULES[path]):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (prefix + alias.name for alias in node.names)
            yield from (name.removeprefix("hushcount.") for name in names if name.startswith("hushcount."))


IMPORTS = [(path, package_of(path), name) for path in MODULES for name in imported(path)]


def test_the_package_has_these_entries_and_the_manual_names_each():
    entries = {package_of(path) for path in MODULES} - {"__init__"}
    assert entries == set(LEVEL)
    assert len(entries) <= 16
    manual = (ROOT / "docs" / "architecture.md").read_text()
    assert [re.findall(r"`(\w+)", row) for row in re.findall(r"^\| \d+ \| (.*?) \|", manual, re.M)] == [
        [name] for names in LEVELS for name in names
    ]


def test_imports_run_one_way():
    crossing = [(path, own, name.partition(".")[0]) for path, own, name in IMPORTS]
    assert [(path, other) for path, own, other in crossing if other != own and LEVEL[other] >= LEVEL[own]] == []


def test_the_studys_side_and_the_donors_do_not_import_each_other():
    pairs = {frozenset([own, name.partition(".")[0]]) for _, own, name in IMPORTS}
    assert {"donor", "device"} in pairs
    assert not pairs & {frozenset(["donor", "analysis"]), frozenset(["donor", "collector"])}


def test_only_measures_asks_which_kind_and_only_privacy_which_mechanism():
    kinds = r"(?<!dtype)\.kind (==|!=|in|not in) [(\[{]?[\"']|isinstance\([^()]*(Locked[A-Z]\w+|[A-Z]\w+Measure)\b"
    for owner, pattern in ("measures", kinds), ("privacy", r"isinstance\([^()]*\b(Window|Bits|Unary|Subset|Rappor)\b"):
        assert [path for path in MODULES if package_of(path) != owner and re.search(pattern, path.read_text())] == []


def test_an_init_only_exports_and_the_package_holds_no_c():
    for path, tree in MODULES.items():
        if path.name == "__init__.py":
            others = [ast.unparse(node) for node in tree.body[1:] if not isinstance(node, ast.ImportFrom)]
            assert all(line.startswith("__all__ = ") for line in others), path
    assert list(PACKAGE.rglob("*.[chS]")) == []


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
