"""The `matinee` command."""

import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from matinee.cli.cache import heals
from matinee.cli.check import check
from matinee.cli.export import export
from matinee.cli.flags import dispatch
from matinee.cli.report import report
from matinee.cli.reproduce import reproduce
from matinee.cli.saved import evaluate
from matinee.cli.streams import command_line, safe_streams
from matinee.cli.sweep import sweep
from matinee.cli.train import resume, train
from matinee.cli.tune import tune
from matinee.cli.watch import watch
from matinee.errors import MatineeError, NotNamed, UsageError
from matinee.runtime.signals import ENDING_SIGNALS
from matinee.version import __version__

COMMANDS = {
    "train": train,
    "resume": resume,
    "eval": evaluate,
    "watch": watch,
    "export": export,
    "check": check,
    "sweep": sweep,
    "report": report,
    "tune": tune,
    "reproduce": reproduce,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 2 for a user's mistake, 1 for a failed run and 130 after Ctrl-C."""
    # These act as Ctrl-C does, which keeps the run. One that is ignored, as under nohup, stays so.
    ending = [number for number in ENDING_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, signal.default_int_handler) for number in ending}
    try:
        with safe_streams():
            return _run(list(sys.argv[1:] if argv is None else argv))
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _run(words: list[str]) -> int:
    if words == ["--version"]:
        print(f"matinee {__version__}")
        return 0
    if "" not in sys.path:
        sys.path.append("")  # so that `module:Id-v0` finds a module in the current folder
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _warn
            dispatch("matinee", "Fast actor-critic reinforcement learning.", COMMANDS, words)
    except KeyboardInterrupt as interrupt:
        _report("Interrupted.", interrupt)
        return 130
    except NotNamed as error:
        command = command_line(["matinee", *words, *error.flags])
        _report(f"matinee: {str(error).rpartition(' with ')[0]}: {command}", error)
        return 2
    except (MatineeError, OSError) as error:
        _report(f"matinee: {error}", error)
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _warn(message: Warning | str, *details: Any, **more: Any) -> None:
    if not heals(str(message)):
        print(f"matinee: {message}", file=sys.stderr)


def _report(message: str, error: BaseException) -> None:
    print(message, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
