"""Where compiled code runs.

JAX's own CPU device hands every call to another thread, and spreads small kernels over a pool. For
networks of the usual size, waking those threads takes longer than the work: 50 µs for a 7 µs action.
So Matinee opens CPU devices of its own, which leaves the program's JAX settings as they are.
"""

import functools
import os
import threading
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from jaxlib.xla_client import make_cpu_client

from matinee.errors import UsageError

POOL_SIZE = "PJRT_NPROC"  # XLA reads this when it opens a device, and offers no argument for it
WORTH_SHARING = 10**7  # multiplications in a pass over a batch, from which a second core pays
WORTH_A_GPU = 10**7  # and from which a GPU does, though each of its kernels takes microseconds to start
# Training programs to keep loaded. Each takes about a thousand of the 65,530 memory maps that Linux
# allows a process, and XLA crashes when they run out.
MOST_LOADED = 16
CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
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
jit = functools.partial(jax.jit, compiler_options=CPU_OPTIONS)

_opening = threading.Lock()


@functools.cache
def _open(all_cores: bool, background: bool, lane: int) -> Any:
    pin = not all_cores and POOL_SIZE not in os.environ
    if pin:
        os.environ[POOL_SIZE] = "1"
    try:
        client: Any = make_cpu_client(asynchronous=background)
        return client.devices()[0]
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
    return bool(device.platform == "cpu" and device.client is not jax.devices("cpu")[0].client)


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
    if device.platform != "cpu":
        return int(device.memory_stats()["bytes_limit"])
    limit = CGROUP_LIMIT.read_text().strip() if CGROUP_LIMIT.exists() else ""
    return min(psutil.virtual_memory().total, int(limit) if limit.isdigit() else 2**63)


def put(tree: Any, device: Any) -> Any:
    """Copy arrays to a device, by way of NumPy, as they cannot go straight from JAX's CPU to ours."""
    return jax.device_put(jax.tree.map(np.array, tree), device)
