"""Categorical value distributions (Bellemare, Dabney and Munos 2017). The last axis runs over atoms."""

import jax
import jax.numpy as jnp
from jax import Array


def project(values: Array, weights: Array, atoms: Array) -> Array:
    """Move each weight from its value to the two nearest of the evenly spaced `atoms`: equation 7.

    Each atom takes a share that falls linearly with distance, so one that is hit exactly takes all.
    """
    count = len(atoms)
    position = jnp.clip((values - atoms[0]) / (atoms[-1] - atoms[0]), 0, 1) * (count - 1)

    def add(total: Array, source: tuple[Array, Array]) -> tuple[Array, None]:
        position, weight = source
        return total + weight * jnp.maximum(1 - jnp.abs(position - index), 0), None

    # Atoms go first, so that the innermost loop runs over the batch, in vector registers.
    index = jnp.arange(count, dtype=jnp.float32).reshape(count, *(1,) * (values.ndim - 1))
    sources = jnp.moveaxis(position, -1, 0), jnp.moveaxis(weights, -1, 0)
    total, _ = jax.lax.scan(add, jnp.zeros((count, *values.shape[:-1]), jnp.float32), sources)
    return jnp.moveaxis(total, 0, -1)


def categorical_target(rewards: Array, discounts: Array, next_logits: Array, atoms: Array) -> Array:
    """The distribution of r + γZ′, on the atoms."""
    return project(rewards[..., None] + discounts[..., None] * atoms, jax.nn.softmax(next_logits), atoms)


def cross_entropy(logits: Array, target: Array) -> Array:
    return -(jax.lax.stop_gradient(target) * jax.nn.log_softmax(logits)).sum(-1)
