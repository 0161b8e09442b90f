"""Finding the code of the user's that something needs: its Python files, and its registered ids.

It follows what a pickle names, and what those files import, in their functions too. Installed packages
are left out, and so is every file that nothing imports.
"""

import ast
import contextlib
import dis
import importlib.util
import io
import types
from collections.abc import Sequence
from pathlib import Path

import cloudpickle
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from matinee.envs import naming
from matinee.envs.adapters import suites
from matinee.envs.identity import is_library
from matinee.envs.wrapping import Wrapped


class UserCode:
    def __init__(self, thing: object) -> None:
        self.files: dict[Path, bytes] = {}
        self.roots: list[Path] = []  # the folders that they are imported from
        self.named: dict[str, Path] = {}  # by the `file.py` of each `file.py:Name`
        self.specs: dict[str, EnvSpec] = {}
        self._ids = {spec.id.removesuffix(f"-v{spec.version}") for spec in gym.registry.values()}
        self._ids |= gym.registry.keys()
        self._walk(thing)

    def _walk(self, thing: object) -> None:
        pickler = cloudpickle.Pickler(io.BytesIO())
        pickler.persistent_id = self._notice  # called with every object on the way
        pickler.dump(thing)

    def _notice(self, thing: object) -> None:
        if isinstance(thing, str):
            self._add_name(thing)
        elif isinstance(thing, Wrapped):
            for name in thing.wrappers:
                if isinstance(name, str) and not naming.names_a_file(name):
                    self._add_module(name.partition(":")[0])
        elif isinstance(thing, types.ModuleType):
            self._add_module(thing.__name__)
        elif isinstance(thing, type | types.FunctionType):
            if "<" not in thing.__qualname__:  # lambdas and local classes are pickled whole
                self._add_module(thing.__module__ or "")
        elif isinstance(thing, types.CodeType):  # a function of the main script may import as it runs
            module = ""
            for step in dis.get_instructions(thing):
                if step.opname == "IMPORT_NAME":
                    module = step.argval
                    self._add_module(module)
                elif step.opname == "IMPORT_FROM":
                    self._add_module(f"{module}.{step.argval}")

    def _add_name(self, text: str) -> None:
        """A string may be `file.py:Name`, an id, or `module:id`."""
        place, _, name = text.rpartition(":")
        if place.endswith(".py") and name.isidentifier():
            with contextlib.suppress(OSError, ValueError, RuntimeError):  # it only looks like a path
                if (path := naming.locate(place)).is_file():
                    self.named[place] = path
                    self._add_file(path)
        elif suites.is_id(text):
            self._add_module(name)  # PettingZoo's names a module
        elif name in self._ids:
            self._add_module(place)
            self._add_spec(naming.portable(naming.find_spec(name)))

    def _add_spec(self, spec: EnvSpec) -> None:
        if spec.id in self.specs:
            return
        self.specs[spec.id] = spec
        for entry in (spec.entry_point, *(wrapper.entry_point for wrapper in spec.additional_wrappers)):
            if isinstance(entry, str):
                self._add_module(entry.partition(":")[0])
        self._walk(spec)

    def _add_module(self, name: str) -> None:
        parts = name.split(".")
        if parts[0] in ("__main__", "matinee") or not parts[0].isidentifier():
            return
        try:
            spec = importlib.util.find_spec(parts[0])  # which imports nothing
        except ValueError:  # it was made without a file
            return
        if spec is None:
            return
        own_file = [str(spec.origin)] if spec.has_location else []
        places = spec.submodule_search_locations or own_file
        for root in (Path(place).absolute().parent for place in places):
            if not is_library(root):
                if root not in self.roots:
                    self.roots.append(root)
                self._add_below(root, parts)

    def _add_below(self, folder: Path, parts: Sequence[str]) -> None:
        """A module, and the packages on the way to it."""
        for part in parts:
            for file in (folder / part / "__init__.py", folder / f"{part}.py"):
                if file.is_file():
                    self._add_file(file)
                    break
            folder /= part

    def _add_file(self, file: Path) -> None:
        if file in self.files:
            return
        self.files[file] = file.read_bytes()
        with contextlib.suppress(SyntaxError):  # whoever imports it will say so
            for node in ast.walk(ast.parse(self.files[file])):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    self._add_name(node.value)
                elif isinstance(node, ast.Import):
                    for alias in node.names:
                        self._add_module(alias.name)
                elif isinstance(node, ast.ImportFrom):
                    for alias in node.names:
                        parts = [*(node.module.split(".") if node.module else ()), alias.name]
                        if node.level:
                            self._add_below(file.parents[node.level - 1], parts)
                        else:
                            self._add_module(".".join(parts))
