"""The networks of the off-policy algorithms: an actor, and critics of its actions."""

import dataclasses
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from matinee.networks.agent import Networks
from matinee.networks.encoder import Encoder, for_critic, private_encoder
from matinee.networks.heads import squashed
from matinee.networks.inputs import Features, Inputs, named
from matinee.networks.layers import Architecture, Linear, Rng, Torso, Weights, make_torso, uniform
from matinee.networks.memory import Memory
from matinee.networks.mixed import MixedActor, MixedPolicy, Query, query
from matinee.ops.distributions import Gaussian, SquashedGaussian
from matinee.spaces import Spaces

HIDDEN, HEAD = uniform(), uniform(3e-3)
USUAL_ACTION_SPREAD, LARGEST_GAIN = 0.5, 8.0


class DeterministicActor(eqx.Module):
    """μ(s), between −1 and 1."""

    torso: Torso
    head: Linear

    def __call__(self, features: Features) -> Array:
        return jnp.tanh(self.unsquashed(features))

    def unsquashed(self, features: Features) -> Array:
        return self.head(self.torso(named(features).shared))


class SquashedActor(eqx.Module):
    """π(a|s), with a spread that depends on the state, and the weight α that its entropy has."""

    torso: Torso
    head: Linear
    log_temperature: Weights

    def __call__(self, features: Features) -> SquashedGaussian:
        return squashed(self.head(self.torso(named(features).shared)))

    def draw(self, features: Features, key: Array) -> tuple[Array, Array]:
        """An action for each row of a minibatch, and its log-probability.

        XLA vectorises only along the last axis, and an action has few components. So the batch goes last.
        """
        outputs = self.head(self.torso(named(features).shared)).T
        noise = jax.random.normal(key, (len(outputs) // 2, outputs.shape[1]), jnp.float32)
        actions, log_probs = jax.vmap(_draw, in_axes=1, out_axes=(1, 0))(outputs, noise)
        # A product turns them back. XLA would fuse a transpose, and all the above, into one scalar loop.
        return jnp.tensordot(actions, jnp.eye(len(actions), dtype=jnp.float32), (0, 0)), log_probs


def _draw(output: Array, noise: Array) -> tuple[Array, Array]:
    return squashed(output).sample_with_log_prob(noise)


def _action_gain(features: int, entries: int) -> float:
    """What gives an action's entries, together, about the variance of the standardised features.

    Beside a hundred features, a critic would otherwise be slow to notice that the action matters at all.
    """
    return min(math.sqrt(max(features / max(entries, 1), 1)) / USUAL_ACTION_SPREAD, LARGEST_GAIN)


class QCritic(eqx.Module):
    """One output for each atom: Q(s, a) if there is one atom, and otherwise logits.

    Discrete actions come as a `Query`, and then the head has such outputs for each option.
    """

    before_action: Torso
    torso: Torso
    head: Linear
    encoder: Encoder | None
    action_gain: float = eqx.field(static=True)

    def __init__(self, rng: Rng, inputs: int, spaces: Spaces, architecture: Architecture) -> None:
        self.encoder = private_encoder(rng, spaces)
        inputs += self.encoder.size if self.encoder else 0
        hidden, split = architecture.hidden, architecture.action_layer
        below = dataclasses.replace(architecture, hidden=hidden[:split], network="mlp")
        above = dataclasses.replace(architecture, hidden=hidden[split:])
        self.before_action, width = make_torso(rng, inputs, below, HIDDEN)
        actions = spaces.actions
        known = actions.size if len(actions.counts) > 1 else actions.num_amounts
        self.action_gain = _action_gain(width, known) if architecture.amplify_actions else 1.0
        self.torso, width = make_torso(rng, width + known, above, HIDDEN)
        self.head = Linear(rng, width, architecture.atoms * (1 + actions.num_logits), HEAD)

    def __call__(self, features: Features, action: Array | Query) -> Array:
        if isinstance(action, Query):
            return (self.of_options(features, action) * action.option[..., None]).sum(axis=-2)
        state = self.before_action(for_critic(named(features).shared, self.encoder, features))
        return self.head(self.torso(jnp.concatenate([state, self.action_gain * action], axis=-1)))

    def of_options(self, features: Features, action: Query) -> Array:
        """With the shape (..., options, atoms). Only the options of the choice asked about count."""
        *batch_shape, options = action.option.shape
        outputs = self(features, action.known).reshape(*batch_shape, 1 + options, -1)
        # The first is common to all, so each option learns only how it differs (Wang et al. 2016).
        return outputs[..., :1, :] + outputs[..., 1:, :]


class ActorQ(Networks):
    """The actor and the critics all read what `encoder` gives, and only the critics' loss trains it."""

    encoder: Encoder
    actor: PyTree  # a DeterministicActor, a SquashedActor or a MixedActor
    critics: tuple[QCritic, ...]
    noise_scale: Weights | None  # the spread of a deterministic actor's exploration
    value_range: Weights | None  # a categorical critic's first and last atom
    architecture: Architecture = eqx.field(static=True)

    def __init__(
        self, rng: Rng, spaces: Spaces, architecture: Architecture, exploration: float = 1.0
    ) -> None:
        """`exploration` is a deterministic actor's noise, or a squashed actor's temperature."""
        of_actor = dataclasses.replace(architecture, layer_norm=architecture.actor_layer_norm)
        self.encoder = Encoder(rng, spaces.observations.shared_view)
        inputs, actions = self.encoder.size, spaces.actions
        torso, width = make_torso(rng, inputs, of_actor, HIDDEN)
        if architecture.kind == "squashed":
            head = Linear(rng, width, actions.num_logits + 2 * actions.num_amounts, HEAD)
            log_temperature = np.array(np.log(exploration), np.float32)
            self.noise_scale = None
            if actions.counts:
                self.actor = MixedActor(torso, head, np.full(2, log_temperature), tuple(actions.counts))
            else:
                self.actor = SquashedActor(torso, head, log_temperature)
        else:
            head = Linear(rng, width, actions.size, HEAD)
            self.actor, self.noise_scale = DeterministicActor(torso, head), np.array(exploration, np.float32)
        self.critics = tuple(
            QCritic(rng, inputs, spaces, architecture.of_critic) for _ in range(architecture.critics)
        )
        self.value_range = np.array([-1, 1], np.float32) if architecture.atoms > 1 else None
        self.architecture = architecture

    @property
    def atoms(self) -> Array:
        assert self.value_range is not None
        return jnp.linspace(self.value_range[0], self.value_range[1], self.architecture.atoms)

    def expectation(self, output: Array) -> Array:
        """The value that a critic's output stands for."""
        return output[..., 0] if self.value_range is None else (jax.nn.softmax(output) * self.atoms).sum(-1)

    def q_values(self, features: Features, action: Array | Query) -> Array:
        """Each critic's Q(s, a), stacked on a new first axis."""
        return jnp.stack([self.expectation(critic(features, action)) for critic in self.critics])

    def encoded(self, features: Features) -> Features:
        """With the codes of images in place of their pixels, as the actor and the critics take them."""
        if isinstance(features, Inputs):
            return features._replace(shared=self.encoder(features.shared))
        return self.encoder(features)

    def __call__(self, features: Features, memory: Memory = None) -> tuple[PyTree, Array, None]:
        seen = self.encoded(features)
        output = self.actor(seen)
        policy = output if self.noise_scale is None else Gaussian(output, jnp.log(self.noise_scale))
        action = policy.mode()
        if isinstance(policy, MixedPolicy):
            asked = query(self.actor.counts, action, jnp.zeros(action.shape[:-1], jnp.int32))
            return policy.simplified(), self.q_values(seen, asked).min(axis=0), None
        return policy, self.q_values(seen, action).min(axis=0), None
