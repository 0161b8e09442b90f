"""Learning from Python environments: a host loop that alternates rollouts with a compiled update.

Updates run in the background. An algorithm that learns from replay, in short rollouts, does not wait for
them: it collects the next rollout meanwhile, with the actor from one update earlier. That lag is fixed,
so the result does not depend on timing.
"""

import abc
import collections
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.algorithms.learner import Learner, Rollout
from matinee.config.base import Config
from matinee.envs.vector import VectorEnvironment
from matinee.networks.agent import Networks
from matinee.policy.policy import Policy
from matinee.runtime import devices
from matinee.runtime.packing import Layout
from matinee.runtime.processes import stay_awake
from matinee.storage.arrays import Arrays, refilled, to_arrays
from matinee.training.collector import Collector, Rows, Trace, as_row, by_name, empty_log, progress
from matinee.training.plan import Plan
from matinee.training.program import Program, TrainingState, initial_state, resumed_state, update
from matinee.training.stepper import Acting, Collected, Cursor, Packed, Stepper, stack

SHORT_ROLLOUT = 32  # steps; below this, the cost of calling an update matters
LARGEST_JOINED = 2**14  # entries; a larger array costs more to copy than to pass
LARGEST_JOINED_TO_ACT = 2**10  # the same for an array that stays on its device through a long rollout

Prepared = tuple[tuple[Layout, Layout], Packed, list[Packed], Cursor]


def _is_short(config: Config) -> bool:
    return config.rollout_shape[0] < SHORT_ROLLOUT


def _start(program: Program, numbers: Array, networks: Networks, key_data: Array) -> Prepared:
    learner = program.learner(numbers)
    return _prepare(learner, initial_state(learner, networks, key_data))


def _resume(program: Program, layout: Layout, numbers: Array, state: Packed) -> Prepared:
    learner = program.learner(numbers)
    return _prepare(learner, resumed_state(learner, layout.unpack(state), new_episodes=True))


@functools.lru_cache(maxsize=devices.MOST_LOADED)
def _jitted(function: Any, *static: Any, donated: tuple[int, ...] = ()) -> Any:
    return devices.jit(functools.partial(function, *static), donate_argnums=donated)


def _prepare(learner: Learner[Any, Any], state: TrainingState) -> Prepared:
    (steps, num_envs), short = learner.config.rollout_shape, _is_short(learner.config)
    key, *noise_keys = jax.random.split(state.key, 3 if short and learner.TOLERATES_LAG else 2)
    state, actings = state._replace(key=key), [Acting.of(learner, state, each) for each in noise_keys]
    features = jnp.zeros((num_envs, learner.spaces.observations.size), jnp.float32)
    noise = jax.tree.map(lambda rows: rows[0], actings[0].noise)
    action, _, extras = jax.eval_shape(learner.act, actings[0].actor, state.carry, features, noise)
    cursor = Cursor(jnp.int32(0), state.carry, empty_log((action, extras), steps))
    largest = LARGEST_JOINED if short else LARGEST_JOINED_TO_ACT
    layouts = Layout.of(state, short * LARGEST_JOINED), Layout.of(actings[0], largest)
    return layouts, layouts[0].pack(state), [layouts[1].pack(acting) for acting in actings], cursor


def acting_setup(plan: Plan) -> tuple[Layout, Cursor]:
    """What a `Stepper` needs, worked out without making a state."""
    (_, layout), _, _, cursor = _jitted(_start, plan.program).eval_shape(plan.numbers, *plan.start(0))
    return layout, jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), cursor)


def acting_cpu(plan: Plan) -> Any:
    return devices.cpu(plan.work(plan.config.rollout_shape[1]) >= devices.WORTH_SHARING)


@functools.lru_cache(maxsize=devices.MOST_LOADED // 2)
def _compile(program: Program, state_layout: Layout, acting_layout: Layout) -> Callable[..., Any]:
    def learn(
        numbers: Array, packed: Packed, rollout: Rollout, progress: Array
    ) -> tuple[Packed, Packed, Rows]:
        learner, state = program.learner(numbers), state_layout.unpack(packed)
        key, noise_key, learn_key = jax.random.split(state.key, 3)
        state, metrics = update(learner, state._replace(key=key), rollout, learn_key, progress)
        acting = acting_layout.pack(Acting.of(learner, state, noise_key))
        return state_layout.pack(state), acting, as_row(metrics)

    return devices.jit(learn, donate_argnums=1)


class HostLearning(Collector):
    """The state and its updates. A subclass brings the rollouts."""

    KEEPS_EPISODES = False

    def __init__(self, plan: Plan, seed: int, device: Any, stopping: threading.Event) -> None:
        super().__init__(plan, device)
        self._seed, self._stopping = seed, stopping
        self._masked = False
        self._numbers = devices.put(plan.numbers, device)
        self._adopt(_jitted(_start, self.program)(self._numbers, *devices.put(plan.start(seed), device)))

    @abc.abstractmethod
    def _collect(self, steps: int) -> Collected:
        """The rollout to learn from after `steps` transitions."""

    def _adopt(self, prepared: Prepared) -> None:
        layouts, self._state, actings, self._first_cursor = prepared
        self._learn = _compile(self.program, *layouts)
        self._layout, self._acting_layout = layouts
        self._actings = collections.deque(actings, len(actings))  # the newest last

    @property
    def state(self) -> TrainingState:
        joined = len(self._layout.dtypes)  # sliced in NumPy, which compiles nothing
        state: TrainingState = self._layout.unpack(
            [*map(np.array, self._state[:joined]), *self._state[joined:]]
        )
        return state

    def policies(self) -> list[Policy]:
        state = self.state
        return [Policy(state.algorithm.networks, state.normalizers, self._masked)]

    def arrays(self) -> list[Arrays]:
        return [to_arrays({"training": self.state, "masked": np.bool(self._masked)})]

    def restore(self, saved: Sequence[Arrays]) -> None:
        whole = refilled({"training": self.state, "masked": np.False_}, saved, self.device)
        self._masked = bool(np.asarray(whole["masked"]))
        resume = _jitted(_resume, self.program, self._layout, donated=(1,))
        self._adopt(resume(self._numbers, self._layout.pack(whole["training"], np)))

    def advance(self, steps: int, rollouts: int) -> list[Trace]:
        log, rows = [], []
        infos: list[np.ndarray] = []
        for _ in range(rollouts):
            try:
                rollout, new_infos, scored = self._collect(steps)
            except BaseException as error:  # the rollouts before this one still count
                self.halted_by = error
                break
            single = rollout._replace(reward=rollout.reward.astype(np.float32))
            self._state, acting, metrics = self._learn(
                self._numbers, self._state, single, progress(self.config, steps)
            )
            self._actings.append(acting)
            steps += int(np.count_nonzero(rollout.valid))
            rows.append(metrics)
            infos += new_infos
            log.append((*scored, rollout.valid))
        if not log:
            return []
        reward, done, valid = stack(log)
        metrics = by_name(stack([jax.tree.map(np.asarray, row) for row in rows]))
        info = np.concatenate(infos)[: np.count_nonzero(done)] if infos else None
        return [Trace(reward, done, valid, metrics, self.policies()[0], info)]


class HostCollector(HostLearning):
    """Steps the environments itself."""

    def __init__(
        self,
        plan: Plan,
        seed: int,
        envs: VectorEnvironment,
        device: Any,
        log_info: Sequence[str],
        stopping: threading.Event,
    ) -> None:
        super().__init__(plan, seed, device, stopping)
        self._envs, self._log_info = envs, log_info
        on_gpu = device.platform != "cpu" and plan.work(envs.size) >= devices.WORTH_A_GPU
        self._acting_device = device if on_gpu else acting_cpu(plan)
        self._polls = _is_short(plan.config) and plan.work(plan.config.update_size) < devices.WORTH_SHARING
        self._stepper: Stepper | None = None

    def _collect(self, steps: int) -> Collected:
        if self._stepper is None:  # a resumed run must not replay its first episodes
            seed = np.random.SeedSequence(self._seed, spawn_key=(2, steps) if steps else (2,))
            numbers, cursor = devices.put((self._numbers, self._first_cursor), self._acting_device)
            self._stepper = Stepper(
                self.program, self._acting_layout, numbers, cursor, self._envs, self._log_info, seed
            )
        acting = self._actings.popleft()
        if self._acting_device is not self.device:
            if self._polls:
                stay_awake(acting[0].is_ready)
            acting = [np.asarray(array) for array in acting]  # waits for its update
            if not _is_short(self.config):
                acting = devices.put(acting, self._acting_device)
        collected = self._stepper.collect(acting, steps, self._stopping, self.meanwhile)
        self._masked |= self._stepper.masked
        return collected
