"""SAC's actor for actions with discrete choices, and how its critics are asked about them.

A critic has an output for each option (Christodoulou 2019). With several choices, it is asked about one at a
time, and reads the others as inputs, as it does any amounts. So one pass gives the exact values of a choice's
options, however the choices interact, and however many combinations there are.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.networks.heads import categories, squashed
from matinee.networks.inputs import Features, named
from matinee.networks.layers import Linear, Torso, Weights
from matinee.ops.distributions import Categorical, Product, SquashedGaussian


class Query(NamedTuple):
    """An action as a critic takes it."""

    known: Array  # one-hot vectors of the choices that are not asked about, and then the amounts
    option: Array  # one-hot over all options: the one taken in the choice that is asked about
    asked: Array  # which choice that is


def query(counts: tuple[int, ...], action: Array, asked: Array) -> Query:
    """`action` has an index for each choice, and then the amounts. `counts` are each choice's options."""
    owners = np.repeat(np.arange(len(counts)), counts)
    taken = action[..., owners] == np.concatenate([np.arange(count) for count in counts])
    is_asked, known = asked[..., None] == owners, action[..., len(counts) :]
    if len(counts) > 1:
        known = jnp.concatenate([jnp.float32(taken & ~is_asked), known], axis=-1)
    return Query(known, jnp.float32(taken & is_asked), asked)


def random_query(counts: tuple[int, ...], action: Array, key: Array) -> Query:
    """Each row asks about a choice of its own."""
    return query(counts, action, jax.random.randint(key, action.shape[:-1], 0, len(counts)))


class MixedPolicy(NamedTuple):
    """Choices, and any amounts between −1 and 1, all independent."""

    choices: Categorical  # with a row for each
    amounts: SquashedGaussian

    def mode(self) -> Array:
        return self._squashed(Product(self.choices, self.amounts.inner).mode())

    def sample(self, noise: Array) -> Array:
        return self._squashed(Product(self.choices, self.amounts.inner).sample(noise))

    def _squashed(self, action: Array) -> Array:
        indices, amounts = jnp.split(action, [self.choices.logits.shape[-2]], axis=-1)
        return jnp.concatenate([indices, jnp.tanh(amounts)], axis=-1)

    def simplified(self) -> MixedPolicy | Categorical:
        """A `Categorical` if the action is one index, which is then a number and not a vector."""
        is_one_index = self.choices.logits.shape[-2] == 1 and not self.amounts.inner.mean.shape[-1]
        return Categorical(self.choices.logits[..., 0, :]) if is_one_index else self


class MixedActor(eqx.Module):
    """π(a|s), and the weights that its entropies have."""

    torso: Torso
    head: Linear
    log_temperature: Weights  # of the amounts, and of the choices
    counts: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, features: Features) -> MixedPolicy:
        inputs, options = named(features), sum(self.counts)
        output = self.head(self.torso(inputs.shared))
        choices = categories(self.counts, output[..., :options], inputs.mask)
        return MixedPolicy(choices, squashed(output[..., options:]))

    def sample(self, features: Features, key: Array) -> tuple[Query, Categorical, Array]:
        """An action for each row, the distribution of its choices, and its amounts' log-probability."""
        choices, amounts = self(features)
        choice_key, amount_key, query_key = jax.random.split(key, 3)
        indices = choices.sample(jax.random.gumbel(choice_key, choices.logits.shape, jnp.float32))
        noise = jax.random.normal(amount_key, amounts.inner.mean.shape, jnp.float32)
        drawn, log_prob = amounts.sample_with_log_prob(noise)
        action = jnp.concatenate([jnp.float32(indices), drawn], axis=-1)
        return random_query(self.counts, action, query_key), choices, log_prob

    def draw(self, features: Features, key: Array) -> tuple[Query, Array]:
        """An action for each row, and two log-probabilities: its amounts', and the mean of its choices'."""
        action, choices, log_prob = self.sample(features, key)
        return action, jnp.stack([log_prob, -choices.entropy().sum(-1)], axis=-1)
