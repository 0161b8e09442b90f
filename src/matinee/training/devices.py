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
from jaxlib.xla_client import make_cpu_client

POOL_SIZE = "PJRT_NPROC"  # XLA reads this when it opens a device, and offers no argument for it
WORTH_SHARING = 10**7  # multiplications in a pass over a batch, from which a second core pays

_opening = threading.Lock()


@functools.cache
def _open(all_cores: bool) -> Any:
    pin = not all_cores and POOL_SIZE not in os.environ
    if pin:
        os.environ[POOL_SIZE] = "1"
    try:
        return make_cpu_client(asynchronous=False).devices()[0]
    finally:
        if pin:
            del os.environ[POOL_SIZE]


def cpu(multiplications: int = 0) -> Any:
    """A CPU device that computes in the calling thread, with help only if the work is large."""
    with _opening:
        return _open(multiplications >= WORTH_SHARING)


def fastest(multiplications: int) -> Any:
    """JAX's accelerator if it has one, else `cpu`."""
    return cpu(multiplications) if jax.default_backend() == "cpu" else jax.devices()[0]
