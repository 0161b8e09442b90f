"""The errors that Matinee raises."""

import difflib
import importlib
from collections.abc import Callable, Iterable
from typing import Any


class MatineeError(Exception):
    """The base of every error that Matinee raises on purpose."""

    run: Any = None  # the run so far, if this ended one


class UsageError(MatineeError, ValueError):
    """A mistake in what was asked for. The command line exits with status 2."""


class NotNamed(UsageError):
    """A saved run needs code of the user's, which Matinee runs only if the user names it."""

    def __init__(self, what: str, argument: str, name: str) -> None:
        self.reason = f"This run's {what} is {name}. For safety, Matinee runs no code that only a file names."
        super().__init__(f"{self.reason} Name it again with {argument}=.")
        # The words that name it on the command line.
        self.flags = [f"--{argument}", name if ":" in name else f"FILE.py:{name}"]


class RunError(MatineeError, RuntimeError):
    """A run that started and failed. The command line exits with status 1."""


class EnvError(RunError):
    """An environment raised an exception or broke Gymnasium's contract."""


class Diverged(RunError):
    """The learner's numbers stopped being finite."""


def suggestion(word: str, choices: Iterable[str], spell: Callable[[str], str] = repr) -> str:
    """The sentence " Did you mean ...?" for the closest choice, or "" when none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    closest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {spell(by_lower_case[closest[0]])}?" if closest else ""


def import_extra(module: str, extra: str) -> Any:
    """An optional dependency, or a message that names the extra which installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f'This needs Matinee\'s {extra} extra ({error}). Run: pip install "matinee[{extra}]"'
        ) from error
