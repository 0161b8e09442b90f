"""The distribution that an action space calls for, and the noise to sample it with."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.ops.distributions import FORBIDDEN, Categorical, Gaussian, Product
from matinee.spaces.actions import Actions

Distribution = Categorical | Gaussian | Product


def distribution(actions: Actions, output: Array, log_std: Array, mask: Array | None) -> Distribution:
    """From a head's output: the logits, and then the means."""
    logits, means = output[..., : actions.num_logits], output[..., actions.num_logits :]
    if mask is not None:
        logits = jnp.where(mask, logits, FORBIDDEN)
    if actions.is_one_index:
        return Categorical(logits)
    if not actions.counts:
        return Gaussian(means, log_std)
    offered = np.arange(max(actions.counts)) < np.array(actions.counts)[:, None]
    if offered.all():
        table = logits.reshape(logits.shape[:-1] + offered.shape)
    else:
        table = jnp.where(offered, logits[..., offered.cumsum().reshape(offered.shape) - 1], FORBIDDEN)
    return Product(Categorical(table), Gaussian(means, log_std))


def noise_sizes(actions: Actions) -> tuple[int, int]:
    """How many Gumbel draws, and then how many normal ones, one sample takes."""
    return len(actions.counts) * max(actions.counts, default=0), actions.num_amounts


def draw_noise(actions: Actions, key: Array, shape: tuple[int, ...]) -> Array:
    kinds = zip((jax.random.gumbel, jax.random.normal), noise_sizes(actions), strict=True)
    needed: list[tuple[Callable[..., Array], int]] = [(draw, size) for draw, size in kinds if size]
    keys = jax.random.split(key) if len(needed) > 1 else [key]
    drawn = [draw(key, (*shape, size), jnp.float32) for (draw, size), key in zip(needed, keys, strict=True)]
    return jnp.concatenate(drawn, axis=-1)
