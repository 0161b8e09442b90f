"""Finding a build's program, and running it so that it never outlives Python."""

import collections
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from matinee.errors import UsageError, suggestion

OUTPUT = "output.log"
ERROR_LOG = "unity-environment.log"  # ML-Agents writes its exceptions to this file in the current folder
LAST_LINES = 8

# Waits for the end of its input, which comes however Python dies, and then kills its own process group.
GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"]


def find_program(path: str | os.PathLike[str]) -> Path:
    """The executable file that `path` names. On macOS that may be an application's folder."""
    name = os.fspath(path)
    program = Path(os.path.expanduser(name)).absolute()  # noqa: PTH111  (pathlib raises for an unknown user)
    if program.suffix == ".app":
        program = min((program / "Contents" / "MacOS").glob("[!.]*"), default=program)
    if program.is_dir():
        raise UsageError(f"{program} is a folder. Name the build's program, as in unity:DIR/Reacher.x86_64.")
    if not program.is_file():
        beside = [file.name for file in program.parent.glob("*") if file.is_file()]
        raise UsageError(f"There is no Unity build at {name!r}.{suggestion(program.name, beside)}")
    if not os.access(program, os.X_OK):
        raise UsageError(f"{name!r} is not executable. Unzipping can cause that, and chmod +x mends it.")
    return program


class Process(NamedTuple):
    """A running build, and the folder that it writes to."""

    child: subprocess.Popen[bytes]
    folder: Path

    def ending(self) -> str | None:
        """How it ended, or None while it runs."""
        status = self.child.poll()
        if status is None:
            return None
        if status < 0:
            return f"crashed ({signal.strsignal(-status)})"
        return f"crashed (exit status {status})" if status else "quit"

    def last_output(self) -> str:
        """The end of its output and its log, to follow a message."""
        lines: list[str] = []
        for name in (OUTPUT, ERROR_LOG):
            with contextlib.suppress(FileNotFoundError), (self.folder / name).open(errors="replace") as file:
                lines += collections.deque(filter(str.strip, file), LAST_LINES)
        return "".join(["\nIt last wrote:", *(f"\n  {line.rstrip()}" for line in lines)]) if lines else ""


@contextlib.contextmanager
def running(program: Path, arguments: list[str]) -> Iterator[Process]:
    """Run a build in a temporary folder, and afterwards kill it and all that it started."""
    # Unity's gRPC would send even a call to localhost through the user's proxy.
    environment = {**os.environ, "no_proxy": f"localhost,{os.environ.get('no_proxy', '')}".rstrip(",")}
    with (
        tempfile.TemporaryDirectory(prefix="matinee-unity-", ignore_cleanup_errors=True) as folder,
        Path(folder, OUTPUT).open("wb") as output,
        _own_process_group() as group,
    ):
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **group}
        try:
            child = subprocess.Popen([program, *arguments], cwd=folder, env=environment, **options)
        except OSError as error:
            raise UsageError(
                f"Could not start {program} ({error.strerror}). Is it a build for this system and processor?"
            ) from error
        with child:
            try:
                yield Process(child, Path(folder))
            finally:
                child.kill()


@contextlib.contextmanager
def _own_process_group() -> Iterator[dict[str, Any]]:
    """`Popen`'s arguments for a group that Ctrl-C does not reach, so that a run can finish its step."""
    if sys.platform == "win32":
        yield {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    else:
        with subprocess.Popen(GUARD, stdin=subprocess.PIPE, process_group=0) as guard:
            try:
                yield {"process_group": guard.pid}
            finally:
                os.killpg(guard.pid, signal.SIGKILL)  # a forked copy of Python could hold the pipe open
