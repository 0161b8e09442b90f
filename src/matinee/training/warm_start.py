"""The state in which a run with `init` or `demos` begins: its actor, its statistics and its replay."""

import dataclasses
import math
import threading
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from matinee.algorithms.hold import Hold
from matinee.algorithms.horizon import STEPS_TO_USUAL
from matinee.algorithms.learner import Rollout
from matinee.algorithms.off_policy_state import OffPolicyState
from matinee.envs.source import Source
from matinee.errors import UsageError
from matinee.imitation.cloning import clone, empty_normalizers
from matinee.imitation.dagger import TEACHERS_SHARE, dagger
from matinee.imitation.demonstrations import Demonstrations, joined, stacks
from matinee.imitation.recording import Recorder, Teacher
from matinee.imitation.transfer import copied, covers
from matinee.networks.agent import Networks
from matinee.networks.normalizers import Normalizers
from matinee.policy.policy import Policy
from matinee.replay.schedule import Schedule
from matinee.runtime import devices
from matinee.runtime.packing import pack
from matinee.storage.arrays import Arrays, to_arrays
from matinee.training.job import Job
from matinee.training.program import Program, TrainingState, initial_state, learn_from
from matinee.training.start import Start
from matinee.training.two_cores import State

# The steps that teach a clone are a share of the budget, within limits. The last, a share too, comes first.
PLAYED_SHARE, LEAST_PLAYED, MOST_PLAYED, LARGEST_SHARE = 0.05, 600, 20_000, 0.2
PROBE_SHARE, LONGEST_PROBE = 0.05, 1000  # the same, to see whether a policy's statistics suit the environment
MOST_EARNED_UPDATES = 5000  # for the critics, from the steps that replay starts with
CATCH_UP_RATIO = 5
CHUNK_ROWS = 1024


class WarmStart(NamedTuple):
    job: Job  # whose record now says what was done
    state: Arrays
    steps: int  # that were played


def warm_start(job: Job, source: Source, stopping: threading.Event) -> WarmStart:
    assert job.start
    start, policy, data = _first_policy(job, job.start, source, stopping)
    state = _first_state(job, policy, data, start.record.played_steps)
    return WarmStart(
        dataclasses.replace(job, start=start), to_arrays({"training": state}), start.record.played_steps
    )


def _first_policy(
    job: Job, start: Start, source: Source, stopping: threading.Event
) -> tuple[Start, Policy, Demonstrations]:
    """Also gives the record of how it was made, and all the steps that were played or logged."""
    config, spaces, (networks, _) = job.config, job.program.spaces, job.untrained()
    most_steps, teacher = int(LARGEST_SHARE * config.steps), start.teacher
    to_play = min(max(int(PLAYED_SHARE * config.steps), LEAST_PLAYED), MOST_PLAYED, most_steps)

    def recorder_for(teacher: Teacher) -> Recorder:
        # A function may keep a memory, so it gets one episode at a time.
        size = config.rollout_shape[1] if isinstance(teacher, Policy) else source.count_for(1) or 1
        return Recorder(source.vector(size, spaces.exact()), spaces, teacher, job.seed, stopping)

    played, policy, weights = list[Demonstrations](), None, "cloned"
    if start.policy:
        recorder = recorder_for(start.policy)
        shown = recorder.record(max(min(int(PROBE_SHARE * config.steps), LONGEST_PROBE), 1))
        policy, data, weights = copied(start.policy, networks, config, spaces), shown.steps, "copied"
        if policy is None or not covers(policy, data):
            policy, data = dagger(networks, config, recorder, shown, to_play - data.size, stopping)
            weights = "distilled"
        played.append(data)
    if teacher:
        recorder = recorder_for(teacher)
        shown = recorder.record(max(int(TEACHERS_SHARE * to_play), 1), most_steps=most_steps)
        start, data = start.with_returns(shown.returns), shown.steps
        if policy is None:
            left = max(to_play - data.size, to_play // 4)
            policy, data = dagger(networks, config, recorder, shown, left, stopping)
        played.append(data)
    if policy is None and start.logs:
        policy = clone(
            networks, config, spaces, start.logs.steps, np.random.default_rng([job.seed, 7]), stopping
        )
    if policy is None:
        raise UsageError("This run ended before its first checkpoint. Train it anew, with its init or demos.")
    start = start.as_carried_out(weights, sum(each.size for each in played))
    return start, policy, joined([*([start.logs.steps] if start.logs else []), *played])


def _begin(
    program: Program, hyperparameters: Array, networks: Networks, normalizers: Normalizers, key_data: Array
) -> State:
    return pack(initial_state(program, hyperparameters, networks, key_data)._replace(normalizers=normalizers))


def _store(program: Program, hyperparameters: Array, packed: State, rollouts: Rollout, count: Array) -> State:
    """Take in so many rollouts as training would, but for their updates."""

    def store(index: Array, state: TrainingState) -> TrainingState:
        rollout = jax.tree.map(lambda column: column[index], rollouts)
        return learn_from(
            program, hyperparameters, state, rollout, state.key, hyperparameters[0], in_lanes=True
        )[0]

    return pack(jax.lax.fori_loop(0, count, store, packed.unpack()))


def _first_state(job: Job, policy: Policy, data: Demonstrations, played: int) -> TrainingState:
    program, config, device = job.program, job.config, devices.cpu()
    networks, theirs = policy.weights
    # The statistics of rewards start afresh, as the rewards may have changed.
    normalizers = dataclasses.replace(
        empty_normalizers(config, program.spaces), observations=theirs.observations, pixels=theirs.pixels
    )
    hyperparameters = program.hyperparameters(config)
    arguments = (
        hyperparameters,
        networks,
        jax.tree.map(np.asarray, normalizers),
        job.untrained()[1].astype(np.uint32),
    )
    packed = program.compile(_begin, (), arguments, device)(*arguments)
    has_replay = isinstance(jax.eval_shape(packed.unpack).algorithm, OffPolicyState)
    for rollouts, count in _rollouts(job, data) if has_replay else ():
        given = hyperparameters, packed, rollouts, np.int32(count)
        packed = program.compile(_store, (), given, device, donated=[1])(*given)
    is_trained = bool(job.start and job.start.policy)
    # Critics that begin with a teacher's steps in replay have less to catch up on.
    hold = Hold.of(max(config.steps - played, 1), config.rollout_size, is_brief=has_replay and not is_trained)
    state = packed.unpack_on_host()._replace(hold=hold)
    if is_trained and not program.relabels:  # it has had time to learn from distant effects
        state = state._replace(horizon=state.horizon._replace(steps=jnp.float32(STEPS_TO_USUAL)))
    if not has_replay:
        return state
    replay_ratio = getattr(config, "replay_ratio", 0)
    if replay_ratio and not is_trained:  # new critics need many rounds of updates to see far ahead
        replay_ratio = max(replay_ratio, CATCH_UP_RATIO)
    earned = min(data.size * replay_ratio, MOST_EARNED_UPDATES)
    schedule = Schedule.start(warmup_steps=0)._replace(credit=jnp.float32(earned))
    return state._replace(algorithm=state.algorithm._replace(schedule=schedule))


def _rollouts(job: Job, data: Demonstrations) -> Iterator[tuple[Rollout, int]]:
    """The steps shared among the environments' slots, in stacks of rollouts, with how many of those count."""
    (length, num_envs), layout, starts = (
        job.config.rollout_shape,
        job.program.spaces.observations,
        data.starts,
    )
    total, at_once = math.ceil(data.size / (length * num_envs)), max(CHUNK_ROWS // (length * num_envs), 1)
    column_rows, parts = total * length, len(layout.parts)
    for first in range(0, total, at_once):
        steps = np.arange(first * length, (first + at_once) * length).reshape(at_once, length, 1)
        wanted = steps + column_rows * np.arange(num_envs)
        valid, rows = wanted < data.size, wanted.clip(max=data.size - 1)
        taken = jax.tree.map(lambda column, rows=rows: column[rows], data)
        terminated = taken.terminated & valid
        truncated = (taken.truncated | (steps == column_rows - 1)) & valid & ~terminated
        extras = ((), stacks(layout, data.obs, starts, rows)) if layout.stacked else ()
        next_mask = taken.next_obs[parts] if len(taken.next_obs) > parts else None
        outcome: tuple[PyTree, ...] = (
            taken.reward * valid,
            terminated,
            truncated,
            taken.next_obs[:parts],
            valid,
            next_mask,
        )
        yield Rollout(taken.obs, taken.action, extras, *outcome), min(at_once, total - first)
