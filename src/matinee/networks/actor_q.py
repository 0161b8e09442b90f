"""The networks of the off-policy algorithms: an actor, and critics of its actions."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.networks.agent import Networks
from matinee.networks.encoder import Encoder
from matinee.networks.layers import Architecture, Linear, Rng, Torso, make_torso, uniform
from matinee.ops.distributions import Gaussian, SquashedGaussian
from matinee.spaces import Spaces

HIDDEN, HEAD = uniform(), uniform(3e-3)
MIN_LOG_STD, MAX_LOG_STD = -5.0, 2.0


class DeterministicActor(eqx.Module):
    """μ(s), between −1 and 1."""

    torso: Torso
    head: Linear

    def __call__(self, features: Array) -> Array:
        return jnp.tanh(self.unsquashed(features))

    def unsquashed(self, features: Array) -> Array:
        return self.head(self.torso(features))


class SquashedActor(eqx.Module):
    """π(a|s), with a spread that depends on the state, and the weight α that its entropy has."""

    torso: Torso
    head: Linear
    log_temperature: Any

    def __call__(self, features: Array) -> SquashedGaussian:
        return _squashed(self.head(self.torso(features)))

    def draw(self, features: Array, key: Array) -> tuple[Array, Array]:
        """An action for each row of a minibatch, and its log-probability.

        XLA vectorises only along the last axis, and an action has few components. So the batch goes last.
        """
        outputs = self.head(self.torso(features)).T
        noise = jax.random.normal(key, (len(outputs) // 2, len(features)), jnp.float32)
        return jax.vmap(_draw, in_axes=1)(outputs, noise)


def _draw(output: Array, noise: Array) -> tuple[Array, Array]:
    return _squashed(output).sample_with_log_prob(noise)


def _squashed(output: Array) -> SquashedGaussian:
    half = output.shape[-1] // 2  # the gradient of `jnp.split` would not be vectorised
    mean, spread = output[..., :half], output[..., half:]
    # A smooth limit, as clipping would leave no gradient to come back by. An output of 0 means σ ≈ 1.
    log_std = MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * jax.nn.sigmoid(spread + 0.9)
    return SquashedGaussian(Gaussian(mean, log_std))


class QCritic(eqx.Module):
    """One output for each atom: Q(s, a) if there is one atom, and otherwise logits."""

    before_action: Torso
    torso: Torso
    head: Linear

    def __init__(self, rng: Rng, inputs: int, actions: int, architecture: Architecture) -> None:
        hidden, split = architecture.hidden, architecture.action_layer
        below = dataclasses.replace(architecture, hidden=hidden[:split], network="mlp")
        above = dataclasses.replace(architecture, hidden=hidden[split:])
        self.before_action, width = make_torso(rng, inputs, below, HIDDEN)
        self.torso, width = make_torso(rng, width + actions, above, HIDDEN)
        self.head = Linear(rng, width, architecture.atoms, HEAD)

    def __call__(self, features: Array, action: Array) -> Array:
        return self.head(self.torso(jnp.concatenate([self.before_action(features), action], axis=-1)))


class ActorQ(Networks):
    """The actor and the critics all read what `vision` gives, and only the critics' loss trains it."""

    vision: Encoder
    actor: Any  # a DeterministicActor or a SquashedActor
    critics: tuple[QCritic, ...]
    noise_scale: Any  # the spread of a deterministic actor's exploration
    value_range: Any  # a categorical critic's first and last atom
    architecture: Architecture = eqx.field(static=True)

    def __init__(
        self, rng: Rng, spaces: Spaces, architecture: Architecture, exploration: float = 1.0
    ) -> None:
        """`exploration` is a deterministic actor's noise, or a squashed actor's temperature."""
        plain = dataclasses.replace(architecture, layer_norm=False)
        self.vision = Encoder(rng, spaces.observations)
        inputs, actions = self.vision.size, spaces.actions.size
        torso, width = make_torso(rng, inputs, plain, HIDDEN)
        if architecture.kind == "squashed":
            head = Linear(rng, width, 2 * actions, HEAD)
            self.actor, self.noise_scale = SquashedActor(torso, head, np.float32(np.log(exploration))), None
        else:
            head = Linear(rng, width, actions, HEAD)
            self.actor, self.noise_scale = DeterministicActor(torso, head), np.float32(exploration)
        self.critics = tuple(QCritic(rng, inputs, actions, architecture) for _ in range(architecture.critics))
        self.value_range = np.array([-1, 1], np.float32) if architecture.atoms > 1 else None
        self.architecture = architecture

    @property
    def atoms(self) -> Array:
        return jnp.linspace(self.value_range[0], self.value_range[1], self.architecture.atoms)

    def expectation(self, output: Array) -> Array:
        """The value that a critic's output stands for."""
        return output[..., 0] if self.value_range is None else (jax.nn.softmax(output) * self.atoms).sum(-1)

    def q_values(self, features: Array, action: Array) -> Array:
        """Each critic's Q(s, a), stacked on a new first axis."""
        return jnp.stack([self.expectation(critic(features, action)) for critic in self.critics])

    def __call__(self, features: Array, memory: Any = None) -> tuple[Any, Array, None]:
        seen = self.vision(features)
        output = self.actor(seen)
        policy = output if self.noise_scale is None else Gaussian(output, jnp.log(self.noise_scale))
        return policy, self.q_values(seen, policy.mode()).min(axis=0), None
