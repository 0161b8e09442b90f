"""Knowing an environment by its content: its code, and the whole of the values that it is made from.

The hash is the same in the next process, and however the environment is named. It leaves out comments, the
code of installed packages, and whatever the code itself changes as it runs, which is state and not content.
"""

import contextlib
import dataclasses
import enum
import functools
import hashlib
import importlib.util
import inspect
import os
import sys
import sysconfig
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from matinee.envs import bytecode, naming, wrapping
from matinee.envs.adapters import suites
from matinee.envs.adapters.old_gym import OldGymEnv, is_old

MAX_DEPTH = 60  # objects within objects
LARGEST_FILE = 2**28  # bytes; a larger one is known by its size and time
IGNORED = {"render_mode", "np_random", "_np_random"}  # attributes and arguments that are not content
INPUT_CALLS = ("read", "load", "genfromtxt", "fromfile")
OUTPUT_CALLS = {
    "write", "write_text", "writer", "to_csv", "save", "savetxt", "savez", "dump", "exists", "touch",
}  # fmt: skip
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
PLAIN = (type(None), bool, int, float, complex, bytes)


def content_of(*things: object) -> str:
    """A hash of any Python values, such as an environment and its arguments."""
    first = _Reader(set())
    content = first.read(things)
    if first.state:  # what code changes is known only once all of it has been read
        content = _Reader(first.state).read(things)
    return content[:16]


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class _Reader:
    """Turns a value into nested lists of text, in which equal content is equal."""

    def __init__(self, state: set[tuple[int, object]]) -> None:
        # Each entry is something that code changes: the id of its owner (a module's globals, a cell, a class
        # or another object) and its name or key there. None in place of a name means the whole owner.
        self.state = set(state)
        self._read: dict[int, tuple[object, str]] = {}  # by id, with the value, to keep that id taken
        self._depth = 0

    def read(self, value: object) -> str:
        if isinstance(value, np.generic):
            value = value.item()
        if type(value) in PLAIN:
            return repr(value)
        if id(value) not in self._read and self._depth < MAX_DEPTH:
            self._read[id(value)] = value, "itself"
            self._depth += 1
            self._read[id(value)] = value, _hash(repr(self._whole(value)).encode())
            self._depth -= 1
        return self._read.get(id(value), (value, "too deep"))[1]

    def _whole(self, value: object) -> object:
        if isinstance(value, enum.Enum):
            return value.name, self.read(value.value)
        if isinstance(value, str | os.PathLike):
            return str(value) if (id(value), "file") in self.state else self._text(os.fspath(value))
        if isinstance(value, Mapping):
            items = ((key, item) for key, item in value.items() if (id(value), key) not in self.state)
            return sorted((self.read(key), self.read(item)) for key, item in items)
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

    def _text(self, text: str) -> object:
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

    def _object(self, value: Any) -> object:
        if isinstance(value, EnvSpec):
            creator: object = value.entry_point
            with contextlib.suppress(Exception):  # an id that is only mentioned may not load
                creator = load_env_creator(creator) if isinstance(creator, str) else creator
            parts = creator, value.kwargs, value.max_episode_steps, value.additional_wrappers
            return value.id, [*map(self.read, parts)]
        if isinstance(value, OldGymEnv):
            return self.read(value.old)
        if isinstance(value, gym.Space):
            return type(value).__name__, self.read({k: v for k, v in vars(value).items() if k not in IGNORED})
        if isinstance(value, gym.Env | gym.vector.VectorEnv) or is_old(value):
            return self._made(value, {"reset", "step", "render", "close", "seed"}, set())
        if hasattr(value, "to_numpy") and hasattr(value, "index"):  # a data frame or a series
            columns = value.items() if hasattr(value, "columns") else [(value.name, value)]
            index = self.read(np.asarray(value.index))
            return index, [(str(name), self.read(np.asarray(column))) for name, column in columns]
        if hasattr(value, "__array__") and hasattr(value, "shape"):
            return self._array(value)
        if callable(value) and hasattr(value, "__wrapped__"):  # as by jax.jit or functools.cache
            return self.read(value.__wrapped__)
        if isinstance(value, np.random.Generator):  # by its seed, if it was given one
            seed = getattr(value.bit_generator.seed_seq, "entropy", None)
            return seed if isinstance(seed, int) and seed < 2**64 else "generator"
        if type(value).__module__.startswith(("random", "numpy.random", "logging", "threading")):
            return type(value).__name__
        try:
            return self.read(type(value)), self._pickled(value)
        except Exception:  # such as a lock or a socket
            return self.read(type(value))

    def _pickled(self, value: object) -> object:
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return reduced
        arguments, state, items, pairs = (*reduced[1:], None, None, None)[:4]  # the last three are optional
        state = self._named(value, state) if isinstance(state, dict) else self.read(state)
        return self.read(arguments), state, self.read([*(items or ())]), self.read([*(pairs or ())])

    def _array(self, value: object) -> object:
        try:
            array = np.asarray(value)
        except Exception:  # such as a random key, or a tensor on a GPU
            return repr(value)
        if array.dtype.kind == "O":
            return array.shape, self.read(array.tolist())
        return array.shape, str(array.dtype), _hash(array.tobytes())

    def _named(self, owner: object, values: Mapping[str, object]) -> object:
        """An owner's globals or attributes, less those that are state."""
        return [
            (name, self.read(values[name]))
            for name in sorted(values)
            if name not in IGNORED and not {(id(owner), name), (id(values[name]), None)} & self.state
        ]

    def _made(self, thing: object, called: set[str], changed: set[str]) -> object:
        """A ready-made environment, or a part of one: its class, and the attributes that play leaves alone.

        `called` has the names of the methods that playing calls, and `changed` those of attributes it writes.
        """
        methods = bytecode.reachable(type(thing), called)
        called = called.union(*map(bytecode.names_in, methods))
        changed = changed | {each.names[-1] for code in methods for each in bytecode.changes_in(code)}
        parts: list[tuple[str, object]] = []
        for name, value in sorted(getattr(thing, "__dict__", {}).items()):
            if name in changed or name in IGNORED or name in ("metadata", "_cached_spec"):
                continue
            if _is_data(value) or callable(value) or name in ("env", "envs", "spec"):
                parts.append((name, self.read(value)))
            elif not _is_installed(type(value).__module__) and id(value) not in self._read:
                self._read[id(value)] = value, "a part"
                parts.append((name, self._made(value, called, changed)))
        return self.read(type(thing)), parts

    def _code(self, code: type | types.FunctionType | types.ModuleType) -> object:
        if isinstance(code, types.ModuleType):
            return code.__name__.rpartition(".")[2]
        if isinstance(code, type):
            return self._class(code)
        if _is_installed(code.__module__):
            closure = inspect.getclosurevars(code).nonlocals
            return code.__module__, code.__qualname__, self._named(code, closure)
        return self._function(code)

    def _class(self, kind: type) -> object:
        members = {name: item for name, item in vars(kind).items() if _is_written(name, item)}
        if _is_installed(kind.__module__):  # of its members, only those that a user may have patched
            patched = {name: item for name, item in members.items() if _may_be_patched(item)}
            changes = self._named(kind, patched) if issubclass(kind, gym.Env) else ()
            return kind.__module__, kind.__qualname__, changes
        for code in bytecode.reachable(kind, set(members)):
            for scope, names, change, _ in bytecode.changes_in(code):
                through_class = names[0] in ("cls", "type") or "__class__" in names
                if through_class or (scope == "local" and change == "changes in place" and len(names) == 2):
                    self.state |= {(id(base), names[-1]) for base in kind.__mro__}
        if dataclasses.is_dataclass(kind):  # whose generated methods mention addresses and modules
            special = {name for name in members if name.startswith("__")} - {"__post_init__"}
            members = {name: item for name, item in members.items() if name not in special}
            members |= {f"{field.name} factory": field.default_factory for field in dataclasses.fields(kind)}
        return kind.__name__, self.read(kind.__bases__), self._named(kind, members)

    def _function(self, function: types.FunctionType) -> object:
        code, mentioned = function.__code__, bytecode.names_in(function.__code__)
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closure = {name: cell for name, cell in cells if cell != types.CellType()}  # if it is filled
        self._note_state(function, closure)
        if mentioned & OUTPUT_CALLS and not any(name.startswith(INPUT_CALLS) for name in mentioned):
            # The files that it names are its own output, so only their names count.
            texts = [*bytecode.constants_in(code), *map(function.__globals__.get, mentioned)]
            self.state |= {(id(text), "file") for text in texts if isinstance(text, str | os.PathLike)}
        reached = [self._named(cell, {name: cell.cell_contents}) for name, cell in closure.items()]
        # The names that it mentions are looked up in its own module, and in each module of the user's that
        # this finds in turn.
        namespaces = [function.__globals__]
        modules = [cell.cell_contents for cell in closure.values()]
        for namespace in namespaces:
            members = {name: namespace[name] for name in sorted(mentioned & namespace.keys())}
            reached.append(self._named(namespace, members))
            for module in [*modules, *members.values()]:
                is_own = isinstance(module, types.ModuleType) and not _is_installed(module.__name__)
                if is_own and not any(vars(module) is known for known in namespaces):
                    namespaces.append(vars(module))
        imported = [_source_of(name) for name in bytecode.imports_in(code)]
        constants = [self.read(constant) for constant in bytecode.constants_in(code)]
        defaults = self.read((function.__defaults__, function.__kwdefaults__))
        return bytecode.steps_in(code), constants, defaults, imported, reached

    def _note_state(self, function: types.FunctionType, closure: Mapping[str, types.CellType]) -> None:
        """Note what a function changes, of the things that it reaches through its globals and closure."""
        owner: object
        for scope, names, change, key in bytecode.changes_in(function.__code__):
            if scope == "closure" and names[0] in closure:
                owner, value = closure[names[0]], closure[names[0]].cell_contents
            elif scope == "global":
                owner, value = function.__globals__, function.__globals__.get(names[0])
            else:
                continue
            for name in names[1:]:
                owner = vars(value) if isinstance(value, types.ModuleType) else value
                value = inspect.getattr_static(value, name, None)
            if change == "assigns":
                self.state.add((id(owner), names[-1]))
            elif value is not None and not isinstance(value, types.ModuleType):
                self.state.add((id(value), key if isinstance(value, dict) and isinstance(key, str) else None))


def _is_written(name: str, value: object) -> bool:
    """Whether a class has this member from its author, and not from Python or a library."""
    if name.startswith("__"):
        return inspect.isfunction(value)
    return name not in ("metadata", "_abc_impl", "_is_protocol")


def _may_be_patched(member: object) -> bool:
    is_users_function = inspect.isfunction(member) and not _is_installed(member.__module__)
    return is_users_function or isinstance(member, int | float)


def _is_data(value: object) -> bool:
    return isinstance(value, (*PLAIN, str, tuple, list, dict, os.PathLike)) or hasattr(value, "__array__")


def is_library(path: Path) -> bool:
    return bool(LIBRARY_FOLDERS & {*path.parts}) or path.is_relative_to(sysconfig.get_path("stdlib"))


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
    except ImportError, ValueError:
        return None


def _source_of(module: str) -> str:
    """For an import inside a function, which may not have happened yet."""
    file = None if _is_installed(module) else _file_of(module)
    return _hash(Path(file).read_bytes()) if file and Path(file).is_file() else module


def env_content(env: object, kwargs: Mapping[str, object]) -> str:
    """The identity of an environment, however it is given, once it has been opened."""
    env, wrappers = wrapping.unwrapped(env)
    if suites.is_id(env):
        env = str(env).replace(":", " ")  # or it would be read as Gymnasium's of the same id
    elif isinstance(env, str) and naming.names_a_file(env):
        env = naming.load_factory(env)
    elif isinstance(env, str) and not env.startswith(naming.UNITY):
        env = naming.registration_of(env) or env
    arguments = {name: value for name, value in kwargs.items() if name not in IGNORED}
    return content_of(env, arguments, *map(wrapping.loaded, wrappers))
