"""Where compiled code runs.

JAX's own CPU device hands every call to another thread, and spreads small kernels over a pool. For
networks of the usual size, waking those threads takes longer than the work: 50 µs for a 7 µs action.
So Matinee opens CPU devices of its own, which leaves the program's JAX settings as they are.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
import psutil
from jax.sharding import make_single_device_sharding
from jax.stages import Wrapped
from jaxlib.xla_client import Device as Device
from jaxlib.xla_client import make_cpu_client
from jaxtyping import PyTree

from matinee.errors import UsageError
from matinee.runtime.processes import cores

POOL_SIZE = "PJRT_NPROC"  # XLA reads this when it opens a device, and offers no argument for it
OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
SHARED_SETTINGS = (  # of JAX's, those that other processes take over
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
)

CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # XLA stops at 256 bits unless told. Older processors ignore this.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # fewer live arrays stay in the cache
}

_opening = threading.Lock()
_threads: dict[Device, int] = {}  # in the pool of each device that was opened here


def usual_rules[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A function that is traced with NumPy's broadcasting and JAX's usual types, whatever the program set."""

    def traced(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*arguments, **keywords)

    traced.__name__ = getattr(function, "func", function).__name__
    return traced


def jit(function: Callable[..., PyTree], device: Device, donated: Sequence[int] = ()) -> Wrapped:
    # With its unused arguments kept, a program's text tells it from any other.
    return jax.jit(
        usual_rules(function),
        in_shardings=make_single_device_sharding(device),
        donate_argnums=donated,
        keep_unused=True,
        compiler_options=CPU_OPTIONS,
    )


@functools.cache
def _open(threads: int, user: Hashable, asynchronous: bool) -> Device:
    before = os.environ.get(POOL_SIZE)
    os.environ[POOL_SIZE] = str(threads)
    try:
        device: Device = make_cpu_client(asynchronous).devices()[0]  # type: ignore[attr-defined]
    finally:
        del os.environ[POOL_SIZE]
        if before is not None:
            os.environ[POOL_SIZE] = before
    _threads[device] = threads
    return device


def cpu(all_cores: bool = False, user: Hashable = 0, asynchronous: bool = False) -> Device:
    """A CPU device that uses one core, or with `all_cores` spreads large kernels over a pool.

    XLA moves part of a call to the device's own thread, where other threads' calls would queue behind it.
    So each `user` gets a device to itself. Arrays pass between them as NumPy's views, without a copy.
    Calls on an `asynchronous` one return at once, so that Python can go on meanwhile.
    """
    with _opening:
        return _open(cores() if all_cores else 1, user, asynchronous)


def threads_of(device: Device) -> int | None:
    return _threads.get(device)


def gpus(asked: str) -> list[Device]:
    """The accelerators that `device=asked` allows."""
    found = [] if asked == "cpu" or jax.default_backend() == "cpu" else jax.local_devices()
    if asked == "gpu" and not found:
        raise UsageError(
            "device is 'gpu', but JAX finds none. With an NVIDIA GPU, install Matinee's cuda extra."
        )
    return list(found)


def describe(device: Device) -> str:
    return "cpu" if device.platform == "cpu" else f"gpu ({device.device_kind})"


def memory(device: Device) -> int:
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


def put(tree: PyTree, device: Device) -> PyTree:
    """Copy arrays to a device, by way of NumPy, as they cannot go straight from JAX's CPU to ours."""
    return jax.device_put(jax.tree.map(np.array, tree), device)
