// Usage: node bytecode.mjs FOLDER
// Compiles the screens, and turns each .py under FOLDER/sources into a .pyc.
// That takes the browser's own release of Python, in FOLDER/pyodide.
import { pathToFileURL } from "node:url";

const folder = process.argv[2];
const { loadPyodide } = await import(pathToFileURL(`${folder}/pyodide/pyodide.mjs`));
const pyodide = await loadPyodide({ env: { PYTHONHASHSEED: "0", PYTHONNODEBUGRANGES: "1" } });
pyodide.mountNodeFS("/sources", `${folder}/sources`);
pyodide.runPython(`
import importlib.util, marshal, pathlib, sys

sys.dont_write_bytecode = True
sys.path += ["/sources/hushcount", "/sources/python_stdlib"]
from hushcount.donor.page import drawing

drawing.compile_screens()

for path in sorted(pathlib.Path("/sources").rglob("*.py")):
    name = "/".join(path.parts[3:])
    # Docstrings are a fifth of the size. Pyodide reads its own, and ours keep their assertions.
    level = 0 if name.startswith(("hushcount/", "pyodide/", "_pyodide/")) else 2
    code = compile(path.read_bytes(), name, "exec", dont_inherit=True, optimize=level)
    path.with_suffix(".pyc").write_bytes(importlib.util.MAGIC_NUMBER + bytes(12) + marshal.dumps(code))
    path.unlink()
`);
