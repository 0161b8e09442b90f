"""The two ways in which critics learn from the target y = r + γ Q′(s′, a′), by the lowest target critic.

Each gives every row's loss, summed over the critics, and its error, which sets the row's priority.
"""

import jax
import jax.numpy as jnp
from jax import Array

from matinee.networks.actor_q import ActorQ
from matinee.ops.losses import td_loss
from matinee.ops.projection import categorical_target, cross_entropy
from matinee.replay.minibatch import Minibatch


def bellman_loss(
    networks: ActorQ, targets: ActorQ, batch: Minibatch, next_action: Array
) -> tuple[Array, Array]:
    """The loss that suits the critics. The batch's discount is γⁿ, or 0 where an episode ended."""
    loss = squared_loss if networks.value_range is None else categorical_loss
    return loss(networks, targets, batch, next_action)


def squared_loss(
    networks: ActorQ, targets: ActorQ, batch: Minibatch, next_action: Array
) -> tuple[Array, Array]:
    """(Q(s, a) − y)²."""
    next_q = targets.q_values(batch.next_features, next_action).min(axis=0)
    return td_loss(networks.q_values(batch.features, batch.action), batch.reward + batch.discount * next_q)


def categorical_loss(
    networks: ActorQ, targets: ActorQ, batch: Minibatch, next_action: Array
) -> tuple[Array, Array]:
    """The cross-entropy from Z(s, a) to r + γ Z′(s′, a′), projected onto the atoms.

    Z′ is the whole distribution of the target critic with the lowest mean. The error is that of the means.
    """
    next_logits, *others = (critic(batch.next_features, next_action) for critic in targets.critics)
    for other in others:
        is_lower = networks.expectation(other) < networks.expectation(next_logits)
        next_logits = jnp.where(is_lower[:, None], other, next_logits)
    target = categorical_target(batch.reward, batch.discount, next_logits, networks.atoms)
    logits = jnp.stack([critic(batch.features, batch.action) for critic in networks.critics])
    errors = ((target - jax.nn.softmax(logits)) * networks.atoms).sum(-1)
    return cross_entropy(logits, target).sum(axis=0), jnp.abs(errors).mean(axis=0)
