"""The distribution that an action space calls for, and the noise to sample it with."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.ops.distributions import FORBIDDEN, Categorical, Gaussian, Product, SquashedGaussian
from matinee.spaces.actions import Actions

Distribution = Categorical | Gaussian | Product

MIN_LOG_STD, MAX_LOG_STD = -5.0, 2.0


def distribution(actions: Actions, output: Array, log_std: Array, mask: Array | None) -> Distribution:
    """From a head's output: the logits, and then the means."""
    logits, means = output[..., : actions.num_logits], output[..., actions.num_logits :]
    if actions.is_one_index:
        return Categorical(_masked(logits, mask))
    if not actions.counts:
        return Gaussian(means, log_std)
    return Product(categories(actions.counts, logits, mask), Gaussian(means, log_std))


def _masked(logits: Array, mask: Array | None) -> Array:
    return logits if mask is None else jnp.where(mask, logits, FORBIDDEN)


def categories(counts: Sequence[int], logits: Array, mask: Array | None) -> Categorical:
    """Several choices at once, from all their logits end to end."""
    return Categorical(by_choice(counts, _masked(logits, mask), FORBIDDEN))


def by_choice(counts: Sequence[int], entries: Array, filling: float) -> Array:
    """From an entry for each option, to a row for each choice. Rows with fewer options are filled up."""
    offered = np.arange(max(counts)) < np.array(counts)[:, None]
    if offered.all():
        return entries.reshape(entries.shape[:-1] + offered.shape)
    return jnp.where(offered, entries[..., offered.cumsum().reshape(offered.shape) - 1], filling)


def squashed(output: Array) -> SquashedGaussian:
    """From a head's output: the means, and then the spreads."""
    half = output.shape[-1] // 2  # the gradient of `jnp.split` would not be vectorised
    mean, spread = output[..., :half], output[..., half:]
    # A smooth limit, as clipping would leave no gradient to come back by. An output of 0 means σ ≈ 1.
    log_std = MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * jax.nn.sigmoid(spread + 0.9)
    return SquashedGaussian(Gaussian(mean, log_std))


def noise_sizes(actions: Actions) -> tuple[int, int]:
    """How many Gumbel draws, and then how many normal ones, one sample takes."""
    return len(actions.counts) * max(actions.counts, default=0), actions.num_amounts


def draw_noise(actions: Actions, key: Array, shape: tuple[int, ...]) -> Array:
    kinds = zip((jax.random.gumbel, jax.random.normal), noise_sizes(actions), strict=True)
    needed: list[tuple[Callable[..., Array], int]] = [(draw, size) for draw, size in kinds if size]
    keys = jax.random.split(key) if len(needed) > 1 else [key]
    drawn = [draw(key, (*shape, size), jnp.float32) for (draw, size), key in zip(needed, keys, strict=True)]
    return jnp.concatenate(drawn, axis=-1)
