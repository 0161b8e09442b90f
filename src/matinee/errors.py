"""The errors that Matinee raises."""

import difflib
from collections.abc import Callable, Iterable


class MatineeError(Exception):
    """The base of every error that Matinee raises on purpose."""


class UsageError(MatineeError, ValueError):
    """A mistake in what was asked for. The command line exits with status 2."""


class RunError(MatineeError, RuntimeError):
    """A run that started and failed. The command line exits with status 1."""


class EnvError(RunError):
    """An environment raised an exception or broke Gymnasium's contract."""


def suggestion(word: str, choices: Iterable[str], spell: Callable[[str], str] = repr) -> str:
    """The sentence " Did you mean ...?" for the closest choice, or "" when none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    closest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {spell(by_lower_case[closest[0]])}?" if closest else ""
