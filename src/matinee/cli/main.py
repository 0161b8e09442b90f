"""The `matinee` command."""

import signal
import sys
import traceback
from collections.abc import Sequence

from matinee.cli.flags import dispatch
from matinee.cli.reproduce import reproduce
from matinee.cli.train import evaluate, train
from matinee.errors import EnvError, MatineeError, UsageError
from matinee.version import __version__

COMMANDS = {"train": train, "eval": evaluate, "reproduce": reproduce}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 2 for a user's mistake, 1 for a failed run and 130 after Ctrl-C."""
    words = list(sys.argv[1:] if argv is None else argv)
    if words == ["--version"]:
        print(f"matinee {__version__}")
        return 0
    if "" not in sys.path:
        sys.path.append("")  # so that `module:Id-v0` finds a module in the current folder
    terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C, which keeps the run
    try:
        dispatch("matinee", "Fast actor-critic reinforcement learning.", COMMANDS, words)
    except KeyboardInterrupt as interrupt:
        _report("Interrupted.", interrupt)
        return 130
    except (MatineeError, OSError) as error:
        cause = error.__cause__
        if isinstance(error, EnvError) and cause and not isinstance(cause, MatineeError):
            # The line that failed is in the user's own code, so they need to see it.
            frames = traceback.extract_tb(cause.__traceback__)
            frame = ([each for each in frames if "site-packages" not in each.filename] or frames)[-1]
            error.add_note(f"It was raised at {frame.filename}:{frame.lineno}, in {frame.name}.")
        _report(f"matinee: {error}", error)
        return 2 if isinstance(error, UsageError) else 1
    finally:
        signal.signal(signal.SIGTERM, terminate)
    return 0


def _report(message: str, error: BaseException) -> None:
    print(message, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
