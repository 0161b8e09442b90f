"""One compilation for all the threads of a sweep.

Each thread computes on a one-core device of its own, exactly as a single run does: on a shared pool,
XLA would split some sums differently, and the runs would drift apart. JAX compiles anew for each device,
so the machine code is copied across instead.
"""

import collections
import dataclasses
import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from matinee.runtime import devices, garbage


@dataclasses.dataclass
class _Compiled:
    jitted: Any  # its own, so that JAX forgets the code when this is dropped
    by_device: dict[Any, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    serialized: tuple[bytes, Any, Any] | None = None  # for other devices, where it can be copied
    compiling: threading.Lock = dataclasses.field(default_factory=threading.Lock)


_known: collections.OrderedDict[object, _Compiled] = collections.OrderedDict()  # the last used is last
_finding = threading.Lock()


def executable(
    function: Any, static: tuple[Any, ...], arguments: tuple[Any, ...], donated: tuple[int, ...], device: Any
) -> Callable[..., Any]:
    """`function` with its `static` first arguments, compiled for `device`, to call with the others."""
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]  # to debug a compiled environment
        return devices.usual_rules(functools.partial(function, *static))
    leaves, tree = jax.tree.flatten(arguments)
    settings = tuple(getattr(jax.config, name) for name in devices.TRACING_SETTINGS)
    signature = function, static, settings, tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    with _finding:
        if signature not in _known:
            _known[signature] = _Compiled(
                devices.jit(functools.partial(function, *static), donate_argnums=donated)
            )
        _known.move_to_end(signature)
        known = _known[signature]
        while (
            sum(len(each.by_device) for each in _known.values()) > 2 * devices.MOST_LOADED and len(_known) > 1
        ):
            _known.popitem(last=False)
    with known.compiling:
        if device in known.by_device:
            return known.by_device[device]
        ours = devices.is_ours(device)
        if ours and known.serialized:
            known.by_device[device] = deserialize_and_load(*known.serialized, device.client, [device])
            return known.by_device[device]
        with garbage.paused():
            compiled = known.by_device[device] = known.jitted.lower(*arguments).compile()
        # Code that calls back into Python, as `jax.debug.print` does, cannot be copied. Nor can code from
        # JAX's cache on disk, which then serves the other devices.
        on_disk = jax.config.values["jax_compilation_cache_dir"]
        if ours and not on_disk and "callback" not in compiled.as_text():
            known.serialized = serialize(compiled)  # now, as XLA cannot do it once a sort has run
        return known.by_device[device]
