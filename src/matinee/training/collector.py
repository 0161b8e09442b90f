"""Collecting rollouts from Python environments, which the compiled rollout loop calls at each step."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from matinee.algorithms.learner import Rollout
from matinee.envs.callback import PythonEnvs, calling
from matinee.envs.infos import InfoTally
from matinee.envs.rollout import roll_out
from matinee.envs.vector import StepLog, VectorEnvironment
from matinee.errors import Diverged
from matinee.networks.normalizers import Normalizers
from matinee.runtime import devices
from matinee.runtime.devices import Device
from matinee.spaces import Parts
from matinee.training.job import Job
from matinee.training.program import KEY_KIND, Program, acting, blank_carry

TELL_EVERY_SECONDS = 1

Snapshot = tuple[PyTree, Normalizers]  # of an actor, and the normalisers that it reads through


class Collected(NamedTuple):
    rollout: Rollout
    infos: list[np.ndarray]  # for each step, a row for each episode that it ended, if `log_info` asks
    scored: tuple[np.ndarray, np.ndarray]  # what adds to the logged returns, and where their episodes end
    success: np.ndarray | None  # (T, N), if the last info of any episode had it
    whole_infos: np.ndarray | None  # (T, N), of a goal environment


def _collect(
    program: Program,
    on_cpu: bool,
    caller: Array,
    hyperparameters: Array,
    snapshot: Snapshot,
    key_data: Array,
    obs: Parts,
    carry: PyTree,
) -> tuple[tuple[Parts, PyTree], tuple[Array, PyTree]]:
    """The next observations with the actor's carry, and its actions and extras."""
    learner = program.learner(hyperparameters)
    running, (_, chosen, _) = roll_out(
        acting(learner, *snapshot),
        PythonEnvs(caller, on_cpu, tells_restarts=bool(jax.tree.leaves(carry))),
        (obs, carry),
        blank_carry(learner),
        (learner.draw_noise(jax.random.wrap_key_data(key_data, impl=KEY_KIND)), None),
        learner.config.rollout_shape[0],
    )
    return running, chosen


class Collector:
    """Plays a job's N environments. It is made from the shapes of a snapshot, and of the actor's carry."""

    def __init__(
        self, job: Job, envs: VectorEnvironment, snapshot: Snapshot, carry: PyTree, device: Device
    ) -> None:
        program, spaces = job.program, job.program.spaces
        self._envs, self._length, self.has_begun = envs, job.config.rollout_shape[0], False
        self._hyperparameters = devices.put(program.hyperparameters(job.config), device)
        self._tally = InfoTally(job.options.log_info, envs.size) if job.options.log_info else None
        # A mask may come at any step, so one is always passed where it could.
        self._takes_masks = program.algorithm.USES_MASKS and bool(spaces.actions.counts)
        self.masked = False  # whether one has come
        self._obs = tuple(rows[0] for rows in self._inputs(envs.new_log(0)))
        arguments = np.int32(0), self._hyperparameters, snapshot, np.zeros(2, np.uint32), self._obs, carry
        self._on_cpu = device.platform == "cpu"
        self._scan = program.compile(_collect, [self._on_cpu], arguments, device)
        self.shapes = self._rollout(envs.new_log(self._length), *self._scan.shapes[1])  # of each rollout

    def _inputs(self, log: StepLog) -> Parts:
        return (*log.obs, log.mask) if self._takes_masks else log.obs

    def reset(self, seed: np.random.SeedSequence, carry: PyTree) -> None:
        self._carry, self.has_begun = carry, True
        obs, mask = self._envs.reset(seed)
        gives_mask = self._takes_masks and mask is not None
        self._obs = (*obs, mask) if gives_mask else (*obs, *self._obs[len(obs) :])
        self.masked |= gives_mask

    def collect(
        self,
        snapshot: Snapshot,
        noise_key: Array | np.ndarray,
        steps: int,
        stopping: threading.Event,
        meanwhile: Callable[[int], None] = lambda steps: None,
    ) -> Collected:
        """The rollout that follows the run's first `steps` transitions."""
        envs, log = self._envs, self._envs.new_log(self._length)
        inputs, to_numpy = self._inputs(log), envs.spaces.actions.to_numpy
        for rows, first in zip(inputs, self._obs, strict=True):
            rows[0] = first
        replies = [*(rows[1:] for rows in inputs), log.restarted]
        row, tell_at = 0, time.monotonic() + TELL_EVERY_SECONDS

        def step(sent: Sequence[np.ndarray]) -> list[np.ndarray]:
            nonlocal row, tell_at
            if time.monotonic() > tell_at:
                envs.check(log, row)
                meanwhile(steps + row * envs.size)
                tell_at = time.monotonic() + TELL_EVERY_SECONDS
            if stopping.is_set():  # a slow simulator's rollout may take minutes
                raise KeyboardInterrupt
            for part in sent:
                if part.dtype.kind == "f" and math.isnan(np.vdot(part, part)):
                    raise Diverged(f"Training diverged: an action is NaN after step {steps:,}.")
            envs.step_into(to_numpy(sent), log, row)
            row += 1
            return [rows[row - 1] for rows in replies]

        arguments = self._hyperparameters, snapshot, noise_key, self._obs, self._carry
        try:
            (_, self._carry), chosen = calling(step, self._scan, *arguments, on_cpu=self._on_cpu)
        finally:
            envs.check(log, row)  # a bad value comes before whatever it led to
        self._obs = tuple([rows[-1] for rows in inputs])
        self.masked |= self._takes_masks and log.has_masks
        done = log.terminated | log.truncated
        scored, infos = log.game or (log.reward, done), []
        if self._tally and log.info is not None:
            infos = [*map(self._tally.add, log.info, log.valid | done, scored[1], strict=False)]
        rollout = self._rollout(log, *jax.tree.map(np.asarray, chosen))
        return Collected(rollout, infos, scored, log.success, log.whole_infos)

    def _rollout(self, log: StepLog, action: Array, extras: PyTree) -> Rollout:
        obs = tuple([rows[:-1] for rows in self._inputs(log)])
        outcomes: list[PyTree] = [
            log.reward.astype(np.float32),
            log.terminated,
            log.truncated,
            log.next_obs,
            log.valid,
        ]
        if self._takes_masks:  # none is asked for as an episode ends, so there the last one stands in
            outcomes.append(np.where(log.restarted[..., None], log.mask[:-1], log.mask[1:]))
        return Rollout(obs, action, extras, *outcomes)
