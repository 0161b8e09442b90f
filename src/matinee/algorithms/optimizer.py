"""Adam with gradient clipping, for all the algorithms."""

from typing import Any, TypeVar

import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

Params = TypeVar("Params")

# It runs on one flat vector, which compiles and runs faster than a kernel for each layer.
_ADAM = optax.scale_by_adam(eps=1e-8)


def adam_init(params: Any) -> Any:
    return _ADAM.init(ravel_pytree(params)[0])


def adam_step(
    params: Params, moments: Any, grads: Params, lr: float | Array, max_grad_norm: float | None
) -> tuple[Params, Any, Array]:
    """Returns the new parameters, Adam's new moments, and the gradient's norm before clipping."""
    gradient, unravel = ravel_pytree(grads)
    norm = jnp.sqrt(jnp.vdot(gradient, gradient))
    if max_grad_norm is not None:
        gradient = gradient * jnp.minimum(1, max_grad_norm / norm)
    direction, moments = _ADAM.update(gradient, moments)
    return optax.apply_updates(params, unravel(-lr * direction)), moments, norm
