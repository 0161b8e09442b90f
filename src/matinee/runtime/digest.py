"""Knowing the user's JAX code by what it computes, so that compiled code is never stale."""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from matinee.runtime.devices import usual_rules


def traced_digest(function: Callable[..., Any], *arguments: Any) -> str:
    """A hash of the steps that a function takes, with every global and attribute that it reads."""
    # This is a new function each time. JAX would remember the trace of one that it has seen.
    traced = jax.make_jaxpr(usual_rules(function))(*arguments)
    digest = hashlib.sha256(re.sub(r"0x[0-9a-f]+", "", str(traced)).encode())
    for constant in _constants(traced):
        is_key = jnp.issubdtype(getattr(constant, "dtype", float), jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return digest.hexdigest()


def _constants(traced: Any) -> list[Any]:
    """The arrays that a jaxpr holds, those of its inner functions too. Its text leaves them out."""
    jaxpr = getattr(traced, "jaxpr", traced)
    found = [
        *getattr(traced, "consts", ()),
        *(result.val for result in jaxpr.outvars if hasattr(result, "val")),
    ]
    for equation in jaxpr.eqns:
        found += [operand.val for operand in equation.invars if hasattr(operand, "val")]
        for inner in jax.tree.leaves([*equation.params.values()]):
            if hasattr(inner, "eqns"):
                found += _constants(inner)
    return found
