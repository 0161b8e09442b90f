"""Adam with gradient clipping, for all the algorithms."""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jaxtyping import PyTree

type Moments = optax.ScaleByAdamState

# It runs on one flat vector, which compiles and runs faster than a kernel for each layer.
_ADAM = optax.scale_by_adam(eps=1e-8)


def adam_init(params: PyTree) -> Moments:
    return _ADAM.init(ravel_pytree(params)[0])


def adam_step[Params](
    params: Params, moments: Moments, grads: Params, lr: float | Array, max_grad_norm: float | None
) -> tuple[Params, Moments, Array]:
    """Returns the new parameters, Adam's new moments, and the gradient's norm before clipping."""
    gradient, unravel = ravel_pytree(grads)
    norm = jnp.sqrt(jnp.vdot(gradient, gradient))
    if max_grad_norm is not None:
        gradient = gradient * jnp.minimum(1, max_grad_norm / norm)
    direction, moments = _ADAM.update(gradient, moments)
    return optax.apply_updates(params, unravel(-lr * direction)), moments, norm


def split_moments(moments: Moments, first: PyTree) -> tuple[Moments, Moments]:
    """The moments of `first`, with which the parameters begin, and those of the rest."""
    edge = sum(leaf.size for leaf in jax.tree.leaves(first))
    return (
        moments._replace(mu=moments.mu[:edge], nu=moments.nu[:edge]),
        moments._replace(mu=moments.mu[edge:], nu=moments.nu[edge:]),
    )


def join_moments(first: Moments, rest: Moments) -> Moments:
    return first._replace(mu=jnp.append(first.mu, rest.mu), nu=jnp.append(first.nu, rest.nu))
