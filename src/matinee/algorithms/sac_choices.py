"""SAC for actions with discrete choices, alone or beside amounts. networks/mixed.py has their networks.

Choices and amounts each have a temperature, as their entropies have different scales.
"""

import jax
import jax.numpy as jnp
from jax import Array

from matinee.algorithms.learner import Metrics
from matinee.networks.actor_q import ActorQ
from matinee.networks.heads import by_choice, categories
from matinee.networks.inputs import named
from matinee.replay.minibatch import Minibatch
from matinee.spaces.actions import Actions

METRICS = ("choice_entropy", "choice_temperature")


def actor_loss(networks: ActorQ, batch: Minibatch, key: Array, actions: Actions) -> tuple[Array, Metrics]:
    """α log π(amounts) + Σ_o π(o) (α′ log π(o) − min_i Q_θi(s, o)), over the options o of one choice.

    The sum is exact (Christodoulou 2019, equation 12). The amounts, and any other choices, are drawn.
    """
    action, choices, log_prob = networks.actor.sample(batch.features, key)
    temperature, choice_temperature = jax.lax.stop_gradient(jnp.exp(networks.actor.log_temperature))
    outputs = [critic.of_options(batch.features, action) for critic in networks.critics]
    q = jnp.stack([networks.expectation(output) for output in outputs]).min(axis=0)
    expected_q = (jax.nn.softmax(choices.logits) * by_choice(actions.counts, q, 0)).sum(-1)
    soft_q = expected_q + choice_temperature * choices.entropy()
    is_asked = action.asked[:, None] == jnp.arange(len(actions.counts))
    loss = batch.mean(temperature * log_prob - (is_asked * soft_q).sum(-1))
    choice_entropy = batch.mean(choices.entropy().sum(-1))
    return loss, {
        "entropy": choice_entropy - batch.mean(log_prob),
        "temperature": temperature if actions.num_amounts else choice_temperature,
        "choice_entropy": choice_entropy,
        "choice_temperature": choice_temperature,
    }


def entropies(metrics: Metrics) -> Array:
    """What each temperature weighs, as the actor's loss last measured it."""
    if "choice_entropy" not in metrics:
        return metrics["entropy"]
    return jnp.stack([metrics["entropy"] - metrics["choice_entropy"], metrics["choice_entropy"]])


def most_entropy(batch: Minibatch, actions: Actions) -> Array:
    """That of choosing evenly among the allowed options."""
    logits = jnp.zeros((len(batch.reward), actions.num_logits), jnp.float32)
    return batch.mean(categories(actions.counts, logits, named(batch.features).mask).entropy().sum(-1))
