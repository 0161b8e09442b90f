"""Knowing an environment by its content: its code, and the whole of the values that it is made from.

The hash is the same in the next process, and however the environment is named. It leaves out comments, the
code of installed packages, and whatever the code itself changes as it runs, which is state and not content.
"""

import dataclasses
import enum
import functools
import hashlib
import importlib.util
import inspect
import os
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from matinee.envs import bytecode, naming
from matinee.envs.old_gym import OldGymEnv, is_old
from matinee.envs.user_code import is_library

DEEPEST = 60  # objects within objects
LARGEST_FILE = 2**28  # bytes; a larger one is known by its size and time
NO_PART = {"render_mode", "np_random", "_np_random"}  # of what an environment is
PLAIN = (type(None), bool, int, float, complex, bytes)


def content_of(*things: Any) -> str:
    """A hash of any Python values, such as an environment and its arguments."""
    first = _Reader(set())
    content = first.read(things)
    if first.state:  # what code changes is known only once all of it has been read
        content = _Reader(first.state).read(things)
    return str(content)[:16]


def _hash(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()


class _Reader:
    """Turns a value into nested lists of text, in which equal content is equal."""

    def __init__(self, state: set[str]) -> None:
        self.state = set(state)  # the names of globals and attributes that code changes
        self._read: dict[int, tuple[Any, str]] = {}  # by id, with the value, to keep that id taken
        self._depth = 0

    def read(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) in PLAIN:
            return repr(value)
        if id(value) not in self._read and self._depth < DEEPEST:
            self._read[id(value)] = value, "itself"
            self._depth += 1
            self._read[id(value)] = value, _hash(repr(self._whole(value)).encode())
            self._depth -= 1
        return self._read.get(id(value), (value, "too deep"))[1]

    def _whole(self, value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return value.name, self.read(value.value)
        if isinstance(value, str | os.PathLike):
            return self._text(os.fspath(value))
        if isinstance(value, Mapping):
            return sorted((self.read(key), self.read(item)) for key, item in value.items())
        if isinstance(value, set | frozenset):
            return sorted(map(self.read, value))
        if isinstance(value, list | tuple):
            return [*map(self.read, value)]
        if isinstance(value, type | types.FunctionType | types.ModuleType):
            return self._code(value)
        if isinstance(value, functools.partial):
            return self.read(value.func), self.read(value.args), self.read(value.keywords)
        if isinstance(value, types.MethodType):
            return self.read(value.__func__), self.read(value.__self__)
        if isinstance(value, property | functools.cached_property | staticmethod | classmethod):
            return [self.read(getattr(value, name, None)) for name in ("fget", "func", "__func__")]
        return self._object(value)

    def _text(self, text: Any) -> Any:
        """With what it names, if that is a registered environment or a file."""
        if len(text) < 1000 and "\0" not in text:
            if (spec := gym.registry.get(text.rpartition(":")[2])) is not None:
                return self.read(spec)
            if os.path.isfile(text):  # noqa: PTH113  (which raises for no name, however odd)
                file = Path(text)
                facts = file.stat()
                is_small = facts.st_size <= LARGEST_FILE and os.access(file, os.R_OK)
                return "file", _hash(file.read_bytes()) if is_small else (facts.st_size, facts.st_mtime)
        return str(text)

    def _object(self, value: Any) -> Any:
        if isinstance(value, EnvSpec):
            creator: Any = value.entry_point
            if isinstance(creator, str) and not _is_installed(creator.partition(":")[0]):
                creator = load_env_creator(creator)
            parts = creator, value.kwargs, value.max_episode_steps, value.additional_wrappers
            return value.id, [*map(self.read, parts)]
        if isinstance(value, OldGymEnv):
            return self.read(value.old)
        if isinstance(value, gym.Space):
            return type(value).__name__, self.read({k: v for k, v in vars(value).items() if k not in NO_PART})
        if isinstance(value, gym.Env | gym.vector.VectorEnv) or is_old(value):
            return self.read(type(value)), self._arguments(value)
        if hasattr(value, "to_numpy") and hasattr(value, "index"):  # a data frame or a series
            columns = value.items() if hasattr(value, "columns") else [(value.name, value)]
            return self.read(np.asarray(value.index)), [
                (str(name), self.read(np.asarray(x))) for name, x in columns
            ]
        if hasattr(value, "__array__") and hasattr(value, "shape"):
            return self._array(value)
        if callable(value) and hasattr(value, "__wrapped__"):  # as by jax.jit or functools.cache
            return self.read(value.__wrapped__)
        if type(value).__module__.startswith(("random", "numpy.random", "logging", "threading")):
            return type(value).__name__
        try:
            return self.read(type(value)), self._pickled(value)
        except Exception:  # such as a lock or a socket
            return self.read(type(value))

    def _pickled(self, value: Any) -> Any:
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return reduced
        arguments, state, items, pairs = (*reduced[1:], None, None, None)[:4]
        state = self._named(state) if isinstance(state, dict) else self.read(state)
        return self.read(arguments), state, self.read([*(items or ())]), self.read([*(pairs or ())])

    def _array(self, value: Any) -> Any:
        try:
            array = np.asarray(value)
        except Exception:  # such as a random key, or a tensor on a GPU
            return repr(value)
        if array.dtype.kind == "O":
            return array.shape, self.read(array.tolist())
        return array.shape, str(array.dtype), _hash(array.tobytes())

    def _named(self, values: Mapping[str, Any]) -> Any:
        """Globals or attributes, less those that are state. Code counts even if it shares such a name."""
        return [
            (name, self.read(values[name]))
            for name in sorted(values)
            if name not in NO_PART and (name.rpartition(".")[2] not in self.state or callable(values[name]))
        ]

    def _arguments(self, env: Any) -> Any:
        """What a ready-made environment was made from, as far as its attributes still tell."""
        held, names, is_complete = getattr(env, "__dict__", {}), set[str](), True
        for parameter in inspect.signature(type(env)).parameters.keys() - NO_PART:
            found = {parameter, f"_{parameter}"} & held.keys()
            names, is_complete = names | found, is_complete and bool(found)
        if not is_complete:  # so take all the data that its methods leave alone
            names |= {name for name, value in held.items() if _is_data(value)} - NO_PART
        names |= {"env", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs"} & held.keys()
        spec = held.get("spec")
        arguments = [
            (name, self.read(held[name])) for name in sorted(names - bytecode.names_changed(type(env)))
        ]
        return arguments, self.read((getattr(spec, "id", None), getattr(spec, "kwargs", None)))

    def _code(self, code: Any) -> Any:
        name = code.__name__ if isinstance(code, types.ModuleType) else code.__module__
        if isinstance(code, types.ModuleType):
            return name.rpartition(".")[2]
        if _is_installed(name):
            cells = inspect.getclosurevars(code).nonlocals if inspect.isfunction(code) else {}
            return name, code.__qualname__, self._named(cells)
        if isinstance(code, type):
            own = {key: item for key, item in vars(code).items() if _is_written(key, item)}
            if dataclasses.is_dataclass(code):  # whose generated methods mention addresses and modules
                own = {
                    key: item
                    for key, item in own.items()
                    if not key.startswith("__") or key == "__post_init__"
                }
            return code.__name__, self.read(code.__bases__), self._named(own)
        return self._function(code)

    def _function(self, function: Any) -> Any:
        code = function.__code__
        self.state |= bytecode.names_changed_by(code)
        mentioned, reached = bytecode.names_in(code), {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if cell != types.CellType():  # an empty one has no contents yet
                reached[name] = cell.cell_contents
        reached |= {name: function.__globals__[name] for name in mentioned & function.__globals__.keys()}
        # Of a module of the user's, it takes whatever it may be asked for.
        modules = [each for each in reached.values() if isinstance(each, types.ModuleType)]
        for module in modules:
            if not _is_installed(module.__name__):
                members = {name: vars(module)[name] for name in mentioned & vars(module).keys()}
                modules += [
                    x for x in members.values() if isinstance(x, types.ModuleType) and x not in modules
                ]
                reached |= {f"{module.__name__.rpartition('.')[2]}.{name}": x for name, x in members.items()}
        imported = [_source_of(name) for name in bytecode.imports_in(code)]
        constants = [self.read(constant) for constant in bytecode.constants_in(code)]
        defaults = self.read((function.__defaults__, function.__kwdefaults__))
        return bytecode.steps_in(code), constants, defaults, imported, self._named(reached)


def _is_written(name: str, value: Any) -> bool:
    """Whether a class has this member from its author, and not from Python or a library."""
    if name.startswith("__"):
        return inspect.isfunction(value)
    return name not in ("metadata", "_abc_impl", "_is_protocol")


def _is_data(value: Any) -> bool:
    return isinstance(value, (*PLAIN, str, tuple, list, dict, os.PathLike)) or hasattr(value, "__array__")


def _is_installed(module: str | None) -> bool:
    top = (module or "builtins").partition(".")[0]
    if top == "matinee" or top in sys.stdlib_module_names:
        return True
    file = _file_of(top)
    return file is not None and is_library(Path(file))


def _file_of(module: str) -> str | None:
    if module in sys.modules:
        return getattr(sys.modules[module], "__file__", None)
    try:
        return getattr(importlib.util.find_spec(module), "origin", None)
    except (ImportError, ValueError):
        return None


def _source_of(module: str) -> str:
    """For an import inside a function, which may not have happened yet."""
    file = None if _is_installed(module) else _file_of(module)
    return _hash(Path(file).read_bytes()) if file and Path(file).is_file() else module


def env_content(env: Any, kwargs: Mapping[str, Any]) -> str:
    """The identity of an environment, however it is given, once it has been opened."""
    if isinstance(env, str) and naming.names_a_file(env):
        env = naming.load_factory(env)
    elif isinstance(env, str) and not env.startswith(naming.UNITY):
        env = naming.registration_of(env) or env
    return content_of(env, {name: value for name, value in kwargs.items() if name not in NO_PART})
