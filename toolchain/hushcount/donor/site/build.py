"""Writing the static site. The same release of hushcount gives the same bytes."""

import hashlib
import io
import json
import posixpath
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path

from hushcount.base import building, resources
from hushcount.base.errors import HushcountError
from hushcount.donor.page.drawing import POLICY, shell
from hushcount.donor.site.parts import Contents, pinned, program, run

SUMS = "SHA256SUMS"
# The study may be at any address, so this cannot name it. Only our own code can make a request.
_POLICY = (
    f"{POLICY}; script-src 'self' 'wasm-unsafe-eval'; worker-src 'self' blob:; "
    "connect-src 'self' https: http://127.0.0.1:* http://localhost:*"
)
_HERE = Path(__file__).parent
_PACKAGE = _HERE.parents[1]
_ROOMS = ("base", "core", "donor")
_SYSTEMS = {
    "win_amd64": "Windows",
    "macosx_*_arm64": "Mac with Apple silicon",
    "macosx_*_x86_64": "Mac with an Intel processor",
    "*linux*_x86_64": "Linux",
    "*linux*_aarch64": "Linux on Arm",
}
# Everything is shipped but this, which a donor's path never imports.
_LEFT_OUT = """
    *.dist-info/* *.pyi *.pxd *.c *.h *.a *.typed *-linux-gnu.so */tests/* tzdata/zoneinfo/*.*
    _pyrepl/* dbm/* http/[cs]* multiprocessing/* tomllib/* unittest/* wsgiref/* xml/[des]* xmlrpc/*
    _pydatetime.py _pyio.py argparse.py bdb.py cProfile.py doctest.py ftplib.py imaplib.py mailbox.py optparse.py pdb.py
    modulefinder.py wave.py compileall.py symtable.py cmd.py pyclbr.py tabnanny.py fileinput.py
    pickletools.py plistlib.py poplib.py profile.py pstats.py pydoc.py smtplib.py socketserver.py tarfile.py trace.py
    encodings/cp[0-37-9]* encodings/mac_* encodings/iso* encodings/koi* encodings/[ghjkpt]*
    email/[!_]* email/_[!_]* html/parser.py logging/[ch]* urllib/r* pydantic/experimental/*
    pydantic/v1/* pydantic/mypy.py numpy/f2py/* numpy/random/* numpy/fft/* numpy/testing/* numpy/_core/*_tests*
""".split()  # noqa: SIM905


def write_site(folder: Path, wheels: Path | None = None) -> str:
    """Returns the site's hash, which is that of its list of files. `wheels` has programs for donors to install."""
    if folder.exists() and not (folder.is_dir() and _is_replaceable(folder)):
        raise HushcountError(f"{folder} holds other files than an earlier page; name a new or empty folder")
    site = _site(_wheels(wheels) if wheels else {})
    site[SUMS] = _sums(site)
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as drafts:
        _write(Path(drafts, "new"), site)
        for old in list(folder.iterdir()):
            shutil.move(old, Path(drafts, f"old-{old.name}"))
        for new in list(Path(drafts, "new").iterdir()):
            shutil.move(new, folder)
    return hashlib.sha256(site[SUMS]).hexdigest()


def _is_replaceable(folder: Path) -> bool:
    lines = (folder / SUMS).read_text("utf-8", "replace").splitlines() if (folder / SUMS).is_file() else []
    listed = {line.partition("  ")[2] for line in lines}
    return not any(folder.iterdir()) or ("licences.txt" in listed and set(_read(folder)) <= {SUMS, *listed})


def _wheels(folder: Path) -> dict[str, Path]:
    found = {name: sorted(folder.glob(f"hushcount_donor-*-{tag}.whl")) for tag, name in _SYSTEMS.items()}
    if max(map(len, found.values())) != 1:
        raise HushcountError(f"{folder} does not hold one release of hushcount_donor; `make wheels` builds that")
    return {name: paths[0] for name, paths in found.items() if paths}


def _site(wheels: dict[str, Path]) -> Contents:
    parts = pinned()
    pyodide = parts["pyodide"].contents
    code = {name: pyodide[name] for name in ("pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm")}
    lock = {"info": json.loads(pyodide["pyodide-lock.json"])["info"], "packages": {}}
    code["pyodide-lock.json"] = json.dumps(lock).encode()
    code |= _read(_HERE.parent / "page" / "web") | {path.name: path.read_bytes() for path in _HERE.glob("*.js")}
    code |= _modules(re.findall(r'"\./(noble/.+?)"', code["worker.js"].decode()))
    code |= _archives({system: f"install/{path.name}" for system, path in wheels.items()})
    # A folder named for its content, so that a browser never mixes the files of two releases.
    folder = hashlib.sha256(_sums(code)).hexdigest()[:16]
    licences = [part.licence for part in parts.values() if part.archive or part.source]
    ours = f"==== hushcount ====\n\n{(resources.RUNTIME / 'LICENSE').read_text('utf-8')}"
    return {
        "index.html": shell(_POLICY, f"{folder}/").encode(),
        "licences.txt": "\n\n\n".join([ours, *licences]).encode(),
        **{f"{folder}/{name}": content for name, content in code.items()},
        **{f"install/{path.name}": path.read_bytes() for path in wheels.values()},
    }


def _modules(names: list[str]) -> Contents:
    """These of @noble's, and all that they import. A worker has no import map, so each import becomes a path."""
    found: Contents = {}
    for name in names:
        _, package, inner = name.split("/", 2)
        text = pinned()[f"@noble/{package}"].contents[inner].decode()
        text = re.sub(r"(?m)^(import .*['\"])@noble/", rf"\1{'../' * (name.count('/') - 1)}", text)
        imported = re.findall(r"(?m)^import .*['\"](\..+)['\"]", text)
        names += sorted({posixpath.normpath(f"{name}/../{path}") for path in imported} - set(names))
        found[name] = text.encode()
    return found


def _archives(wheels: dict[str, str]) -> Contents:
    """Python as bytecode, which starts twice as fast. The first archive is imported from, and the others unpacked."""
    with zipfile.ZipFile(io.BytesIO(pinned()["pyodide"].contents["python_stdlib.zip"])) as library:
        sources = {"python_stdlib": {name: library.read(name) for name in library.namelist() if name[-1] != "/"}}
    sources["hushcount"] = _ours() | {"wheels.json": json.dumps(wheels).encode()}
    for part in pinned().values():
        if part.archive:
            sources.setdefault(part.archive, {}).update(part.contents)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write(folder / "pyodide", pinned()["pyodide"].contents)
        for archive, contents in sources.items():
            kept = (path for path in contents if not any(fnmatch(path, pattern) for pattern in _LEFT_OUT))
            _write(folder / "sources" / archive, {path: contents[path] for path in kept})
        run([program("node"), str(_HERE / "bytecode.mjs"), name], folder, "the page's Python could not be compiled")
        # Every host compresses text, and as a whole, which is a third smaller than a zip's own compression.
        return {f"{archive}.zip.txt": _zipped(_read(folder / "sources" / archive)) for archive in sources}


def _ours() -> Contents:
    paths = [_PACKAGE / "__init__.py", *(path for room in _ROOMS for path in (_PACKAGE / room).rglob("*"))]
    shipped = (
        path for path in paths if path.suffix == ".py" or path.match("screens/*") or path.match("installing.html")
    )
    found = {path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes() for path in shipped}
    sources, libraries = building.library_sources(resources.FIRMWARE), "hushcount/bundled/libraries"
    found[f"{libraries}/{building.file_name(0, 'emscripten')}"] = building.webassembly(sources)
    return found | {f"{libraries}/headers.json": building.describe(sources).encode()}


def _zipped(contents: Contents) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name in sorted(contents):
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3  # It would otherwise be the builder's.
            archive.writestr(entry, contents[name])
    return packed.getvalue()


def _sums(contents: Contents) -> bytes:
    """As `sha256sum --check` takes them."""
    return "".join(f"{hashlib.sha256(contents[name]).hexdigest()}  {name}\n" for name in sorted(contents)).encode()


def _read(folder: Path) -> Contents:
    paths: Iterable[Path] = filter(Path.is_file, folder.rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _write(folder: Path, contents: Contents) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
