"""Drawing a minibatch from the buffer, evenly, by recency or by priority, as the networks see it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from matinee.config.off_policy import OffPolicy
from matinee.networks.inputs import Features
from matinee.networks.normalizers import Normalizers
from matinee.replay import hindsight
from matinee.replay.buffer import ENDED, TERMINATED, Replay
from matinee.replay.priorities import Priorities
from matinee.spaces import Parts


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
    weights, relabels = jnp.float32(1), config.hindsight is not None
    count = config.batch_size * (hindsight.CANDIDATES if relabels else 1)
    if priorities is not None:
        indices, weights = priorities.sample(key, config.batch_size, config.priority_beta)
    elif config.recency is not None:
        indices = replay.recent_indices(key, count, config.recency)
    else:
        indices = replay.uniform_indices(key, count)
    spaces, num_envs, gamma = normalizers.spaces, config.rollout_shape[1], config.known_gamma
    layout, goals = spaces.observations, None
    if config.hindsight is not None:
        candidates = indices.reshape(config.batch_size, -1)
        indices, goals = hindsight.draw(replay, candidates, config.hindsight, jax.random.fold_in(key, 2))
    rows = replay.windows(
        indices,
        num_envs,
        config.n_step,
        gamma,
        config.bootstrap_time_limit,
        normalizers.tempering,
        # The later steps of a window were not aimed at the other goal.
        is_single=goals.is_used if goals else None,
    )

    def state_after(steps: Array) -> Parts:
        last = (indices + num_envs * jnp.maximum(steps - 1, 0)) % replay.capacity
        return replay.state_after(layout, last, num_envs)

    def features(obs: Parts) -> Features:
        return normalizers.features(goals.in_place_of_goal(spaces, obs) if goals else obs)

    if layout.stacked:
        stack, is_whole = replay.stack(layout, indices, num_envs)
        rows = rows._replace(obs=stack, next_obs=state_after(rows.length), length=rows.length * is_whole)
    if goals:
        is_cut = (replay.data.flags[indices] & (ENDED | TERMINATED) == ENDED) & (
            not config.bootstrap_time_limit
        )
        reward = normalizers.tempered(goals.reward, goals.terminated, gamma)
        rows = rows._replace(
            reward=jnp.where(goals.is_used, reward, rows.reward),
            discount=jnp.where(goals.is_used, jnp.where(goals.terminated | is_cut, 0, gamma), rows.discount),
        )
    batch = Minibatch(
        features(rows.obs),
        rows.action,
        normalizers.for_critic(rows.reward, rows.discount),
        rows.discount,
        features(rows.next_obs),
        weights * rows.valid,
        indices=indices,
    )
    if config.n_step == 1:
        return batch
    # One of the states inside each window. A window of one step has none, and gives it no weight.
    inner_states = jnp.maximum(rows.length - 1, 0)
    step = 1 + jax.random.randint(jax.random.fold_in(key, 1), indices.shape, 0, jnp.maximum(inner_states, 1))
    return batch._replace(
        passed_features=features(state_after(step)), passed_weight=inner_states * gamma**step
    )
