"""Standard output and error that never end a command: not by closing, and not by lacking a character."""

import codecs
import contextlib
import io
import os
import shlex
import subprocess
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from typing import TextIO

LOOKALIKES = {"−": "-", "∞": "inf", "≥": ">=", "≤": "<=", "→": "->", "′": "'"}


def _spelled(character: str) -> str:
    name = unicodedata.name(character, "")
    if name.startswith("GREEK"):
        return name.split()[-1].lower().replace("lamda", "lambda")
    return "-" if name.startswith("BOX DRAWINGS") else LOOKALIKES.get(character, "?")


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(map(_spelled, error.object[error.start : error.end])), error.end


codecs.register_error("matinee-spell-out", _spell_out)


class _QuietWhenClosed:
    """A stream that goes quiet once its reader or its terminal has gone."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._until_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._until_closed():
            self._stream.flush()

    @contextlib.contextmanager
    def _until_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextlib.contextmanager
def safe_streams() -> Iterator[None]:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # piped on Windows, it has only cp1252
            stream.reconfigure(errors="matinee-spell-out")
    out, err = _QuietWhenClosed(sys.stdout), _QuietWhenClosed(sys.stderr)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            yield
        finally:
            out.flush()


def own_stdout(only_json: bool) -> contextlib.AbstractContextManager[object]:
    """Under --json, what an environment prints goes to stderr."""
    return contextlib.redirect_stdout(sys.stderr) if only_json else contextlib.nullcontext()


def command_line(words: Sequence[str]) -> str:
    """Words as they must be typed in this system's shell."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
