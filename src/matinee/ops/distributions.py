"""Distributions over actions. The last axis holds one action's parameters.

`sample` takes its noise ready-made, Gumbel for a category and normal for an amount, so that a whole
rollout's noise is drawn in one call.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
FORBIDDEN = -1e30  # a logit. Its probability is exactly 0, and unlike −∞ it leaves gradients finite.


class Categorical(NamedTuple):
    """One of n choices, with probabilities softmax(logits)."""

    logits: Array

    def mode(self) -> Array:
        return jnp.argmax(self.logits, axis=-1)

    def sample(self, noise: Array) -> Array:
        """The Gumbel-max trick: argmax(logits + noise) has the right distribution."""
        return jnp.argmax(self.logits + noise, axis=-1)

    def log_prob(self, action: Array) -> Array:
        chosen = action[..., None] == jnp.arange(self.logits.shape[-1])
        return jnp.where(chosen, jax.nn.log_softmax(self.logits), 0).sum(-1)

    def entropy(self) -> Array:
        return -self._expectation(jax.nn.log_softmax(self.logits))

    def log_barrier(self) -> Array:
        """The mean of log π over the allowed options (Agarwal et al. 2021).

        As a bonus it pushes an unlikely option back up however unlikely it is, where entropy lets it go.
        """
        allowed = self.logits > FORBIDDEN
        total = jnp.where(allowed, jax.nn.log_softmax(self.logits), 0).sum(-1)
        return total / jnp.maximum(allowed.sum(-1), 1)

    def kl(self, other: Categorical) -> Array:
        """KL(self ‖ other)."""
        return self._expectation(jax.nn.log_softmax(self.logits) - jax.nn.log_softmax(other.logits))

    def _expectation(self, values: Array) -> Array:
        probabilities = jnp.exp(jax.nn.log_softmax(self.logits))
        # A forbidden action has the logit −∞, and 0 × ∞ must count as 0.
        return (probabilities * jnp.where(probabilities > 0, values, 0)).sum(-1)


class Gaussian(NamedTuple):
    """Independent normal components."""

    mean: Array
    log_std: Array

    def mode(self) -> Array:
        return self.mean

    def sample(self, noise: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * noise

    def log_prob(self, action: Array) -> Array:
        standardized = (action - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * standardized**2 - self.log_std - LOG_SQRT_2PI).sum(-1)

    def entropy(self) -> Array:
        return jnp.broadcast_to(self.log_std + 0.5 + LOG_SQRT_2PI, self.mean.shape).sum(-1)

    def log_barrier(self) -> Array:
        """0, since the entropy of a Gaussian never stops pushing its spread up."""
        return jnp.zeros_like(self.mean[..., 0])

    def kl(self, other: Gaussian) -> Array:
        """KL(self ‖ other)."""
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return (0.5 * (jnp.expm1(2 * log_ratio) + distance**2) - log_ratio).sum(-1)


class Product(NamedTuple):
    """K independent categories, and amounts. An action is one vector: the K indices, and then the amounts."""

    categories: Categorical  # logits of shape (..., K, n). A category with fewer options forbids the rest.
    amounts: Gaussian

    def mode(self) -> Array:
        return jnp.concatenate([self.categories.mode().astype(jnp.float32), self.amounts.mean], axis=-1)

    def sample(self, noise: Array) -> Array:
        shape = self.categories.logits.shape
        gumbel, normal = jnp.split(noise, [shape[-2] * shape[-1]], axis=-1)
        indices = self.categories.sample(gumbel.reshape(shape)).astype(jnp.float32)
        return jnp.concatenate([indices, self.amounts.sample(normal)], axis=-1)

    def log_prob(self, action: Array) -> Array:
        indices, amounts = jnp.split(action, [self.categories.logits.shape[-2]], axis=-1)
        return self.categories.log_prob(indices).sum(-1) + self.amounts.log_prob(amounts)

    def entropy(self) -> Array:
        return self.categories.entropy().sum(-1) + self.amounts.entropy()

    def log_barrier(self) -> Array:
        return self.categories.log_barrier().sum(-1)

    def kl(self, other: Product) -> Array:
        """KL(self ‖ other)."""
        return self.categories.kl(other.categories).sum(-1) + self.amounts.kl(other.amounts)


class SquashedGaussian(NamedTuple):
    """tanh of a Gaussian, which keeps actions between −1 and 1 (Haarnoja et al. 2018, appendix C)."""

    inner: Gaussian

    def mode(self) -> Array:
        return jnp.tanh(self.inner.mean)

    def sample(self, noise: Array) -> Array:
        return jnp.tanh(self.inner.sample(noise))

    def sample_with_log_prob(self, noise: Array) -> tuple[Array, Array]:
        """Both come from the noise, since a saturated tanh cannot be undone."""
        unsquashed = self.inner.sample(noise)
        log_density = -0.5 * noise**2 - self.inner.log_std - LOG_SQRT_2PI
        ones = jnp.ones(noise.shape[-1], jnp.float32)  # XLA does not vectorise what it fuses into a plain sum
        return jnp.tanh(unsquashed), (log_density - log_tanh_slope(unsquashed)) @ ones


def log_tanh_slope(x: Array) -> Array:
    """log(1 − tanh²x), in a form that stays exact where tanh x rounds to ±1."""
    return 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))
