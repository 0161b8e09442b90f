"""Paths, and files that are written whole or not at all."""

import contextlib
import itertools
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from matinee.aliases import Json
from matinee.errors import UsageError
from matinee.version import FORMAT_VERSION, refuse_newer

CONFIG, OUTCOME, CHECKPOINT = "config.toml", "outcome.json", "checkpoint.safetensors"
POLICY, BEST, CURVE = "policy.safetensors", "best.safetensors", "curve.png"
SWEEP, SEARCH = "sweep.json", "tune.json"
PAUSES = (0.01, 0.1, 0.3)  # seconds between tries at replacing a file
READING_ERRORS = (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError, AttributeError)

PathLike = str | os.PathLike[str]


def as_path(name: str, path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or path == "":
        raise UsageError(f"{name} must be a path, not {path!r}.")
    return Path(path).expanduser()


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make the folder {path}: {error.strerror}.") from error


def slug(label: str) -> str:
    """Text as a file name that every system takes."""
    return re.sub(r"[^A-Za-z0-9_.=-]+", "-", label)[:100]


def new_folder(parent: Path, label: str) -> Path:
    """Make the first of `label-1`, `label-2`, ... that nobody has taken."""
    make_folder(parent)
    for number in itertools.count(1):
        path = parent / f"{slug(label)}-{number}"
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write a file, which then takes the place of `path` in one step."""
    # A folder, so that whatever a killed writer left beside its file is cleared away too.
    scratch = path.with_name(f".{path.name}.unfinished")
    scratch.mkdir(exist_ok=True)
    file = scratch / path.name
    try:
        yield file
        with contextlib.suppress(OSError):  # not every file system has modes
            file.chmod(scratch.stat().st_mode & 0o666)  # safetensors would keep it from the user's colleagues
        with file.open("rb+") as written:
            os.fsync(written.fileno())
        _replace(file, path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _replace(file: Path, path: Path) -> None:
    for pause in PAUSES:
        try:
            file.replace(path)
            return
        except PermissionError:  # on Windows, while a reader or a virus scanner has either open
            time.sleep(pause)
    file.replace(path)


def read_header(path: Path, kind: str) -> tuple[int, Json]:
    """A file's format version and its description, without reading its tensors."""
    with reading(path, kind), safetensors.safe_open(path, "numpy") as file:
        header = file.metadata()
        refuse_newer(path, header["format_version"])
        return int(header["format_version"]), json.loads(header["description"])


def with_tuples(table: Json) -> Json:
    """A table's lists as the tuples that they were before a file held them."""
    return {name: tuple(value) if isinstance(value, list) else value for name, value in table.items()}


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write_text(text, encoding="utf-8", newline="")


def _checksum(header: Mapping[str, str], tensors: Mapping[str, np.ndarray]) -> str:
    total = zlib.crc32((header["format_version"] + header["description"]).encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype.name} {list(tensor.shape)}".encode(), total)
        total = zlib.crc32(tensor.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def save_tensors(path: Path, kind: str, description: object, tensors: Mapping[str, np.ndarray]) -> None:
    """A safetensors file with a JSON description in its header. docs/files.md gives the format."""
    tensors = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    header = {"format": f"matinee-{kind}", "format_version": str(FORMAT_VERSION)}
    header["description"] = json.dumps(description)
    header["crc32"] = _checksum(header, tensors)
    with replacing(path) as file:
        try:
            safetensors.numpy.save_file(tensors, file, header)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error


@contextlib.contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Whatever a file's contents make go wrong becomes one message."""
    try:
        yield
    except UsageError:
        raise
    except READING_ERRORS as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is damaged, or is not a Matinee {kind}: {cause}.") from error


def load_tensors(path: Path, kind: str) -> tuple[int, Json, dict[str, np.ndarray]]:
    """A file's format version, its description and its tensors."""
    with reading(path, kind), safetensors.safe_open(path, "numpy") as file:
        header = file.metadata() or {}
        if header.get("format") != f"matinee-{kind}":
            raise UsageError(f"{path} is not a Matinee {kind}.")
        refuse_newer(path, header["format_version"])
        tensors = file.get_tensors()
        if _checksum(header, tensors) != header["crc32"]:
            raise ValueError("its checksum does not match")
        return int(header["format_version"]), json.loads(header["description"]), tensors


def destination(name: str, file: PathLike, suffixes: Collection[str]) -> Path:
    """A path to write to. Insisting on its ending keeps a slip of the hand from replacing another file."""
    path = as_path(name, file)
    if path.suffix.lower() not in suffixes:
        raise UsageError(f"The name of the {name} must end in {' or '.join(suffixes)}, unlike {path}.")
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} exists, and is not a file.")
    return path
