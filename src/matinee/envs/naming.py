"""What a string means as an environment: a registered id, something in a Python file, or a Unity build.

The factories made here can be sent to another process, which may know nothing of this one's registry.
"""

import dataclasses
import functools
import hashlib
import importlib
import inspect
import pkgutil
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import (
    EnvSpec,
    find_highest_version,
    get_env_id,
    load_env_creator,
    parse_env_id,
)

from matinee.aliases import GymEnv
from matinee.envs.adapters.old_gym import up_to_date
from matinee.envs.packages import register_family
from matinee.envs.vector import with_traceback
from matinee.errors import UsageError, suggestion

UNITY = "unity:"
COPIES: dict[str, Path] = {}  # on a cluster's node, where each file that the user named has been put
_FOLDERS: set[Path] = set()  # of the files run so far


def locate(file: str) -> Path:
    return (COPIES.get(file) or Path(file).expanduser()).resolve()


def names_a_file(name: str) -> bool:
    return name.endswith(".py") or name.rpartition(":")[0].endswith(".py")


def find_spec(name: str) -> EnvSpec:
    """The registration of an id such as `CartPole-v1` or `module:Id-v0`. No version means the newest."""
    module, _, env_id = name.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise UsageError(f"Could not import {module!r}. {type(error).__name__}: {error}") from error
    if spec := registration_of(env_id):
        return spec
    register_family(env_id)
    if spec := _registered(env_id):
        return spec
    raise UsageError(
        f"There is no environment {env_id!r}.{suggestion(env_id, gym.registry)} "
        f"If a package registers it, name that too, as in package:{env_id}."
    )


def registration_of(name: str) -> EnvSpec | None:
    """Like `find_spec`, for an environment that is open already, which may be EnvPool's and so have none."""
    env_id = name.rpartition(":")[2]
    return _registered(env_id) or _registered_with_old_gym(env_id)


def _registered(env_id: str) -> EnvSpec | None:
    try:
        namespace, base, version = parse_env_id(env_id)
    except gym.error.Error:
        return None
    version = find_highest_version(namespace, base) if version is None else version
    return gym.registry.get(get_env_id(namespace, base, version))


def _registered_with_old_gym(env_id: str) -> EnvSpec | None:
    """A registration that an imported package made with Gym, as one of Gymnasium's."""
    if "gym" not in sys.modules:
        return None
    try:
        old = sys.modules["gym"].spec(env_id)
    except Exception:  # its errors differ from version to version
        return None
    kwargs = getattr(old, "kwargs", None) or getattr(old, "_kwargs", {})
    return EnvSpec(
        env_id, old.entry_point, old.reward_threshold, max_episode_steps=old.max_episode_steps, kwargs=kwargs
    )


def spec_factory(spec: EnvSpec, /, **kwargs: Any) -> GymEnv:
    creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    is_current = inspect.isclass(creator) and issubclass(creator, gym.Env)
    if creator is not None and not is_current and not str(spec.entry_point).startswith("gymnasium."):
        # Gymnasium's wrappers go outside, and need its interface.
        spec = dataclasses.replace(spec, entry_point=lambda **given: up_to_date(creator(**given)))
    return gym.make(spec, disable_env_checker=True, **kwargs)


def portable(spec: EnvSpec) -> EnvSpec:
    """A registration that does not lean on the main script, which other processes never import."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        creator: Any = load_env_creator(spec.entry_point)
        return dataclasses.replace(spec, entry_point=creator)
    return spec


class Pinned(str):
    """A `file.py:Name` with the file as it was, so that editing it changes no run that was asked for."""

    source: bytes

    def absolute(self) -> Pinned:
        """The same from any folder."""
        file, _, attribute = self.rpartition(":")
        name = Pinned(f"{locate(file)}:{attribute}")
        name.source = self.source
        return name


def pinned(env: object) -> Any:
    """Anything but a file's name stays as it is."""
    return _pin(env) if isinstance(env, str) and names_a_file(env) else env


def _pin(env: str) -> Pinned:
    if isinstance(env, Pinned):
        return env
    if env.endswith(".py"):
        raise UsageError(f"Say which class or function in the file you mean, as in {env}:MyEnv.")
    name, file = Pinned(env), env.rpartition(":")[0]
    try:
        name.source = locate(file).read_bytes()
    except OSError as error:
        raise UsageError(f"There is no file {file!r}.") from error
    return name


def file_factory(name: str, /, **kwargs: object) -> Any:
    return load_factory(name)(**kwargs)


@dataclasses.dataclass(frozen=True)
class FileTorso:
    """The torso that `file.py:Name` makes, as a `network` that other processes can find too."""

    name: str

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, *arguments: object) -> object:
        return load_factory(self.name)(*arguments)


def load_factory(name: str) -> Callable[..., Any]:
    """The class or function that `path/to/file.py:Name` names."""
    file, _, attribute = name.rpartition(":")
    if not names_a_file(name):
        raise UsageError(f"{name!r} must have the form file.py:Name.")
    source = _pin(name).source
    module = _run_file(locate(file), source)
    factory: Callable[..., Any] | None = getattr(module, attribute, None)
    if not callable(factory):
        hint = suggestion(attribute, dir(module))
        raise UsageError(f"{file} has no class or function {attribute!r}.{hint}")
    return factory


@functools.cache
def _run_file(path: Path, source: bytes) -> types.ModuleType:
    """Import each version of a file once, under a name that shadows no other module."""
    package = f"_matinee_{hashlib.sha256(bytes(path.parent)).hexdigest()[:8]}"
    sys.modules.setdefault(package, types.ModuleType(package)).__path__ = [str(path.parent)]
    module = types.ModuleType(f"{package}.{path.stem.replace('.', '_')}")
    module.__file__, module.__package__ = str(path), package  # for `from . import`
    sys.modules[module.__name__] = module
    _prefer_siblings(path.parent)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        failure = UsageError(f"Could not import {path}. {type(error).__name__}: {error}")
        raise with_traceback(failure, error) from error
    return module


def _prefer_siblings(folder: Path) -> None:
    """Imports look in a file's folder first, as when Python runs it, and not at another file's siblings."""
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    siblings, others = {module.name for module in pkgutil.iter_modules([str(folder)])}, _FOLDERS - {folder}
    for name in [name for name in sys.modules if name.partition(".")[0] in siblings]:
        origin = Path(getattr(sys.modules[name], "__file__", None) or "")
        if others & {*origin.parents} and folder not in origin.parents:
            del sys.modules[name]
    _FOLDERS.add(folder)
