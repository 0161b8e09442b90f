"""The networks of the on-policy algorithms."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from matinee.networks.agent import Networks
from matinee.networks.encoder import Encoder, for_critic, private_encoder
from matinee.networks.heads import distribution
from matinee.networks.inputs import Features, named
from matinee.networks.layers import Architecture, Linear, Rng, Torso, Weights, make_torso, orthogonal
from matinee.networks.memory import GRU, Memory
from matinee.spaces import Spaces

HIDDEN = orthogonal(2**0.5)


class StochasticActor(eqx.Module):
    """π(a|s): categorical, Gaussian with a spread that does not depend on the state, or both."""

    encoder: Encoder
    gru: GRU | None
    torso: Torso
    head: Linear
    log_std: Weights
    spaces: Spaces = eqx.field(static=True)

    def __init__(self, rng: Rng, spaces: Spaces, architecture: Architecture, std: float) -> None:
        self.encoder, size = Encoder(rng, spaces.observations.shared_view), architecture.memory_size
        self.gru = GRU(rng, self.encoder.size, size) if size else None
        self.torso, width = make_torso(rng, self.encoder.size + size, architecture, HIDDEN)
        # A small head starts the policy out uniform, or centred (Andrychowicz et al. 2021).
        self.head = Linear(rng, width, spaces.actions.size, orthogonal(0.01))
        self.log_std = np.full(spaces.actions.num_amounts, np.log(std), np.float32)
        self.spaces = spaces

    def perceive(self, features: Features, memory: Memory) -> tuple[Array, Array | None]:
        """What is seen and remembered, which the critic reads too, and the memory after this step."""
        seen = self.encoder(named(features).shared)
        if self.gru is None:
            return seen, None
        memory = self.gru(seen, memory)
        return jnp.concatenate([seen, memory], axis=-1), memory

    def decide(self, hidden: Array, features: Features) -> PyTree:
        return distribution(
            self.spaces.actions, self.head(hidden), jnp.asarray(self.log_std), named(features).mask
        )

    def __call__(self, features: Features, memory: Memory = None) -> tuple[PyTree, Array | None]:
        """The distribution, and the memory after this step."""
        percept, memory = self.perceive(features, memory)
        return self.decide(self.torso(percept), features), memory


class ValueCritic(eqx.Module):
    """V(s). With a shared trunk it has no torso of its own, and is given the output of the actor's."""

    torso: Torso | None
    head: Linear
    encoder: Encoder | None = None

    def __call__(self, percept: Array, features: Features) -> Array:
        hidden = percept if self.torso is None else self.torso(for_critic(percept, self.encoder, features))
        return self.head(hidden)[..., 0]


class ActorCritic(Networks):
    actor: StochasticActor
    critic: ValueCritic
    architecture: Architecture = eqx.field(static=True)

    def __init__(self, rng: Rng, spaces: Spaces, architecture: Architecture, std: float = 1.0) -> None:
        self.actor, encoder = StochasticActor(rng, spaces, architecture, std), private_encoder(rng, spaces)
        if architecture.shared:
            torso, width = None, len(self.actor.head.weight)
        else:
            inputs = self.actor.encoder.size + architecture.memory_size + (encoder.size if encoder else 0)
            torso, width = make_torso(rng, inputs, architecture.of_critic, HIDDEN)
        self.critic = ValueCritic(torso, Linear(rng, width, 1, orthogonal(1.0)), encoder)
        self.architecture = architecture

    def __call__(self, features: Features, memory: Memory = None) -> tuple[PyTree, Array, Array | None]:
        percept, memory = self.actor.perceive(features, memory)
        hidden = self.actor.torso(percept)
        values = self.critic(hidden if self.architecture.shared else percept, features)
        return self.actor.decide(hidden, features), values, memory
