"""The examples are for users to copy, so they use only what the manual documents."""

import ast
import inspect
import re
from pathlib import Path

import pytest

from hushcount import api
from hushcount.study.estimate import Estimate, Estimates
from hushcount.study.estimate.analysis import Analysis
from hushcount.study.plan.forecast import Margins
from hushcount.study.plan.planning import Plan
from support.donating import MEAN, lock_for

ROOT = Path(__file__).parents[1]
MANUAL = "".join((ROOT / "docs" / page).read_text() for page in ("python.md", "estimating.md"))
DOCUMENTED = set(re.findall(r"\w+", " ".join(re.findall(r"(?<!`)`([^`\n]+)`", MANUAL))))
RESULTS = (api.Study, Estimate, Estimates, Plan, Margins, Analysis)
MEMBERS = {name for result in RESULTS for name in (*vars(result), *inspect.get_annotations(result))}
MEMBERS |= set(vars(api.plan(lock_for(MEAN)).measures[0]))


def undocumented(source):
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            found |= {name for alias in node.names if (name := prefix + alias.name).startswith("hushcount")}
        elif isinstance(node, ast.Attribute) and (ast.unparse(node.value) == "api" or node.attr in MEMBERS):
            found.add(node.attr)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).startswith("api."):
            found |= {keyword.arg for keyword in node.keywords}
    return found - DOCUMENTED - {"hushcount.api"}


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*/*.py")), ids=lambda path: path.parent.name)
def test_an_example_uses_only_documented_names(script):
    assert not undocumented(script.read_text())


def test_internal_names_are_noticed():
    source = "from hushcount.base import files\napi._study(x)\napi.plan(x, secret=1)\nresult.estimand"
    assert undocumented(source) == {"hushcount.base.files", "_study", "secret", "estimand"}


def test_every_name_of_the_api_is_documented():
    assert set(api.__all__) <= DOCUMENTED
