"""Collection from Python environments: a host loop around a compiled `act` and a compiled update."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee import devices
from matinee.algorithms.learner import Learner, Metrics, Rollout
from matinee.config.base import Config
from matinee.envs.batch import Batch
from matinee.envs.compiled import restart
from matinee.errors import RunError
from matinee.networks.agent import Networks
from matinee.networks.normalizers import Normalizers
from matinee.networks.observations import Parts
from matinee.training.collector import Collector, Trace, empty_log, write_row
from matinee.training.program import Program, TrainingState, initial_state, update

# Between calls, pytrees are kept as lists of arrays: taking modules apart would cost more than acting.
Leaves = list[Array]


class Acting(NamedTuple):
    """What stays the same through one rollout."""

    actor: Any
    normalizers: Normalizers
    noise: Any


class Cursor(NamedTuple):
    """What changes from step to step."""

    row: Array
    carry: Any
    chosen: Any  # the rollout's actions and extras, which only learning needs, so they stay on the device


def _prepare(learner: Learner[Any, Any], state: TrainingState) -> tuple[Acting, Cursor]:
    noise = learner.draw_noise(jax.random.split(state.key, 3)[1])
    acting = Acting(learner.actor(state.algorithm), state.normalizers, noise)
    steps, num_envs = learner.config.rollout_shape
    features = jnp.zeros((num_envs, learner.spaces.observations.size), jnp.float32)
    first_noise = jax.tree.map(lambda rows: rows[0], noise)
    action, _, extras = jax.eval_shape(learner.act, acting.actor, state.carry, features, first_noise)
    return acting, Cursor(jnp.int32(0), state.carry, empty_log((action, extras), steps))


@functools.partial(devices.jit, static_argnums=0)
def _start(
    program: Program, numbers: Array, networks: Networks, key_data: Array
) -> tuple[TrainingState, Acting, Cursor]:
    learner = program.learner(numbers)
    state = initial_state(learner, networks, key_data)
    return state, *_prepare(learner, state)


@functools.lru_cache(maxsize=128)
def _compile(program: Program, state_tree: Any, acting_tree: Any) -> Sequence[Callable[..., Any]]:
    def act(numbers: Array, leaves: Leaves, cursor: Cursor, obs: Parts, restarted: Array) -> tuple[Any, ...]:
        learner, (actor, normalizers, noise) = program.learner(numbers), acting_tree.unflatten(leaves)
        carry = restart(restarted, learner.initial_carry(), cursor.carry)
        noise = jax.tree.map(lambda rows: rows[cursor.row], noise)
        action, carry, extras = learner.act(actor, carry, normalizers.features(obs), noise)
        chosen = write_row(cursor.chosen, cursor.row, (action, extras))
        return program.spaces.actions.decode(action), Cursor(cursor.row + 1, carry, chosen)

    def learn(
        numbers: Array, leaves: Leaves, cursor: Cursor, rollout: Rollout, progress: Array
    ) -> tuple[Leaves, Leaves, Cursor, Metrics]:
        learner, state = program.learner(numbers), state_tree.unflatten(leaves)
        key, _, learn_key = jax.random.split(state.key, 3)
        rollout = rollout._replace(action=cursor.chosen[0], extras=cursor.chosen[1])
        state, metrics = update(
            learner, state._replace(key=key, carry=cursor.carry), rollout, learn_key, progress
        )
        acting, cursor = _prepare(learner, state)
        return jax.tree.leaves(state), jax.tree.leaves(acting), cursor, metrics

    return devices.jit(act, donate_argnums=2), devices.jit(learn, donate_argnums=1)


def _stack(rows: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *column: np.array(column), *rows)


class HostCollector(Collector):
    def __init__(self, config: Config, envs: Batch, seed: int) -> None:
        super().__init__(config, envs.spaces, seed)
        self._envs = envs
        self._obs = envs.reset(self.env_seed)
        self._restarted = np.ones(envs.size, bool)
        state, acting, self._cursor = _start(self.program, self.numbers, *self.start_from)
        self._state, self._state_tree = jax.tree.flatten(state)
        self._acting, acting_tree = jax.tree.flatten(acting)
        self._act, self._learn = _compile(self.program, self._state_tree, acting_tree)

    @property
    def state(self) -> TrainingState:
        state: TrainingState = jax.tree.unflatten(self._state_tree, self._state)
        return state

    def _collect(self) -> Rollout:
        envs, rows = self._envs, []
        for _ in range(self.config.rollout_shape[0]):
            sent, self._cursor = self._act(
                self.numbers, self._acting, self._cursor, self._obs, self._restarted
            )
            actions = envs.spaces.actions.to_numpy(sent)
            if math.isnan(np.vdot(actions, actions)):
                raise RunError("Training diverged: the policy's action is NaN. Try a lower learning rate.")
            step = envs.step(actions)
            rows.append(
                (
                    self._obs,
                    None,
                    None,
                    step.reward,
                    step.terminated,
                    step.truncated,
                    step.next_obs,
                    step.valid,
                )
            )
            self._obs, self._restarted = step.obs, step.terminated | step.truncated | ~step.valid
        return Rollout(*_stack(rows))

    def advance(self, steps: int, rollouts: int) -> Trace:
        log = []
        for _ in range(rollouts):
            rollout = self._collect()
            single = rollout._replace(reward=rollout.reward.astype(np.float32))
            self._state, self._acting, self._cursor, metrics = self._learn(
                self.numbers, self._state, self._cursor, single, self.progress(steps)
            )
            steps += int(rollout.valid.sum())
            log.append((rollout.reward, rollout.done, rollout.valid, jax.tree.map(np.asarray, metrics)))
        return Trace(*_stack(log))
