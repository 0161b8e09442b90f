"""An environment together with the user's wrappers, which go around each copy of it."""

import dataclasses
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

from matinee.config.env_record import callable_name
from matinee.envs import naming
from matinee.envs.vector import with_traceback
from matinee.errors import UsageError

# A function from an environment to an environment, or its name as `module:Name` or `file.py:Name`.
Wrapper = Callable[[Any], Any] | str


@dataclasses.dataclass(frozen=True, eq=False)
class Wrapped:
    env: Any
    wrappers: tuple[Wrapper, ...]


def wrapped(env: object, wrappers: Sequence[Wrapper] | None) -> Any:
    """An environment as the user gave it, with any file that it or a wrapper names as that is now."""
    if not isinstance(wrappers, list | tuple | None):
        raise UsageError(
            f"wrappers must be a list of functions from an environment to another, not {wrappers!r}."
        )
    if not wrappers or env is None:
        return naming.pinned(env)
    for wrapper in wrappers:
        loaded(wrapper)
    return Wrapped(naming.pinned(env), tuple(map(naming.pinned, wrappers)))


def unwrapped(env: object) -> tuple[Any, tuple[Wrapper, ...]]:
    return (env.env, env.wrappers) if isinstance(env, Wrapped) else (env, ())


def loaded(wrapper: object) -> Callable[[Any], Any]:
    if isinstance(wrapper, str) and naming.names_a_file(wrapper):
        return naming.load_factory(wrapper)
    if isinstance(wrapper, str):
        try:
            wrapper = pkgutil.resolve_name(wrapper)
        except Exception as error:
            raise UsageError(
                f"Could not find the wrapper {wrapper!r}, as module:Name or file.py:Name. "
                f"{type(error).__name__}: {error}"
            ) from error
    if not callable(wrapper):
        raise UsageError(
            f"A wrapper must be a function from an environment to another, not {wrapper!r:.200}."
        )
    return wrapper


def name_of(wrapper: Wrapper) -> str:
    """As the command line would take it, if it can be imported."""
    if isinstance(wrapper, str):
        return str(wrapper)
    name, module = callable_name(wrapper) or type(wrapper).__name__, getattr(wrapper, "__module__", "")
    is_importable = name.isidentifier() and module and not module.startswith("_")
    return f"{module}:{name}" if is_importable else name


def from_any_folder(wrapper: Wrapper) -> Wrapper:
    return wrapper.absolute() if isinstance(wrapper, naming.Pinned) else wrapper


def around(env: object, wrappers: Sequence[Wrapper]) -> Any:
    for wrapper in wrappers:
        function = loaded(wrapper)
        try:
            env = function(env)
        except Exception as error:
            failure = UsageError(f"The wrapper {name_of(wrapper)} failed. {type(error).__name__}: {error}")
            raise with_traceback(failure, error) from error
        if env is None:
            raise UsageError(f"The wrapper {name_of(wrapper)} must return an environment, and gave None.")
    return env
