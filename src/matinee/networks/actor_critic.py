"""The networks of the on-policy algorithms."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.networks.agent import Networks
from matinee.networks.encoder import Encoder
from matinee.networks.heads import distribution
from matinee.networks.layers import Architecture, Linear, Rng, Torso, make_torso, orthogonal
from matinee.networks.memory import GRU
from matinee.spaces import Spaces

HIDDEN = orthogonal(2**0.5)


class StochasticActor(eqx.Module):
    """π(a|s): categorical, Gaussian with a spread that does not depend on the state, or both."""

    vision: Encoder
    gru: GRU | None
    torso: Torso
    head: Linear
    log_std: Any
    spaces: Spaces = eqx.field(static=True)

    def __init__(self, rng: Rng, spaces: Spaces, architecture: Architecture, std: float) -> None:
        self.vision, size = Encoder(rng, spaces.observations), architecture.memory_size
        self.gru = GRU(rng, self.vision.size, size) if size else None
        self.torso, width = make_torso(rng, self.vision.size + size, architecture, HIDDEN)
        # A small head starts the policy out uniform, or centred (Andrychowicz et al. 2021).
        self.head = Linear(rng, width, spaces.actions.size, orthogonal(0.01))
        self.log_std = np.full(spaces.actions.num_amounts, np.log(std), np.float32)
        self.spaces = spaces

    def perceive(self, features: Array, memory: Any) -> tuple[Array, Array | None]:
        """What is seen and remembered, which the critic reads too, and the memory after this step."""
        seen = self.vision(features)
        if self.gru is None:
            return seen, None
        memory = self.gru(seen, memory)
        return jnp.concatenate([seen, memory], axis=-1), memory

    def decide(self, hidden: Array, features: Array) -> Any:
        mask = features[..., self.spaces.observations.size :]
        return distribution(self.spaces.actions, self.head(hidden), self.log_std, mask)

    def __call__(self, features: Array, memory: Any = None) -> tuple[Any, Array | None]:
        """The distribution, and the memory after this step."""
        percept, memory = self.perceive(features, memory)
        return self.decide(self.torso(percept), features), memory


class ValueCritic(eqx.Module):
    """V(s). With a shared trunk it has no torso of its own."""

    torso: Torso | None
    head: Linear


class ActorCritic(Networks):
    actor: StochasticActor
    critic: ValueCritic
    architecture: Architecture = eqx.field(static=True)

    def __init__(self, rng: Rng, spaces: Spaces, architecture: Architecture, std: float = 1.0) -> None:
        self.actor = StochasticActor(rng, spaces, architecture, std)
        inputs, width = self.actor.vision.size + architecture.memory_size, self.actor.head.weight.shape[0]
        torso = None if architecture.shared else make_torso(rng, inputs, architecture, HIDDEN)[0]
        self.critic = ValueCritic(torso, Linear(rng, width, 1, orthogonal(1.0)))
        self.architecture = architecture

    def __call__(self, features: Array, memory: Any = None) -> tuple[Any, Array, Array | None]:
        percept, memory = self.actor.perceive(features, memory)
        hidden = self.actor.torso(percept)
        judged = hidden if self.critic.torso is None else self.critic.torso(percept)
        return self.actor.decide(hidden, features), self.critic.head(judged)[..., 0], memory
