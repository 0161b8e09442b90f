"""One compilation for all the threads of a sweep.

Each thread computes on a one-core device of its own, exactly as a single run does: on a shared pool,
XLA would split some sums differently, and the runs would drift apart. JAX compiles anew for each device,
so the machine code is copied across instead.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.serialize_executable import deserialize_and_load, serialize

_compiling = threading.Lock()


@functools.lru_cache(maxsize=128)
def _by_device(signature: object) -> dict[Any, Any]:
    return {}


def executable(
    function: Any, static: tuple[Any, ...], arguments: tuple[Any, ...], device: Any
) -> Callable[..., Any]:
    """A jitted function, compiled for `device` with its `static` first arguments, to call with the others."""
    leaves, tree = jax.tree.flatten(arguments)
    with _compiling:
        known = _by_device((function, static, tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves)))
        if device not in known:
            original = next(iter(known.values()), None)
            # Code that calls back into Python, as `jax.debug.print` does, cannot be copied.
            if original is None or "callback" in original.as_text():
                known[device] = function.lower(*static, *arguments).compile()
            else:
                code, inputs, outputs = serialize(original)
                known[device] = deserialize_and_load(code, inputs, outputs, device.client, [device])
        compiled: Callable[..., Any] = known[device]
        return compiled
