"""Where compiled code runs.

JAX's own CPU device hands every call to another thread, and spreads small kernels over a pool. For
networks of the usual size, waking those threads takes longer than the work: 50 µs for a 7 µs action.
So Matinee opens CPU devices of its own, which leaves the program's JAX settings as they are.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from jax.stages import Wrapped
from jaxlib.xla_client import make_cpu_client

from matinee.errors import UsageError

POOL_SIZE = "PJRT_NPROC"  # XLA reads this when it opens a device, and offers no argument for it
WORTH_SHARING = 10**7  # multiplications in a pass over a batch, from which a second core pays
WORTH_A_GPU = 10**7  # and from which a GPU does, though each of its kernels takes microseconds to start
# Training programs to keep loaded. Each takes about a thousand of the 65,530 memory maps that Linux
# allows a process, and XLA crashes when they run out.
MOST_LOADED = 16
OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
TRACING_SETTINGS = (  # of JAX's, those that change what a function computes
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
)
SHARED_SETTINGS = (  # of JAX's, those that other processes take over
    "jax_compilation_cache_dir",
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_min_compile_time_secs",
    *TRACING_SETTINGS,
)

CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # XLA stops at 256 bits unless told. Older processors ignore this.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # fewer live arrays stay in the cache
}

_opening = threading.Lock()
_ours: list[Any] = []


def usual_rules(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is traced with NumPy's broadcasting and JAX's usual types, whatever the program set."""

    def traced(*arguments: Any, **keywords: Any) -> Any:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*arguments, **keywords)

    traced.__name__ = getattr(function, "func", function).__name__
    return traced


def jit(function: Callable[..., Any], **options: Any) -> Wrapped:
    return jax.jit(usual_rules(function), compiler_options=CPU_OPTIONS, **options)


@functools.cache
def _open(all_cores: bool, background: bool, lane: int) -> Any:
    pin = not all_cores and POOL_SIZE not in os.environ
    if pin:
        os.environ[POOL_SIZE] = "1"
    try:
        client: Any = make_cpu_client(asynchronous=background)
        _ours.append(client.devices()[0])
        return _ours[-1]
    finally:
        if pin:
            del os.environ[POOL_SIZE]


def cpu(all_cores: bool = False, background: bool = False, lane: int = 0) -> Any:
    """A CPU device that keeps to one core and returns when the work is done, unless told otherwise.

    Threads that compute at the same time each need their own `lane`.
    """
    with _opening:
        return _open(all_cores, background, 0 if all_cores else lane)


def is_ours(device: Any) -> bool:
    return any(device is each for each in _ours)


def gpus(asked: str) -> list[Any]:
    """The accelerators that `device=asked` allows."""
    found = [] if asked == "cpu" or jax.default_backend() == "cpu" else jax.local_devices()
    if asked == "gpu" and not found:
        raise UsageError(
            "device is 'gpu', but JAX finds none. With an NVIDIA GPU, install Matinee's cuda extra."
        )
    return list(found)


def describe(device: Any) -> str:
    return "cpu" if device.platform == "cpu" else f"gpu ({device.device_kind})"


def memory(device: Any) -> int:
    """The bytes that a device has in all. A container may have fewer than its machine."""
    reported = (device.memory_stats() or {}) if device.platform != "cpu" else {}
    return int(reported.get("bytes_limit") or min([psutil.virtual_memory().total, *_cgroup_limits()]))


def _cgroup_limits() -> Iterator[int]:
    """The limits on this process's control group and those above it, in either version of cgroups."""
    with contextlib.suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            root, name = (
                (CGROUPS / "memory", "memory.limit_in_bytes") if controllers else (CGROUPS, "memory.max")
            )
            for folder in (own := Path(group.lstrip("/")), *own.parents):
                if (file := root / folder / name).is_file() and (limit := file.read_text().strip()).isdigit():
                    yield int(limit)


def put(tree: Any, device: Any) -> Any:
    """Copy arrays to a device, by way of NumPy, as they cannot go straight from JAX's CPU to ours."""
    return jax.device_put(jax.tree.map(np.array, tree), device)
