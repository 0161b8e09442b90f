"""Random minibatches without sorting. `jax.random.permutation` sorts, which is slow on a CPU."""

import math

import jax
import jax.numpy as jnp
from jax import Array

ROUNDS = 16


def permutations(key: Array, count: int, size: int) -> Array:
    """`count` random orders of range(size), by swap-or-not (Hoang, Morris and Rogaway 2012).

    Each round pairs every index x with (pivot − x) mod size, and a coin for each pair swaps it or not.
    """
    pivots, salts = jax.random.bits(key, (2, ROUNDS, count, 1), jnp.uint32)

    def swap_or_not(index: Array, draws: tuple[Array, Array]) -> tuple[Array, None]:
        pivot, salt = draws
        partner = jnp.where(pivot >= index, pivot - index, pivot + size - index)
        return jnp.where(_coin(jnp.maximum(index, partner) ^ salt), partner, index), None

    ordered = jnp.broadcast_to(jnp.arange(size, dtype=jnp.uint32), (count, size))
    shuffled: Array = jax.lax.scan(swap_or_not, ordered, (pivots % size, salts))[0]
    return shuffled


def _coin(number: Array) -> Array:
    """The top bit of a multiplicative hash."""
    golden = jnp.uint32(0x9E3779B1)
    mixed = number * golden
    return jnp.equal(((mixed ^ (mixed >> 15)) * golden) >> 31, 1)


def minibatch_indices(key: Array, size: int, batch_size: int, epochs: int) -> Array:
    """Indices of shape (minibatches, batch_size) that cover range(size) once in each epoch.

    A last minibatch that falls short is filled from the start of its epoch.
    """
    order = permutations(key, epochs, size)
    filled = jnp.concatenate([order, order[:, : -size % batch_size]], axis=1)
    return filled.reshape(-1, batch_size)


def sequence_indices(key: Array, shape: tuple[int, int], batch_size: int, length: int, epochs: int) -> Array:
    """Indices of shape (minibatches, length, sequences) into the rows of a (T, N) rollout.

    The environments' steps are laid end to end in a ring, which each epoch cuts into sequences at new
    places. So every two steps that are close enough sometimes share a sequence.
    """
    steps, num_envs = shape
    order_key, cut_key = jax.random.split(key)
    count = math.ceil(steps * num_envs / length)
    chosen = minibatch_indices(order_key, count, min(batch_size // length, count), epochs)
    cuts = jnp.repeat(jax.random.randint(cut_key, (epochs,), 0, length, jnp.int32), len(chosen) // epochs)
    starts = chosen.astype(jnp.int32) * length + cuts[:, None]
    env, step = jnp.divmod((starts[:, None] + jnp.arange(length)[:, None]) % (steps * num_envs), steps)
    return step * num_envs + env
