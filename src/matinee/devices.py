"""Where compiled code runs.

JAX's own CPU device hands every call to another thread, and spreads small kernels over a pool. For
networks of the usual size, waking those threads takes longer than the work: 50 µs for a 7 µs action.
So Matinee opens CPU devices of its own, which leaves the program's JAX settings as they are.
"""

import functools
import os
import threading
from typing import Any

import jax
import numpy as np
from jaxlib.xla_client import make_cpu_client

POOL_SIZE = "PJRT_NPROC"  # XLA reads this when it opens a device, and offers no argument for it
WORTH_SHARING = 10**7  # multiplications in a pass over a batch, from which a second core pays

# XLA stops at 256-bit vectors unless told. Processors that have no wider ones ignore this.
jit = functools.partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})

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


def put(tree: Any, device: Any) -> Any:
    """Copy arrays to a device, by way of NumPy, as they cannot go straight from JAX's CPU to ours."""
    return jax.device_put(jax.tree.map(np.array, tree), device)
