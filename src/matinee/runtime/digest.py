"""Hashes of all that decides what a program compiles to, so that compiled code is never stale."""

import functools
import hashlib
import os
import re
import sys
import types
import zlib
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr
from jaxlib.xla_client import get_topology_for_devices
from jaxtyping import PyTree

from matinee.runtime import devices
from matinee.runtime.devices import Device

LIBRARIES = ("jax", "jaxlib", "equinox", "optax", "numpy", "gymnasium")
UNRELATED_SETTINGS = re.compile(
    r"compilation_cache|persistent_cache|^jax_platform|^jax_log|^jax_pallas|^jax_mosaic"
)


def of_text(thing: object) -> str:
    return hashlib.sha256(repr(thing).encode()).hexdigest()


def jax_settings() -> tuple[tuple[str, str], ...]:
    """As they stand in this thread."""
    return tuple((name, str(value)) for name, value in jax.config.values.items())


def surroundings(device: Device) -> object:
    """The libraries, the processor and the settings."""
    versions = [sys.version, *(getattr(sys.modules.get(name), "__version__", None) for name in LIBRARIES)]
    settings = sorted(pair for pair in jax_settings() if not UNRELATED_SETTINGS.search(pair[0]))
    processor = device.client.platform_version, get_topology_for_devices([device]).fingerprint()
    return versions, settings, os.environ.get("XLA_FLAGS"), processor, devices.threads_of(device)


def own_code(module_name: str) -> str:
    """A hash of one of Matinee's modules, and of all the others that it reaches.

    Besides their files it reads their functions and constants as they are in memory, since a file may
    have been edited after it was imported, or a module patched.
    """
    reached, contents = [module_name], list[object]()
    for name in reached:
        module = sys.modules[name]
        contents.append(_file_content(module))
        for member, value in list(vars(module).items()):
            home = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", "")
            if str(home).startswith("matinee.") and home not in reached:
                reached.append(home)
            is_state = isinstance(value, dict | list | set) and not member.isupper()
            if member.startswith("__") or is_state:
                continue
            is_own_class = isinstance(value, type) and home == name
            contents.append(_members(value) if is_own_class else _content(value))
    return of_text(contents)


@functools.cache
def _file_content(module: types.ModuleType) -> str:
    return hashlib.sha256(Path(str(module.__file__)).read_bytes()).hexdigest()


def _members(kind: type) -> object:
    # Python and libraries write members of their own, with addresses in them.
    written = {name: value for name, value in vars(kind).items() if name[:2] != "__" or name == "__call__"}
    return [(name, _content(value)) for name, value in written.items() if not isinstance(value, dict)]


def _content(value: object) -> object:
    match value:
        case bool() | int() | float() | str() | slice() | np.generic():
            return value
        case np.ndarray():
            return value.tobytes()
        case tuple() | list():
            return [_content(item) for item in value]
        case frozenset():
            return sorted(map(repr, value))
        case types.CodeType():
            return _code(value)
        case dict():
            return [(_content(key), _content(item)) for key, item in list(value.items())]
        case property():
            return _content(value.fget)
        case classmethod() | staticmethod():
            return _content(value.__func__)
        case types.FunctionType():
            numbers = [cell.cell_contents for cell in value.__closure__ or ()]
            return _code(value.__code__), [x for x in numbers if isinstance(x, int | float)]
    return value.__name__ if isinstance(value, type) else type(value).__name__


@functools.cache
def _code(code: types.CodeType) -> int:
    return zlib.crc32(code.co_code + repr((code.co_names, _content(code.co_consts))).encode())


def traced_digest(function: Callable[..., PyTree], *arguments: PyTree) -> str:
    """A hash of the steps that a function takes, with every global and attribute that it reads."""
    # This is a new function each time. JAX would remember the trace of one that it has seen.
    traced = jax.make_jaxpr(devices.usual_rules(function))(*arguments)
    digest = hashlib.sha256(re.sub(r"0x[0-9a-f]+", "", str(traced)).encode())
    for constant in _constants(traced):
        is_key = jnp.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return digest.hexdigest()


def _constants(jaxpr: Jaxpr) -> list[jax.Array]:
    """The arrays that a jaxpr holds, those of its inner functions too. Its text leaves them out."""
    found = [
        *jaxpr.consts,
        *(result.val for result in jaxpr.outvars if hasattr(result, "val")),
    ]
    for equation in jaxpr.eqns:
        found += [operand.val for operand in equation.invars if hasattr(operand, "val")]
        for inner in jax.tree.leaves([*equation.params.values()]):
            if hasattr(inner, "eqns"):
                found += _constants(inner)
    return found
