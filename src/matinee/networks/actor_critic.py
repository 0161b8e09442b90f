"""The networks of the on-policy algorithms."""

from typing import Any

import equinox as eqx
import numpy as np
from jax import Array

from matinee.networks.actions import BoxActions
from matinee.networks.agent import Networks
from matinee.networks.layers import Architecture, Linear, Rng, Torso, make_torso, orthogonal
from matinee.networks.spaces import Spaces
from matinee.ops.distributions import Categorical, Gaussian

HIDDEN = orthogonal(2**0.5)


class StochasticActor(eqx.Module):
    """π(a|s): categorical, or Gaussian with a spread that does not depend on the state."""

    torso: Torso
    head: Linear
    log_std: Any

    def __call__(self, features: Array) -> Any:
        """A `Categorical` or a `Gaussian`."""
        output = self.head(self.torso(features))
        return Categorical(output) if self.log_std is None else Gaussian(output, self.log_std)


class ValueCritic(eqx.Module):
    """V(s). With a shared trunk it has no torso of its own."""

    torso: Torso | None
    head: Linear


class ActorCritic(Networks):
    actor: StochasticActor
    critic: ValueCritic
    architecture: Architecture = eqx.field(static=True)

    def __init__(self, rng: Rng, spaces: Spaces, architecture: Architecture, std: float = 1.0) -> None:
        inputs, actions = spaces.observations.size, spaces.actions
        torso, width = make_torso(rng, inputs, architecture, HIDDEN)
        log_std = np.full(actions.size, np.log(std), np.float32) if isinstance(actions, BoxActions) else None
        # A small head starts the policy out uniform, or centred (Andrychowicz et al. 2021).
        self.actor = StochasticActor(torso, Linear(rng, width, actions.size, orthogonal(0.01)), log_std)
        critic_torso = None if architecture.shared else make_torso(rng, inputs, architecture, HIDDEN)[0]
        self.critic = ValueCritic(critic_torso, Linear(rng, width, 1, orthogonal(1.0)))
        self.architecture = architecture

    def distribution(self, features: Array) -> Any:
        return self.actor(features)

    def value(self, features: Array) -> Array:
        torso = self.actor.torso if self.critic.torso is None else self.critic.torso
        return self.critic.head(torso(features))[..., 0]
