"""Each off-policy critic's target, against a value worked out by hand.

One environment pays 1, 2, 4, ... for ever, γ is 0.5, and every target critic says 8 (a twin says 16).
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from numpy.testing import assert_allclose

import matinee as mt
from matinee.algorithms.learner import Context, Rollout
from matinee.algorithms.registry import learner_type
from matinee.networks.normalizers import Normalizers
from matinee.spaces import Spaces

SPACES = Spaces(Box(-9, 9, (1,)), Box(-1, 1, (1,)))
ROWS = 4096


def constant(linear, bias):
    return jax.tree.map(lambda x: np.float32(bias) if x.ndim == 1 else 0 * x, linear)


def with_heads(networks, *outputs):
    heads = [constant(critic.head, output) for critic, output in zip(networks.critics, outputs, strict=False)]
    return networks.replace(
        critics=tuple(_with(critic, head) for critic, head in zip(networks.critics, heads, strict=True))
    )


def _with(module, head):
    return jax.tree.map(
        lambda part: head if part is module.head else part, module, is_leaf=lambda part: part is module.head
    )


def mean_target(kind, n_step, ends_at=None, **settings):
    """Of the window that begins at the first step. The critics say 0, so their error is the target."""
    config = kind.plain(
        n_step=n_step, gamma=0.5, num_envs=1, rollout_steps=4, batch_size=ROWS, hidden=(), **settings
    )
    learner = learner_type(config)(config, SPACES, 4)
    networks = learner.make_networks(np.random.default_rng(0))
    if config.atoms:  # atoms at -16, -8, 0, 8 and 16
        networks = networks.replace(value_range=np.float32([-16, 16]))
        networks, targets = (with_heads(networks, *100 * np.eye(5)[atoms]) for atoms in ([2, 2], [3, 4]))
    else:
        networks, targets = with_heads(networks, [0], [0]), with_heads(networks, [8], [16])
    if kind is mt.SAC:  # the narrowest Gaussian at 0, where tanh changes nothing
        networks = networks.replace(actor=_with(networks.actor, constant(networks.actor.head, [0, -100])))
    obs, ends = (jnp.zeros((4, 1, 1)),), jnp.arange(4)[:, None] == (ends_at or -1)
    rewards, yes = jnp.array([[1.0], [2], [4], [8]]), jnp.ones((4, 1), bool)

    @jax.jit
    def errors(key):
        state = learner.init(networks)
        replay = state.replay.insert(Rollout(obs, obs[0], (), rewards, ends, ~yes, obs, yes))
        context = Context(Normalizers.empty(SPACES, False, False), key, 1.0)
        batch = learner.sample(state.learning._replace(priorities=None), replay, context)
        return learner.critic_loss(networks, targets, batch, jax.random.key(1))[1], batch.indices

    found, indices = errors(jax.random.key(0))
    return float(found[indices == 0].mean())


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (mt.DDPG, {}),
        (mt.TD3, {}),
        (mt.TD3, {"atoms": 5}),
        (mt.D4PG, {"atoms": 5}),
        (mt.SAC, {"atoms": 5, "soft_values": False}),
    ],
)
@pytest.mark.parametrize(
    ("n_step", "ends_at", "expected"),
    [(1, None, 1 + 8 / 2), (3, None, 1 + 2 / 2 + 4 / 4 + 8 / 8), (3, 1, 1 + 2 / 2)],
)
def test_a_target_without_entropy(kind, settings, n_step, ends_at, expected):
    assert_allclose(mean_target(kind, n_step, ends_at, **settings), expected, atol=1e-4)


BONUS = 0.1 * (-5 + 0.5 * math.log(2 * math.pi * math.e))  # α × the entropy of a Gaussian with log σ = −5


@pytest.mark.parametrize(
    ("n_step", "ends_at", "expected"),
    [
        (1, None, 1 + (8 + BONUS) / 2),
        (3, None, 1 + (2 + BONUS) / 2 + (4 + BONUS) / 4 + (8 + BONUS) / 8),
        (3, 1, 1 + (2 + BONUS) / 2),
    ],
)
def test_sacs_target_counts_the_entropy_of_every_state_on_the_way(n_step, ends_at, expected):
    assert_allclose(mean_target(mt.SAC, n_step, ends_at, initial_temperature=0.1), expected, atol=0.01)


def test_layer_norm_applies_to_a_torso_of_your_own():
    config = mt.DDPG.plain(layer_norm=True, network=lambda inputs, key: lambda x: 100 * x + 7)
    networks = learner_type(config)(config, SPACES).make_networks(np.random.default_rng(0))
    assert_allclose(networks.critics[0].torso(jnp.array([1.0, 3.0])), [-1, 1], atol=1e-4)
