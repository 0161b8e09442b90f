"""The `matinee` command."""

import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from matinee.cli import check, imitate, report, reproduce, saved, sweep, train, tune
from matinee.cli.flags import Parser
from matinee.cli.streams import command_line, safe_streams
from matinee.errors import MatineeError, NotNamed, UsageError, suggestion
from matinee.runtime.signals import ENDING_SIGNALS
from matinee.version import __version__


class Command(NamedTuple):
    declare: Callable[[Parser], None]
    run: Callable[[Namespace], None]  # its docstring is the command's help

    @property
    def about(self) -> str | None:
        return self.run.__doc__


class Group(NamedTuple):
    about: str
    commands: Mapping[str, Command | Group]


REPRODUCTIONS = {
    "lambda": Command(reproduce.declare_lambda, reproduce.lambda_),
    "reacher": Command(reproduce.declare_reacher, reproduce.reacher),
}
COMMANDS: dict[str, Command | Group] = {
    "train": Command(train.declare_train, train.train),
    "resume": Command(train.declare_resume, train.resume),
    "imitate": Command(imitate.declare, imitate.imitate),
    "eval": Command(saved.declare_evaluate, saved.evaluate),
    "watch": Command(saved.declare_watch, saved.watch),
    "export": Command(saved.declare_export, saved.export),
    "check": Command(check.declare, check.check),
    "sweep": Command(sweep.declare, sweep.sweep),
    "report": Command(report.declare, report.report),
    "tune": Command(tune.declare, tune.tune),
    "reproduce": Group("Run a known experiment, and plot it.", REPRODUCTIONS),
}
MATINEE = Group("Fast actor-critic reinforcement learning.", COMMANDS)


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
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a GPU
    if "" not in sys.path:
        sys.path.append("")  # so that `module:Id-v0` finds a module in the current folder
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _warn
            _dispatch("matinee", MATINEE, words)
    except KeyboardInterrupt as interrupt:
        _report("Interrupted.", interrupt)
        return 130
    except NotNamed as error:
        command = command_line(["matinee", *words, *error.flags])
        _report(f"matinee: {error.reason} Name it again: {command}", error)
        return 2
    except (MatineeError, OSError) as error:
        _report(f"matinee: {error}", error)
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _dispatch(prog: str, command: Command | Group, words: list[str]) -> None:
    if isinstance(command, Command):
        parser = Parser(prog, command.about, words)
        command.declare(parser)
        command.run(parser.read())
    elif words and words[0] in command.commands:
        _dispatch(f"{prog} {words[0]}", command.commands[words[0]], words[1:])
    elif words and words[0] in ("-h", "--help"):
        listed = "\n".join(f"  {name:<11}{each.about}" for name, each in command.commands.items())
        more = f"`{prog} COMMAND --help` says more."
        print(f"usage: {prog} COMMAND ...", command.about, listed, more, sep="\n\n")
    else:
        names = list(command.commands)
        unknown = f"{prog} has no command {words[0]!r}.{suggestion(words[0], names)} " if words else ""
        raise UsageError(f"{unknown}Choose one of {', '.join(names)}. See `{prog} --help`.")


def _warn(message: Warning | str, *details: object, **more: object) -> None:
    print(f"matinee: {message}", file=sys.stderr)


def _report(message: str, error: BaseException) -> None:
    print(message, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
