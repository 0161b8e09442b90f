"""Training on an environment that is written in JAX, and so compiles with the learner.

Between compiled calls the state is `Packed` into a few arrays, which are quicker to pass than many.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from matinee.algorithms.learner import Rollout
from matinee.envs import compiled
from matinee.envs.compiled import MASK_METHOD, CompiledEnv, CompiledEnvs, Slots, Static
from matinee.envs.infos import info_key
from matinee.envs.rollout import roll_out
from matinee.networks.agent import Networks
from matinee.policy.policy import Policy
from matinee.runtime import devices
from matinee.runtime.compile_cache import Executable
from matinee.runtime.devices import Device
from matinee.runtime.packing import Packed, pack
from matinee.storage.arrays import Arrays, refilled, to_arrays
from matinee.training import faults
from matinee.training.job import Job
from matinee.training.program import (
    Program,
    TrainingState,
    acting,
    blank_carry,
    initial_state,
    learn_from,
    resumed_state,
)
from matinee.training.resources import wants_two_cores
from matinee.training.trainer import MetricsRow, Trace, Trainer, as_row, by_name, chunk_capacity
from matinee.training.two_cores import Prepared, State, TwoCores, lanes_of

Running = tuple[State, Packed[Slots]]


class Constants(NamedTuple):
    """What compiled code is given, and never changes."""

    env_arrays: PyTree
    hyperparameters: PyTree


class Entry(NamedTuple):
    """What the logs need of a rollout."""

    reward: Array
    done: Array
    fault: Array
    info: Array | None
    success: Array | None


def start(
    program: Program, env: Static, constants: Constants, networks: Networks, key_data: Array
) -> Running:
    learner = program.learner(constants.hyperparameters)
    state = initial_state(program, constants.hyperparameters, networks, key_data)
    key, env_key = jax.random.split(state.key)
    slots = compiled.start(
        env.join(constants.env_arrays), compiled.draw_keys(env_key, learner.config.num_envs)
    )
    return pack(state._replace(key=key)), pack(slots)


def resume(program: Program, env: Static, constants: Constants, state: State) -> State:
    return pack(resumed_state(program.learner(constants.hyperparameters), state.unpack(), new_episodes=False))


def iteration(
    program: Program,
    env: Static,
    constants: Constants,
    running: tuple[TrainingState, Slots],
    progress: Array,
    in_lanes: bool = False,
) -> tuple[tuple[TrainingState, Slots], Entry, PyTree]:
    """Collect one rollout, and learn from it, or `in_lanes` only prepare the updates."""
    learner, (state, slots) = program.learner(constants.hyperparameters), running
    envs = CompiledEnvs(env.join(constants.env_arrays), learner.spaces, learner.USES_MASKS, env.info_keys)
    shape = learner.config.rollout_shape
    key, noise_key, step_key, reset_key, learn_key = jax.random.split(state.key, 5)
    (slots, carry), (obs, (action, extras), outcome) = roll_out(
        acting(learner, learner.actor(state.algorithm), state.normalizers),
        envs,
        (slots, state.carry),
        blank_carry(learner),
        (learner.draw_noise(noise_key), envs.draw(step_key, reset_key, shape, slots)),
        shape[0],
    )
    next_obs, reward, terminated, truncated, next_mask, info, success = outcome
    valid = jnp.ones(shape, bool)
    rollout = Rollout(obs, action, extras, reward, terminated, truncated, next_obs, valid, next_mask)
    state = state._replace(key=key, carry=carry)
    state, result = learn_from(
        program, constants.hyperparameters, state, rollout, learn_key, progress, in_lanes
    )
    entry = Entry(reward, rollout.done, faults.find(learner.spaces, rollout), info, success)
    return (state, slots), entry, result


def chunk(
    program: Program, env: Static, constants: Constants, running: Running, progress: Array, rollouts: Array
) -> tuple[Running, tuple[Entry, MetricsRow]]:
    """So many iterations as one loop. Their count is traced, and the log has a row for each `progress`."""

    @jax.jit  # so that finding the log's shapes does not trace it twice
    def once(running: PyTree, progress: Array) -> tuple[PyTree, PyTree]:
        running, entry, metrics = iteration(program, env, constants, running, progress)
        return running, (entry, as_row(metrics))

    def logged(index: Array, carried: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        running, row = once(carried[0], progress[index])
        return running, jax.tree.map(
            lambda rows, x: jax.lax.dynamic_update_index_in_dim(rows, x, index, 0), carried[1], row
        )

    first = running[0].unpack(), running[1].unpack()
    log = jax.tree.map(
        lambda x: jnp.zeros((len(progress), *x.shape), x.dtype), once.eval_shape(first, progress[0])[1]
    )
    (state, slots), log = jax.lax.fori_loop(0, rollouts, logged, (first, log))
    return (pack(state), pack(slots)), log


def _until_the_lanes(
    program: Program, env: Static, constants: Constants, running: Running, progress: Array
) -> tuple[Running, Entry, Prepared]:
    """One iteration, up to where the actor's updates and the critic's part ways."""
    unpacked = running[0].unpack(), running[1].unpack()
    (state, slots), entry, work = iteration(program, env, constants, unpacked, progress, in_lanes=True)
    lanes = lanes_of(program, constants.hyperparameters, state)
    return (pack(state), pack(slots)), entry, (pack(work), lanes.blocks(work))


def partition_for(job: Job, env: CompiledEnv) -> tuple[CompiledEnv, Static]:
    return compiled.partition(env, [info_key(name)[0] for name in job.options.log_info])


def policy_of(job: Job, env: CompiledEnv, state: TrainingState) -> Policy:
    masked = job.program.algorithm.USES_MASKS and hasattr(env, MASK_METHOD)
    return Policy(state.algorithm.networks, state.normalizers, masked)


def trace_of(log: Entry, metrics: Sequence[MetricsRow], policy: Policy, steps: int) -> Trace:
    reward, done, found, info, success = jax.tree.map(np.asarray, log)
    fault = faults.explain(found, policy.spaces, reward.shape[1:], steps)
    trace = Trace(
        reward, done, np.ones(done.shape, bool), by_name(metrics), policy, fault=fault, step_info=info
    )
    return trace if success is None else trace._replace(success=success[done].astype(np.float64))


class CompiledTrainer(Trainer):
    def __init__(self, job: Job, env: CompiledEnv, device: Device) -> None:
        super().__init__(job, device)
        self._env, self._two_cores = env, None
        arrays, self._static = partition_for(job, env)
        self._constants = devices.put(Constants(arrays, job.program.hyperparameters(job.config)), device)
        untrained = jax.tree.map(np.asarray, job.untrained())
        begin = self._compile(start, untrained)
        if device.platform == "cpu" and wants_two_cores(job):
            self._prepare = self._compile(_until_the_lanes, (begin.shapes, job.progress(0)), donated=[1])
            (state, _), _, prepared = self._prepare.shapes
            self._two_cores = TwoCores(job.program, self._constants.hyperparameters, state, prepared, device)
        else:
            self._chunk = self._compile(chunk, (begin.shapes, self._schedule(0), np.int32(0)), donated=[1])
        self._state, self._slots = begin(self._constants, *untrained)

    def _compile(
        self, function: Callable[..., PyTree], arguments: Sequence[PyTree], donated: Sequence[int] = ()
    ) -> Executable[PyTree]:
        return self.job.program.compile(
            function, [self._static], (self._constants, *arguments), self.device, donated
        )

    def _schedule(self, steps: int) -> np.ndarray:
        return self.job.progress(steps + self.job.config.rollout_size * np.arange(chunk_capacity(self.job)))

    def advance(self, steps: int, rollouts: int) -> Trace:
        schedule = self._schedule(steps)
        if self._two_cores is None:  # the whole chunk is one compiled loop
            running, log = self._chunk(
                self._constants, (self._state, self._slots), schedule, np.int32(rollouts)
            )
            self._state, self._slots = running
            entries, metrics = jax.tree.map(lambda column: np.asarray(column)[:rollouts], log)
            return trace_of(entries, [metrics], self.policy(), steps)
        log, rows = [], []  # on two cores, each rollout's updates are made by threads
        for progress in schedule[:rollouts]:
            (state, self._slots), entry, prepared = self._prepare(
                self._constants, (self._state, self._slots), progress
            )
            self._two_cores.start(state, prepared)
            log.append(jax.tree.map(np.asarray, entry))
            self._state, metrics = self._two_cores.finish()
            rows.append(metrics)
        return trace_of(jax.tree.map(lambda *each: np.stack(each), *log), rows, self.policy(), steps)

    def policy(self) -> Policy:
        return policy_of(self.job, self._env, self._state.unpack_on_host())

    def _whole(self) -> dict[str, PyTree]:
        return {"training": self._state.unpack_on_host(), "envs": self._slots.unpack_on_host()}

    def arrays(self) -> Arrays:
        return to_arrays(self._whole())

    def restore(self, saved: Arrays) -> None:
        whole = refilled(self._whole(), [saved])
        state, self._slots = self._state.refilled(whole["training"]), self._slots.refilled(whole["envs"])
        self._state = self._compile(resume, [state], donated=[1])(self._constants, state)

    def close(self) -> None:
        if self._two_cores:
            self._two_cores.close()
