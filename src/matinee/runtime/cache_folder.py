"""The compile cache's files. A cache that cannot be used is no error: the program is compiled instead."""

import contextlib
import functools
import hashlib
import io
import os
import pickle
import pkgutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import platformdirs
from jax.tree_util import PyTreeDef
from jaxtyping import PyTree

VARIABLE = "MATINEE_CACHE"  # names another folder, or is "off"
MAX_BYTES = 2**29
SUFFIX = ".program"

Code = tuple[bytes, PyTreeDef, PyTreeDef]


class Entry(NamedTuple):
    code: Code  # as JAX serializes it
    result: tuple[PyTree, ...]  # its structure and shapes, for a program that is found without tracing


def folder() -> Path | None:
    chosen = os.environ.get(VARIABLE)
    if not chosen:
        return platformdirs.user_cache_path("matinee") / "programs"
    return None if chosen.lower() == "off" else Path(chosen).expanduser()


def read(name: str) -> Entry | None:
    """An entry is code, so it counts only if it is whole, and nobody else can have written it."""
    path = Path(folder() or "", name + SUFFIX)
    try:
        with path.open("rb") as file:
            facts = os.fstat(file.fileno())
            if os.name == "posix" and (facts.st_uid != os.getuid() or facts.st_mode & 0o022):
                return None
            checksum, data = file.read(32), file.read()
    except OSError:
        return None
    if checksum != _checksum(name, data):
        return None
    with contextlib.suppress(OSError):
        path.touch(0o600)  # those that were used last are kept longest
    entry: Entry = pickle.loads(data)
    return entry


def write(name: str, entry: Entry) -> None:
    _Pickler(buffer := io.BytesIO()).dump(entry)
    data, home = buffer.getvalue(), Path(folder() or "")
    with contextlib.suppress(OSError):
        home.mkdir(0o700, parents=True, exist_ok=True)
        # With the same suffix, what a killed writer leaves behind is cleared away in its turn.
        with tempfile.NamedTemporaryFile(dir=home, suffix=SUFFIX, delete=False) as file:
            file.write(_checksum(name, data) + data)
        Path(file.name).replace(home / (name + SUFFIX))
    with contextlib.suppress(OSError):  # another process may be trimming too
        _trim(home)


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def _trim(home: Path) -> None:
    files, total = {path: path.stat() for path in home.glob(f"*{SUFFIX}")}, 0
    for path in sorted(files, key=lambda path: files[path].st_mtime, reverse=True):
        total += files[path].st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


class _Pickler(pickle.Pickler):
    """The structure of an Equinox module holds a marker that is known by its identity, which a copy loses."""

    def reducer_override(self, thing: object) -> PyTree:
        name = _markers().get(id(thing))
        return (pkgutil.resolve_name, (name,)) if name else NotImplemented


@functools.cache
def _markers() -> dict[int, str]:
    modules = {name: module for name, module in list(sys.modules.items()) if name.startswith("equinox.")}
    return {
        id(value): f"{name}:{member}"
        for name, module in modules.items()
        for member, value in vars(module).items()
        if not callable(value) and (type(value) is object or type(value).__module__ == name)
    }
