import subprocess
import sys
from pathlib import Path

CHECK = """
import commands, commands_routes, pathlib, sys
del commands.COMMANDS["collect sent --home me"], commands.CALLS["tally"]
del commands_routes.ROUTES["helper", "GET /v1/key"]
print(commands.untimed(pathlib.Path(sys.argv[1])))
"""


def test_every_command_function_and_route_is_timed_but_those_taken_off_the_lists(tmp_path):
    benchmarks = Path(__file__).parents[1] / "benchmarks"
    said = subprocess.check_output([sys.executable, "-c", CHECK, tmp_path], cwd=benchmarks, text=True)
    assert said.strip() == "['collect sent ', 'tally', ('helper', 'GET /v1/key')]"
