"""Collection from Python environments: a host loop around a compiled `act` and a compiled update.

Updates run in the background. An algorithm that learns from replay, in short rollouts, does not wait for
them: it collects the next rollout meanwhile, with the actor from one update earlier. That lag is fixed,
so the result does not depend on timing.
"""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee import devices
from matinee.algorithms.learner import Learner, Rollout
from matinee.config.base import Config
from matinee.envs.batch import Batch
from matinee.envs.compiled import restart
from matinee.errors import RunError
from matinee.networks.agent import Networks
from matinee.networks.normalizers import Normalizers
from matinee.networks.observations import Parts
from matinee.training.collector import Collector, Trace, empty_log, write_row
from matinee.training.packing import Layout
from matinee.training.program import Program, TrainingState, initial_state, update

Packed = list[Any]
SHORT_ROLLOUT = 32  # steps; below this, the cost of calling an update matters
LARGEST_JOINED = 2**14  # entries; a larger array costs more to copy than to pass


class Acting(NamedTuple):
    """What stays the same through one rollout."""

    actor: Any
    normalizers: Normalizers
    noise: Any

    @classmethod
    def of(cls, learner: Learner[Any, Any], state: TrainingState, key: Array) -> "Acting":
        return cls(learner.actor(state.algorithm), state.normalizers, learner.draw_noise(key))


class Cursor(NamedTuple):
    """What changes from step to step."""

    row: Array
    carry: Any
    chosen: Any  # the rollout's actions and extras, which only learning needs, so they are fetched at its end


def _is_short(config: Config) -> bool:
    return config.rollout_shape[0] < SHORT_ROLLOUT


@functools.partial(devices.jit, static_argnums=0)
def _start(
    program: Program, numbers: Array, networks: Networks, key_data: Array
) -> tuple[tuple[Layout, Layout], Packed, list[Packed], Cursor]:
    learner, (steps, num_envs) = program.learner(numbers), program.config.rollout_shape
    state = initial_state(learner, networks, key_data)
    short = _is_short(program.config)
    key, *noise_keys = jax.random.split(state.key, 3 if short and learner.TOLERATES_LAG else 2)
    state, actings = state._replace(key=key), [Acting.of(learner, state, each) for each in noise_keys]
    features = jnp.zeros((num_envs, learner.spaces.observations.size), jnp.float32)
    noise = jax.tree.map(lambda rows: rows[0], actings[0].noise)
    action, _, extras = jax.eval_shape(learner.act, actings[0].actor, state.carry, features, noise)
    cursor = Cursor(jnp.int32(0), state.carry, empty_log((action, extras), steps))
    layouts = Layout.of(state, short * LARGEST_JOINED), Layout.of(actings[0], short * LARGEST_JOINED)
    return layouts, layouts[0].pack(state), [layouts[1].pack(acting) for acting in actings], cursor


@functools.lru_cache(maxsize=128)
def _compile(program: Program, state_layout: Layout, acting_layout: Layout) -> Sequence[Callable[..., Any]]:
    def act(numbers: Array, acting: Packed, cursor: Cursor, obs: Parts, restarted: Array) -> tuple[Any, ...]:
        learner, (actor, normalizers, noise) = program.learner(numbers), acting_layout.unpack(acting)
        carry = restart(restarted, learner.initial_carry(), cursor.carry)
        noise = jax.tree.map(lambda rows: rows[cursor.row], noise)
        action, carry, extras = learner.act(actor, carry, normalizers.features(obs), noise)
        row = (cursor.row + 1) % program.config.rollout_shape[0]
        cursor = Cursor(row, carry, write_row(cursor.chosen, cursor.row, (action, extras)))
        return program.spaces.actions.decode(action), cursor

    def learn(
        numbers: Array, packed: Packed, rollout: Rollout, progress: Array
    ) -> tuple[Packed, Packed, dict[tuple[str, ...], Array]]:
        learner, state = program.learner(numbers), state_layout.unpack(packed)
        key, noise_key, learn_key = jax.random.split(state.key, 3)
        state, metrics = update(learner, state._replace(key=key), rollout, learn_key, progress)
        row = {tuple(metrics): jnp.stack([*metrics.values()])}  # one array, under all the names
        return state_layout.pack(state), acting_layout.pack(Acting.of(learner, state, noise_key)), row

    return devices.jit(act, donate_argnums=2), devices.jit(learn, donate_argnums=1)


def _stack(rows: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *column: np.array(column), *rows)


class HostCollector(Collector):
    def __init__(self, config: Config, envs: Batch, seed: int) -> None:
        super().__init__(config, envs.spaces, seed)
        self._envs = envs
        self._obs = envs.reset(self.env_seed)
        self._restarted = np.ones(envs.size, bool)
        layouts, self._state, actings, cursor = _start(self.program, self.numbers, *self.start_from)
        self._act, self._learn = _compile(self.program, *layouts)
        self._layout = layouts[0]
        self._actings = collections.deque(actings)
        self._acting_device = devices.cpu(self.weights * envs.size >= devices.WORTH_SHARING)
        self._acting_numbers, self._cursor = devices.put((self.numbers, cursor), self._acting_device)

    def _choose_device(self, all_cores: bool) -> Any:
        return devices.cpu(all_cores, background=True)

    @property
    def state(self) -> TrainingState:
        joined = len(self._layout.dtypes)  # sliced in NumPy, which compiles nothing
        state: TrainingState = self._layout.unpack(
            [*map(np.array, self._state[:joined]), *self._state[joined:]]
        )
        return state

    def _collect(self) -> Rollout:
        envs, rows = self._envs, []
        acting = [np.asarray(array) for array in self._actings.popleft()]  # waits for its update
        if not _is_short(self.config):
            acting = devices.put(acting, self._acting_device)
        for _ in range(self.config.rollout_shape[0]):
            sent, self._cursor = self._act(
                self._acting_numbers, acting, self._cursor, self._obs, self._restarted
            )
            actions = envs.spaces.actions.to_numpy(sent)
            if math.isnan(np.vdot(actions, actions)):
                raise RunError("Training diverged: the policy's action is NaN. Try a lower learning rate.")
            next_obs, reward, terminated, truncated, valid, obs = envs.step(actions)
            rows.append((self._obs, reward, terminated, truncated, next_obs, valid))
            self._obs, self._restarted = obs, terminated | truncated | ~valid
        obs, *outcomes = _stack(rows)
        return Rollout(obs, *jax.tree.map(np.array, self._cursor.chosen), *outcomes)

    def advance(self, steps: int, rollouts: int) -> Trace:
        log, rows = [], []
        for _ in range(rollouts):
            rollout = self._collect()
            single = rollout._replace(reward=rollout.reward.astype(np.float32))
            self._state, acting, metrics = self._learn(
                self.numbers, self._state, single, self.progress(steps)
            )
            self._actings.append(acting)
            steps += int(np.count_nonzero(rollout.valid))
            ((names, row),) = metrics.items()
            rows.append(row)
            log.append((rollout.reward, rollout.done, rollout.valid))
        reward, done, valid = _stack(log)
        return Trace(
            reward, done, valid, dict(zip(names, np.array(list(map(np.asarray, rows))).T, strict=True))
        )
