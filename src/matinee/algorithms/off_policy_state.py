"""The state of an off-policy algorithm."""

from typing import Literal, NamedTuple

import jax
import optax
from jax import Array
from jaxtyping import PyTree

from matinee.algorithms.learner import Context, Metrics
from matinee.algorithms.optimizer import Moments
from matinee.algorithms.value_range import ReturnsSeen
from matinee.networks.actor_q import ActorQ, QCritic
from matinee.networks.encoder import Encoder
from matinee.replay.buffer import Replay
from matinee.replay.priorities import Priorities
from matinee.replay.schedule import Schedule

CRITIC_METRICS = ("critic_loss", "critic_grad_norm")


class CriticWeights(NamedTuple):
    """What the critics' loss trains."""

    encoder: Encoder
    critics: tuple[QCritic, ...]


class ActorSide(NamedTuple):
    """The part of `Learning` that belongs to the actor's lane."""

    actor: PyTree
    moments: Moments
    temperature_moments: Moments | None
    metrics: Metrics


NO_ACTOR = ActorSide(None, None, None, {})


class Learning(NamedTuple):
    """All that an update changes."""

    networks: ActorQ
    targets: ActorQ
    actor_moments: Moments
    critic_moments: Moments
    temperature_moments: Moments | None
    priorities: Priorities | None
    updates: Array  # of the critics, so far
    metrics: Metrics  # of the latest update

    def average_targets(self, tau: float) -> Learning:
        """θ′ ← τθ + (1 − τ)θ′, for the actor and the critics."""
        return self._replace(targets=optax.incremental_update(self.networks, self.targets, tau))

    @property
    def actor_side(self) -> ActorSide:
        metrics = {name: value for name, value in self.metrics.items() if name not in CRITIC_METRICS}
        return ActorSide(self.networks.actor, self.actor_moments, self.temperature_moments, metrics)

    def with_actor_side(self, side: ActorSide) -> Learning:
        return self._replace(
            networks=self.networks.replace(actor=side.actor),
            actor_moments=side.moments,
            temperature_moments=side.temperature_moments,
            metrics={name: self.metrics[name] for name in CRITIC_METRICS} | side.metrics,
        )


class OffPolicyState(NamedTuple):
    learning: Learning
    replay: Replay
    schedule: Schedule
    returns_seen: ReturnsSeen | None  # for a categorical critic

    @property
    def networks(self) -> ActorQ:
        return self.learning.networks


class Updates(NamedTuple):
    """The updates that one rollout has earned."""

    due: Array  # how many
    context: Context
    metrics: Metrics  # of the rollout itself

    def context_of(self, index: Array, lane: Literal["actor", "critic"] | None = None) -> Context:
        return self.context._replace(key=jax.random.fold_in(self.context.key, index), lane=lane)
