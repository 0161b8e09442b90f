"""Turning standard normal noise into what the off-policy algorithms explore with.

There is a draw for each option of each choice, and then one for each amount.
"""

import jax
import jax.numpy as jnp
from jax import Array

from matinee.networks.heads import categories, noise_sizes
from matinee.spaces.actions import Actions


def for_sampling(actions: Actions, normal: Array) -> Array:
    """The noise as a policy's `sample` takes it, which for the options is Gumbel noise."""
    options, _ = noise_sizes(actions)
    if not options:
        return normal
    uniform = jnp.clip(jax.scipy.special.ndtr(normal[..., :options]), 1e-6, 1 - 1e-6)
    return jnp.concatenate([-jnp.log(-jnp.log(uniform)), normal[..., options:]], axis=-1)


def uniform_action(actions: Actions, normal: Array, mask: Array | None) -> Array:
    """For each row, an action that is drawn evenly from those allowed."""
    options, _ = noise_sizes(actions)
    amounts = jax.lax.erf(normal[..., options:] / 2**0.5)
    if not options:
        return amounts
    even = categories(actions.counts, jnp.zeros((len(normal), actions.num_logits), jnp.float32), mask)
    indices = even.sample(normal[..., :options].reshape(even.logits.shape))
    return jnp.concatenate([jnp.float32(indices), amounts], axis=-1)
