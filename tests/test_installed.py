"""The three wheels, away from the checkout."""

import email
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support import journey
from support.journey_inputs import write_inputs
from support.studies import write_study

ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")


def unpacked(project, folder, *options):
    subprocess.run([UV, "build", "--quiet", *options, "--python", sys.executable, "-o", folder, project], check=True)
    (wheel,) = folder.glob("*-py3-none-*.whl")
    assert not wheel.name.endswith("-any.whl")
    zipfile.ZipFile(wheel).extractall(folder / "site")
    return folder / "site"


def without(site, modules):
    """Importing one of them from there fails, as if it were not installed."""
    (site / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({sorted(modules)}))\n")


def installed_with(requirements, found):
    for requirement in map(Requirement, requirements):
        name = canonicalize_name(requirement.name)
        if name not in found and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            found.add(name)
            installed_with(requires(name) or (), found)
    return found


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """Built from an sdist."""
    site = unpacked(ROOT, tmp_path_factory.mktemp("full"))
    without(site, ["ziglang"])
    return site


def alone(name, folder, left_out):
    """A smaller distribution, which can import only the libraries that its install would bring."""
    site = unpacked(ROOT / "packaging" / name, folder, "--wheel")
    (metadata,) = site.glob("*.dist-info/METADATA")
    own = installed_with(email.message_from_bytes(metadata.read_bytes()).get_all("Requires-Dist"), {"hushcount"})
    others = {
        module for module, names in packages_distributions().items() if not own & {*map(canonicalize_name, names)}
    }
    assert {"platformio", "SCons", "rattler", "tensorflow", "scipy", "matplotlib", *left_out} <= others
    without(site, others)
    return site


@pytest.fixture(scope="module")
def donors(tmp_path_factory):
    return alone("donor", tmp_path_factory.mktemp("donor"), {"unicorn", "capstone"})


@pytest.fixture(scope="module")
def compilers(tmp_path_factory):
    return alone("compiler", tmp_path_factory.mktemp("compiler"), {"polars", "fastapi", "jinja2", "cffi"})


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("inputs"))
    return folder


def rooms(site):
    return {path.stem for path in (site / "hushcount").glob("[!_]*")}


def shell(site, folder):
    """With no program on the PATH, and nothing in the cache."""
    return journey.Shell(folder, PYTHONPATH=str(site), PATH="", XDG_CACHE_HOME=str(folder / "cache"))


def test_a_wheel_builds_and_runs_an_image_away_from_the_checkout(full, tmp_path):
    write_study(tmp_path)

    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(full)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    assert python("-c", "from hushcount.base import resources; print(resources.BOARDS)").startswith(str(full))
    assert "square_wave encoder" in python("-m", "hushcount", "bench", "study.toml", "--board", "lpc11u24")


def test_the_full_wheel_carries_the_whole_package_and_a_donors_only_its_rooms(full, donors):
    def carried(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*") if "__pycache__" not in path.parts}

    assert carried(ROOT / "toolchain" / "hushcount") < carried(full / "hushcount")
    assert rooms(donors) == {"base", "core", "donor", "cli", "bundled"}


def test_the_compiler_alone_gives_the_same_files_and_cycles(full, compilers, inputs, tmp_path):
    assert rooms(compilers) == {"base", "boards", "cortex", "compiler", "cli", "bundled"}
    answers = []
    for name, site in ("full", full), ("alone", compilers):
        folder = shutil.copytree(inputs, tmp_path / name)
        own = journey.Shell(folder, PYTHONPATH=str(site), CC="none", XDG_CACHE_HOME=str(folder / "cache"))
        answers.append((own.json("compile model.tflite --core cortex-m3 -o model"), own.digest("model/*")))
    assert answers[0] == answers[1] and answers[0][0]["emulated"]
    assert re.findall(r"compile|serve", own.run("--help")) == ["compile"]
    with pytest.raises(AssertionError, match=r"hushcount: this install leaves out the command `serve`; .*install \.`"):
        own.run("serve study.toml --port 1")


def test_compiling_and_the_analysis_need_no_compiler(full, inputs, tmp_path):
    folder = shutil.copytree(inputs, tmp_path / "study")
    answers = journey.analysis(shell(full, folder))
    weeks = [each["mean"]["value"] for each in answers["estimates"] if each["measure"] == "sleep" and each["mean"]]
    assert weeks == pytest.approx([440] * 3, abs=50)  # Four standard errors.
    assert "model_infer" in (folder / "model" / "model.c").read_text()
    assert not (folder / "cache" / "hushcount" / "native").exists()


def test_a_donor_needs_no_compiler_and_no_library_that_their_install_leaves_out(full, donors, inputs, tmp_path):
    folder = shutil.copytree(inputs, tmp_path / "study")
    answers = journey.donation(shell(donors, folder), shell(full, folder))
    assert [sum("decile" in day["text"] for day in days) for days in answers.values()] == [21 - 6] * 2


@pytest.mark.parametrize("line", ["compile model.tflite --core cortex-m3 -o model", "serve networks.toml", "demo"])
def test_in_a_donors_install_other_commands_name_the_full_one(donors, inputs, tmp_path, line):
    with pytest.raises(AssertionError) as refusal:
        shell(donors, shutil.copytree(inputs, tmp_path / "study")).run(line)
    assert re.fullmatch(
        r".*: hushcount: this install leaves out the command `\w+`; .*`pip install \.`\n", str(refusal.value)
    )
