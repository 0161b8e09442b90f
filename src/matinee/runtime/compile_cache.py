"""The one cache of compiled programs: in memory for this process, and on disk for the next.

A program made of Matinee's own code is found on disk without tracing it, by that code, its static arguments
and the shapes of the others. One that holds the user's code is traced, and found by all that it traces to.
"""

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

import jax
from jax._src.interpreters.pxla import _dce_jaxpr
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Lowered, Wrapped
from jax.tree_util import PyTreeDef
from jaxtyping import PyTree

from matinee.runtime import cache_folder, devices, digest, garbage
from matinee.runtime.devices import Device

Forms = tuple[tuple[tuple[int, ...], jax.typing.DTypeLike], ...]  # the shape and dtype of each array

# A training program takes about a thousand of the 65,530 memory maps that Linux allows a process, and XLA
# crashes when they run out.
MOST_LOADED = 40


class Executable[Result]:
    """A function that is compiled, or soon will be. Any thread may call it."""

    def __init__(self, code: Future[Callable[..., PyTree]], structure: PyTreeDef, forms: Forms) -> None:
        self.compiling, self._structure = code, structure
        # Those of its result, for which the next program can be compiled meanwhile.
        self.shapes: Result = structure.unflatten([jax.ShapeDtypeStruct(*form) for form in forms])

    @functools.cached_property
    def code(self) -> Callable[..., PyTree]:
        """It takes the leaves of the arguments, and gives those of the result."""
        return self.compiling.result()

    def __call__(self, *arguments: PyTree) -> Result:
        result: Result = self._structure.unflatten(self.code(*jax.tree.leaves(arguments)))
        return result


_loaded: dict[tuple[_Call, Hashable], Executable[PyTree]] = {}  # the newest last
_finding = threading.RLock()  # so that the threads of a sweep trace and compile once
_compilers = ThreadPoolExecutor(4, "matinee-compiler")
_this_thread = threading.local()


def compiled[Result](
    function: Callable[..., Result],
    static: Sequence[Hashable],
    arguments: Sequence[PyTree],
    device: Device,
    donated: Sequence[int] = (),
    has_user_code: bool = False,
) -> Executable[Result]:
    """`function(*static, *arguments)` as a function of `arguments`, which may be only shapes.

    It returns once the function is traced, and compiles in the background. The `repr` of each static value
    must tell it from all others. A call uses up the arguments at the `donated` positions.
    """
    leaves, structure = jax.tree.flatten(tuple(arguments))
    call = _Call(function, tuple(static), structure, _forms(leaves), tuple(donated), device)
    key = call, digest.jax_settings()
    while True:
        with _finding:
            if key in _loaded or not (twin := _under_way(call)):
                _loaded[key] = _loaded.pop(key) if key in _loaded else _executable(call, has_user_code)
                if len(_loaded) > MOST_LOADED:
                    del _loaded[next(iter(_loaded))]
                    _dce_jaxpr.cache_clear()  # or this cache of JAX's keeps every program alive
                return _loaded[key]
        wait([twin])


def _under_way(call: _Call) -> Future[Callable[..., PyTree]] | None:
    """The same program, if a sweep is compiling it for another device. It will then be on disk."""
    for (other, _), executable in _loaded.items():
        if not executable.compiling.done() and other._replace(device=call.device) == call:
            return executable.compiling if cache_folder.folder() else None
    return None


class _Call(NamedTuple):
    """A function with the form of its arguments."""

    function: Callable[..., PyTree]
    static: tuple[Hashable, ...]
    structure: PyTreeDef
    forms: Forms
    donated: tuple[int, ...]
    device: Device

    def file_name(self, content: object) -> str:
        return digest.of_text((content, self.donated, digest.surroundings(self.device)))

    def on_leaves(self, *leaves: jax.Array) -> PyTree:
        return self.function(*self.static, *self.structure.unflatten(leaves))

    def lower(self) -> tuple[Wrapped, Lowered, PyTreeDef]:
        """It as a function of plain arrays, that function's trace, and the structure of its result."""
        structures = []

        def flat(*leaves: jax.Array) -> list[jax.Array]:
            results, structure = jax.tree.flatten(self.on_leaves(*leaves))
            structures.append(structure)
            return results

        flat.__name__ = self.function.__name__
        numbered = self.structure.unflatten(range(len(self.forms)))
        jitted = devices.jit(flat, self.device, jax.tree.leaves([numbered[at] for at in self.donated]))
        shapes = [jax.ShapeDtypeStruct(*form) for form in self.forms]
        with garbage.paused(), jax.disable_jit(False):
            return jitted, jitted.trace(*shapes).lower(), structures[0]


def _forms(leaves: Sequence[jax.Array]) -> Forms:
    return tuple((leaf.shape, leaf.dtype) for leaf in leaves)


def _executable(call: _Call, has_user_code: bool) -> Executable[PyTree]:
    is_debugged = jax.config.values["jax_disable_jit"]
    name = None
    if cache_folder.folder() and not has_user_code and not is_debugged:
        function = call.function.__module__, call.function.__qualname__
        name = call.file_name(
            (digest.own_code(function[0]), function, call.static, call.structure, call.forms)
        )
        if entry := cache_folder.read(name):
            return Executable(_compilers.submit(_load, entry.code, call.device), *entry.result)
    jitted, lowered, structure = call.lower()
    result = structure, _forms(lowered.out_info)
    if is_debugged:
        step_by_step = devices.usual_rules(lambda *leaves: jax.tree.leaves(call.on_leaves(*leaves)))
        return Executable(_compilers.submit(lambda: step_by_step), *result)
    # A program that calls back into Python cannot be stored, and only `jit` starts it quickly.
    if re.search(r"custom_call @\w*callback", text := lowered.as_text()):
        return Executable(_compilers.submit(lambda: (lowered.compile(), jitted)[1]), *result)
    if not cache_folder.folder():
        return Executable(_compilers.submit(lowered.compile), *result)
    if name:
        return Executable(_compilers.submit(_compile_and_store, lowered, name, result), *result)
    name = call.file_name(text)
    if entry := cache_folder.read(name):
        return Executable(_compilers.submit(_load, entry.code, call.device), *result)
    return Executable(_compilers.submit(_compile_and_store, lowered, name, ()), *result)


def _load(code: cache_folder.Code, device: Device) -> Compiled:
    loaded: Compiled = deserialize_and_load(*code, device.client, [device])
    return loaded


def _compile_and_store(lowered: Lowered, name: str, result: tuple[PyTree, ...]) -> Compiled:
    _this_thread.used_jaxs_cache = False
    code = lowered.compile()
    # XLA cannot serialize code that came from JAX's own cache, nor a sort once it has run.
    if not _this_thread.used_jaxs_cache:
        with contextlib.suppress(ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
            cache_folder.write(name, cache_folder.Entry(serialize(code), result))
    return code


def _note_event(event: str, **details: object) -> None:
    if event == "/jax/compilation_cache/cache_hits":
        _this_thread.used_jaxs_cache = True


jax.monitoring.register_event_listener(_note_event)
