"""Training on Python environments: a loop that alternates a compiled rollout with a compiled update.

An algorithm that learns from replay, in short rollouts, collects the next rollout while its last updates end,
and so with the actor from one rollout earlier. That lag is fixed, so the result does not depend on timing.
"""

import abc
import collections
import threading
from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from matinee.algorithms.learner import Rollout
from matinee.envs.callback import scan_device
from matinee.envs.goals import GoalTask
from matinee.envs.vector import VectorEnvironment
from matinee.networks.agent import Networks
from matinee.policy.policy import Policy
from matinee.runtime import devices
from matinee.runtime.compile_cache import Executable
from matinee.runtime.devices import Device
from matinee.runtime.packing import pack
from matinee.storage.arrays import Arrays, refilled, to_arrays
from matinee.training import resources
from matinee.training.collector import Collected, Collector, Snapshot
from matinee.training.job import Job
from matinee.training.program import Program, TrainingState, initial_state, learn_from, resumed_state
from matinee.training.relabeller import Relabeller, blank_relabelling
from matinee.training.trainer import MetricsRow, Trace, Trainer, as_row, by_name
from matinee.training.two_cores import State, TwoCores, lanes_of


class Beginning(NamedTuple):
    state: State
    noise_keys: list[Array]  # for the first rollout, and with lag the second, which has the same actor
    carry: PyTree  # the actor's


def _beginning(program: Program, state: TrainingState) -> Beginning:
    key, *noise_keys = jax.random.split(state.key, 3 if program.lags else 2)
    return Beginning(pack(state._replace(key=key)), [*map(jax.random.key_data, noise_keys)], state.carry)


def start(program: Program, hyperparameters: Array, networks: Networks, key_data: Array) -> Beginning:
    return _beginning(program, initial_state(program, hyperparameters, networks, key_data))


def _resume(program: Program, hyperparameters: Array, state: State) -> Beginning:
    return _beginning(
        program, resumed_state(program.learner(hyperparameters), state.unpack(), new_episodes=True)
    )


def snapshot(program: Program, hyperparameters: Array, packed: State) -> Snapshot:
    state = packed.unpack()
    return program.learner(hyperparameters).actor(state.algorithm), state.normalizers


def _learn(
    program: Program, in_lanes: bool, hyperparameters: Array, packed: State, rollout: Rollout, progress: Array
) -> tuple[State, PyTree, Array]:
    """Also gives the diagnostics and a snapshot, or in lanes the work that is left, and a later noise key."""
    state = packed.unpack()
    key, noise_key, learn_key = jax.random.split(state.key, 3)
    state, result = learn_from(
        program, hyperparameters, state._replace(key=key), rollout, learn_key, progress, in_lanes
    )
    packed = pack(state)
    if in_lanes:
        blocks = lanes_of(program, hyperparameters, state).blocks(result)
        return packed, (pack(result), blocks), jax.random.key_data(noise_key)
    return (
        packed,
        (as_row(result), snapshot(program, hyperparameters, packed)),
        jax.random.key_data(noise_key),
    )


class RolloutTrainer(Trainer):
    """The state and its updates. A subclass brings the rollouts."""

    KEEPS_EPISODES = False
    _state: State
    _origin: Hashable = None  # of the latest rollout, where several actors take turns

    def __init__(self, job: Job, device: Device, stopping: threading.Event, goals: GoalTask | None) -> None:
        super().__init__(job, device)
        self._relabeller = Relabeller(goals, job.seed) if goals else None
        self._stopping, self._masked = stopping, False
        self._hyperparameters = devices.put(job.program.hyperparameters(job.config), device)
        self._untrained = jax.tree.map(np.asarray, job.untrained())
        self._start = self._compile(start, *self._untrained)
        self._snapshot = self._compile(snapshot, self._start.shapes.state)
        self._in_lanes = device.platform == "cpu" and resources.wants_two_cores(job)
        self._two_cores: TwoCores | None = None
        self._learn: Executable[tuple[State, PyTree, Array]] | None = None
        self._waiting_key: Array | None = None  # while the critic's lane is still running
        self._rows: list[MetricsRow] = []

    @abc.abstractmethod
    def _collect(self, steps: int) -> Collected:
        """The rollout to learn from after `steps` transitions."""

    def _compile(
        self, function: Callable[..., PyTree], *arguments: PyTree, donated: tuple[int, ...] = ()
    ) -> Executable[PyTree]:
        return self.job.program.compile(
            function, (), (self._hyperparameters, *arguments), self.device, donated
        )

    def _compile_learning(self, rollout: Rollout) -> Executable[tuple[State, PyTree, Array]]:
        program, state = self.job.program, self._start.shapes.state
        if self._relabeller:
            rollout = rollout._replace(relabelling=blank_relabelling(self.job.config.rollout_size))
        arguments = self._hyperparameters, state, rollout, self.job.progress(0)
        self._learn = program.compile(_learn, [self._in_lanes], arguments, self.device, donated=[1])
        if self._in_lanes:
            self._two_cores = TwoCores(
                program, self._hyperparameters, state, self._learn.shapes[1], self.device
            )
        return self._learn

    def _begin(self, beginning: Beginning | None = None) -> None:
        self._state, noise_keys, carry = beginning or self._start(self._hyperparameters, *self._untrained)
        self._first_carry = jax.tree.map(np.array, carry)
        first = self._snapshot(self._hyperparameters, self._state)
        # For the coming rollouts, the newest last.
        self._snapshots = collections.deque(((first, key) for key in noise_keys), len(noise_keys))

    def advance(self, steps: int, rollouts: int) -> Trace | None:
        log, successes, self._rows = [], [], []
        infos: list[np.ndarray] = []
        for _ in range(rollouts):
            try:
                rollout, new_infos, scored, success, whole_infos = self._collect(steps)
                if self._relabeller and whole_infos is not None:
                    rollout = self._relabeller.add(rollout, whole_infos, self._origin)
            except BaseException as error:  # the rollouts before this one still count
                self.halted_by = error
                break
            self._finish_update()  # of the rollout before, if it lags
            self._start_update(rollout, self.job.progress(steps))
            steps += int(np.count_nonzero(rollout.valid))
            infos += new_infos
            log.append((*scored, rollout.valid))
            successes.append(success)
        self._finish_update()
        if not log:
            return None
        reward, done, valid = map(np.stack, zip(*log, strict=True))
        info = np.concatenate(infos)[: np.count_nonzero(done)] if infos else None
        success = np.full(done.shape, np.nan)
        for rows, given in zip(success, successes, strict=True):
            if given is not None:
                rows[:] = given
        return Trace(reward, done, valid, by_name(self._rows), self.policy(), info, success=success[done])

    def _start_update(self, rollout: Rollout, progress: np.ndarray) -> None:
        learn = self._learn or self._compile_learning(rollout)
        self._state, result, noise_key = learn(self._hyperparameters, self._state, rollout, progress)
        if self._two_cores is None:  # with lag, its device is still at work when the call returns
            metrics, actor = result
            self._take_in(metrics, actor, noise_key)
            return
        self._two_cores.start(self._state, result)
        self._waiting_key = noise_key
        if not self.job.program.lags:
            self._finish_update()

    def _finish_update(self) -> None:
        if self._two_cores and self._waiting_key is not None:
            self._state, metrics = self._two_cores.finish()
            self._take_in(metrics, self._snapshot(self._hyperparameters, self._state), self._waiting_key)
            self._waiting_key = None

    def _take_in(self, metrics: MetricsRow, actor: Snapshot, noise_key: Array) -> None:
        self._rows.append(metrics)
        self._snapshots.append((actor, noise_key))

    def policy(self) -> Policy:
        state = self._state.unpack_on_host()
        return Policy(state.algorithm.networks, state.normalizers, self._masked)

    def _whole(self) -> dict[str, PyTree]:
        return {"training": self._state.unpack_on_host(), "masked": np.bool(self._masked)}

    def arrays(self) -> Arrays:
        return to_arrays(self._whole())

    def restore(self, saved: Arrays) -> None:
        whole = refilled(self._whole(), [saved])
        self._masked, state = bool(whole["masked"]), self._state.refilled(whole["training"])
        self._begin(self._compile(_resume, state, donated=(1,))(self._hyperparameters, state))

    def close(self) -> None:
        if self._two_cores:
            self._two_cores.close()


class PythonTrainer(RolloutTrainer):
    """Steps the environments itself."""

    def __init__(
        self,
        job: Job,
        envs: VectorEnvironment,
        device: Device,
        stopping: threading.Event,
        goals: GoalTask | None,
    ) -> None:
        super().__init__(job, device, stopping, goals)
        on_gpu = device.platform != "cpu" and resources.work(job, envs.size) >= resources.WORTH_A_GPU
        self._acting_device = device if on_gpu else scan_device()
        self._collector = Collector(
            job, envs, self._snapshot.shapes, self._start.shapes.carry, self._acting_device
        )
        self._compile_learning(self._collector.shapes)
        self._begin()

    def _collect(self, steps: int) -> Collected:
        if not self._collector.has_begun:  # a resumed run must not replay its first episodes
            seed = np.random.SeedSequence(self.job.seed, spawn_key=(2, steps) if steps else (2,))
            self._collector.reset(seed, self._first_carry)
        weights = self._snapshots.popleft()
        if self._acting_device is not self.device:
            weights = jax.tree.map(np.asarray, weights)  # which waits for the update that makes them
        collected = self._collector.collect(*weights, steps, self._stopping, self.meanwhile)
        self._masked |= self._collector.masked
        return collected
