import ast
import graphlib
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from support.browsing import apple_export
from support.studies import make_lock
from support.two_servers import PULSE, servers

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "toolchain" / "hushcount"

# What each room may import, and the most lines that it may have. A commit that raises a ceiling says why.
ROOMS = {
    "base": ("", 1710),
    "boards": ("base", 180),
    "cortex": ("base boards", 1000),
    "compiler": ("base boards cortex", 8910),
    "core": ("base", 5970),
    "donor": ("base core", 6710),
    "device": ("base boards cortex compiler core", 2210),
    "study": ("base boards cortex compiler core donor device", 14650),
    "api": ("base boards compiler core donor device study", 310),
    "cli": ("base boards cortex compiler core donor device study api", 2250),
}
MODULES = {path: ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py") if path.stem != "__main__"}


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


def room_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


NAMES = set(map(name_of, MODULES))


def imported(path):
    """Modules, whether at the top or within a function."""
    for node in ast.walk(MODULES[path]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (full if (full := f"{node.module}.{x.name}") in NAMES else node.module for x in node.names)


def in_room(room):
    return [path for path in MODULES if room_of(path) == room]


def test_the_package_has_these_rooms_and_the_manual_names_each():
    assert {room_of(path) for path in MODULES} - {"__init__"} == set(ROOMS)
    assert len(ROOMS) <= 11
    manual = (ROOT / "docs" / "architecture.md").read_text()
    assert re.findall(r"^\| `(\w+)", manual, re.M)[: len(ROOMS)] == list(ROOMS)


@pytest.mark.parametrize("room", ROOMS)
def test_a_room_imports_only_what_it_may_and_stays_under_its_ceiling(room):
    allowed, ceiling = ROOMS[room]
    ours = [(path, name) for path in in_room(room) for name in imported(path) if name.startswith("hushcount.")]
    assert [(path, name) for path, name in ours if name.split(".")[1] not in [room, *allowed.split()]] == []
    assert sum(path.read_text().count("\n") for path in in_room(room)) <= ceiling


def test_no_modules_import_each_other_in_a_circle():
    graph = {name_of(path): set(imported(path)) & NAMES for path in MODULES if path.name != "__init__.py"}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(graph)


def test_no_class_name_means_two_things():
    classes = (node.name for tree in MODULES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in Counter(name.lstrip("_") for name in classes).items() if count > 1] == []


def test_core_does_no_input_or_output():
    outside = {
        "concurrent",
        "mmap",
        "shutil",
        "socket",
        "sqlite3",
        "ssl",
        "subprocess",
        "tempfile",
        "threading",
        "time",
    }
    allowed = sys.stdlib_module_names - outside | {"hushcount", "pydantic"}
    of_base = {f"hushcount.base.{name}" for name in ("building", "database", "files", "models", "outputs", "pages")}
    names = [(path, name) for path in in_room("core") for name in imported(path)]
    assert [(path, name) for path, name in names if name.split(".")[0] not in allowed or name in of_base] == []
    calls = r"(?<!def )\b(open|print)\(|\.(read|write)_(text|bytes)\(|\.(exists|is_file|today|now)\(\)"
    assert [path for path in in_room("core") if re.search(calls, path.read_text())] == []


FROM_EXPORT_TO_REPORT = """
import datetime, json, sys, threading
from pathlib import Path
threading.Thread.start = None
from hushcount.core.wire import parse_link
from hushcount.core.member.record import Settings
from hushcount.donor import sitting
from hushcount.donor.computer import OwnComputer
from hushcount.donor.own_files import Reading
from hushcount.donor.page.view import look

computer, (source, token) = OwnComputer(Path("home"), datetime.date(2027, 3, 15)), parse_link(sys.argv[1])
with computer.open(sitting.join(computer, Settings(source=source, token=token), bool)):
    sitting.sync(computer, [Path("export.xml"), Path("pulse.csv")], Reading())
    print(json.dumps([look(computer, None).overview.sent, list(sys.modules)]))
"""


def test_a_donors_whole_path_loads_only_what_a_browser_can_run(tmp_path):
    (tmp_path / "export.xml").write_text(apple_export([70] * 14))
    (tmp_path / "pulse.csv").write_text("Date;Heart rate\n13.03.2027;66\n")
    measures = PULSE + '[measure.walk]\nkind = "mean"\ncolumn = "steps"\nepsilon = 1\n[measure.ill]\nkind = "departure"'
    with servers(tmp_path, 90, measures) as both:
        link = f"{both.collector.url}/join#{both.collector.invite(1)[0]}"
        sent, loaded = json.loads(
            subprocess.check_output([sys.executable, "-c", FROM_EXPORT_TO_REPORT, link], cwd=tmp_path)
        )
        both.close()
        assert (sent, both.values(1)) == (4, [66])
    assert {name.split(".")[1] for name in loaded if name.startswith("hushcount.")} == {"base", "core", "donor"}
    assert not {"polars", "numpy", "cffi", "jinja2", "fastapi"} & set(loaded)


def test_only_a_kind_asks_which_kind_and_only_privacy_which_mechanism():
    kinds = r"(?<!dtype)\.kind (==|!=|in|not in) [(\[{]?[\"']|isinstance\([^()]*(Locked[A-Z]\w+|[A-Z]\w+Measure)\b"
    mechanisms = r"isinstance\([^()]*\b(Window|Bits|Unary|Subset|Rappor)\b"
    # The audit of the noise must know each mechanism's reports for itself.
    for owners, pattern in (
        ({"kinds", "column_kinds.py", "rank", "anomaly", "base", "cortex"}, kinds),
        ({"privacy", "noise.py"}, mechanisms),
    ):
        assert [
            path for path in MODULES if owners.isdisjoint(path.parts) and re.search(pattern, path.read_text())
        ] == []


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
    assert (" pydantic\n" in loaded) == (command == "estimate")


def test_every_link_in_the_manual_leads_somewhere():
    pages = [
        *ROOT.glob("*.md"),
        *(ROOT / "docs").rglob("*.md"),
        *ROOT.glob("examples/*/*.md"),
        ROOT / "firmware/README.md",
    ]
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
