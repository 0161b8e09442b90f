"""Drawing a minibatch from the buffer, evenly, by recency or by priority, as the networks see it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from matinee.config.off_policy import OffPolicy
from matinee.networks.inputs import Features
from matinee.networks.normalizers import Normalizers
from matinee.replay.buffer import Replay
from matinee.replay.priorities import Priorities


class Minibatch(NamedTuple):
    """n-step transitions. A critic's target is reward + discount · V(next)."""

    features: Features
    action: PyTree  # as `act` chose it
    reward: Array
    discount: Array
    next_features: Features
    weight: Array  # in a mean: 0 for an invalid row, and the importance weight if prioritised
    # For a bonus b(s) that each state pays, passed_weight · b(passed_features) estimates without bias
    # Σ γᵏ b(s_k) over the states between the first and the next. With `n_step` 1 there are none.
    passed_features: Features | None = None
    passed_weight: Array | float = 0.0
    indices: Array | None = None  # in the buffer

    def mean(self, rows: Array) -> Array:
        return (self.weight * rows).mean()


def draw_minibatch(
    replay: Replay, priorities: Priorities | None, normalizers: Normalizers, config: OffPolicy, key: Array
) -> Minibatch:
    weights = jnp.float32(1)
    if priorities is not None:
        indices, weights = priorities.sample(key, config.batch_size, config.priority_beta)
    elif config.recency is not None:
        indices = replay.recent_indices(key, config.batch_size, config.recency)
    else:
        indices = replay.uniform_indices(key, config.batch_size)
    num_envs = config.rollout_shape[1]
    rows = replay.windows(
        indices,
        num_envs,
        config.n_step,
        config.known_gamma,
        config.bootstrap_time_limit,
        normalizers.tempering,
    )
    batch = Minibatch(
        normalizers.features(rows.obs),
        rows.action,
        normalizers.for_critic(rows.reward, rows.discount),
        rows.discount,
        normalizers.features(rows.next_obs),
        weights * rows.valid,
        indices=indices,
    )
    if config.n_step == 1:
        return batch
    obs, step = replay.passed_state(indices, rows.length, num_envs, jax.random.fold_in(key, 1))
    weight = jnp.maximum(rows.length - 1, 0) * config.known_gamma**step
    return batch._replace(passed_features=normalizers.features(obs), passed_weight=weight)
