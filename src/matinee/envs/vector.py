"""Environments stepped from Python, N at a time, behind one interface."""

import abc
import math
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from matinee.config.settings import FLOAT32_MAX
from matinee.envs.generators import seed_globals
from matinee.envs.infos import numbers_in, success_in
from matinee.errors import EnvError, MatineeError
from matinee.spaces import Parts, Spaces
from matinee.spaces.observations import wrong_shape


class Step(NamedTuple):
    """What one step did in each of N environments. Every array is Matinee's own copy."""

    next_obs: Parts  # where the action led, also when that ended the episode
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray  # False where the action was ignored, or nobody knows where it led
    obs: Parts  # what to act on next
    mask: np.ndarray | None  # the actions allowed next, if any environment said
    info: np.ndarray | None  # (N, keys): the values that were asked for, or NaN
    # What logs and evaluations count, where that is not what is learned from: a game's score and its end.
    game: tuple[np.ndarray, np.ndarray] | None = None
    success: np.ndarray | None = None  # of each episode that ended, or NaN
    whole_infos: np.ndarray | None = None  # of a goal environment, whose `compute_reward` may read them

    @property
    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """What adds to each episode's return, and whether the episode is over."""
        return self.game or (self.reward, self.terminated | self.truncated)


class StepLog:
    """Room for T steps of N environments, which write straight into it. Each array starts with (T, N).

    `obs` and `mask` have one more row. Step t acts on their row t, and writes the next.
    """

    def __init__(self, spaces: Spaces, length: int, size: int, info_keys: int) -> None:
        shape = length, size
        self.obs = spaces.observations.empty(length + 1, size)
        self.mask = np.ones((length + 1, size, spaces.actions.num_logits), bool)
        self.has_masks = False  # whether any environment gave one
        self.next_obs = spaces.observations.empty(*shape)
        self.reward = np.zeros(shape)
        self.terminated, self.truncated, self.restarted = np.zeros((3, *shape), bool)
        self.valid = np.ones(shape, bool)
        self.info = np.zeros((*shape, info_keys)) if info_keys else None
        self.game: tuple[np.ndarray, np.ndarray] | None = None
        self.success: np.ndarray | None = None  # until an episode's last info has it
        self.whole_infos = np.full(shape, {}, object) if spaces.observations.goals else None

    def note(self, index: tuple[int, int], info: object, is_last: bool) -> None:
        """Keep what is needed of a step's info, whether or not it was asked for."""
        if self.whole_infos is not None:
            self.whole_infos[index] = numbers_in(info)
        if is_last and not math.isnan(success := success_in(info)):
            self._successes()[index] = success

    def _successes(self) -> np.ndarray:
        if self.success is None:
            self.success = np.full(self.reward.shape, np.nan)
        return self.success

    def write(self, row: int, step: Step, slots: slice = slice(None)) -> None:
        for next_obs, obs, led_to, seen in zip(self.next_obs, self.obs, step.next_obs, step.obs, strict=True):
            next_obs[row, slots], obs[row + 1, slots] = led_to, seen
        self.reward[row, slots], self.valid[row, slots] = step.reward, step.valid
        self.terminated[row, slots], self.truncated[row, slots] = step.terminated, step.truncated
        self.restarted[row, slots] = step.terminated | step.truncated | ~step.valid
        if step.mask is not None:
            self.mask[row + 1, slots], self.has_masks = step.mask, True
        if self.info is not None:
            self.info[row, slots] = step.info
        if step.game:
            self.game = self.game or (np.zeros_like(self.reward), np.zeros_like(self.valid))
            self.game[0][row], self.game[1][row] = step.game
        if step.success is not None:
            self._successes()[row, slots] = step.success
        if step.whole_infos is not None and self.whole_infos is not None:
            self.whole_infos[row, slots] = step.whole_infos

    def read(self, row: int) -> Step:
        return Step(
            tuple([part[row] for part in self.next_obs]),
            self.reward[row],
            self.terminated[row],
            self.truncated[row],
            self.valid[row],
            tuple([part[row + 1] for part in self.obs]),
            self.mask[row + 1] if self.has_masks else None,
            None if self.info is None else self.info[row],
            self.game and (self.game[0][row], self.game[1][row]),
            None if self.success is None else self.success[row],
            None if self.whole_infos is None else self.whole_infos[row],
        )


class VectorEnvironment(abc.ABC):
    """N environments that restart by themselves."""

    def __init__(self, spaces: Spaces, size: int, info_keys: Sequence[str] = ()) -> None:
        self.spaces = spaces
        self.size = size
        self.info_keys = info_keys
        self.sat_out: np.ndarray | None = None  # the slots whose agents missed a game that has just ended

    @abc.abstractmethod
    def reset(self, seed: np.random.SeedSequence) -> tuple[Parts, np.ndarray | None]:
        """The first observations, and their action masks if there are any."""

    @abc.abstractmethod
    def step_into(self, actions: Parts, log: StepLog, row: int) -> None:
        """Take a step, and leave its values to `check`."""

    def check(self, log: StepLog, rows: int) -> None:  # noqa: B027  (most have checked each step already)
        """Raise an `EnvError` for the first unsound value in the latest steps, which fill so many rows."""

    def new_log(self, length: int) -> StepLog:
        return StepLog(self.spaces, length, self.size, len(self.info_keys))

    def step(self, actions: Parts) -> Step:
        """One step, checked at once."""
        log = self.new_log(1)
        self.step_into(actions, log, 0)
        self.check(log, 1)
        return log.read(0)


class CheckedEnvironment(VectorEnvironment):
    """Turns whatever the environments get wrong into an `EnvError` that names the step and the slot."""

    def __init__(self, spaces: Spaces, size: int, info_keys: Sequence[str], first_slot: int = 0) -> None:
        super().__init__(spaces, size, info_keys)
        self._first_slot = first_slot  # where a worker's share begins
        self._slot: int | None = None  # the one being handled, if they are handled in turn
        self._mask: np.ndarray | None = None
        self._steps = 0  # that are complete
        layout, first = spaces.observations, spaces.observations.parts[0]
        # That of an observation which can be copied as it is.
        self._plain_shape = None if layout.is_nested or first.origin is not None else first.shape
        self._takes_any_dtype = first.dtype.kind == "f"

    @abc.abstractmethod
    def _reset(self, seeds: list[int]) -> Parts: ...

    @abc.abstractmethod
    def _step_into(self, actions: Parts, log: StepLog, row: int) -> None: ...

    def reset(self, seed: np.random.SeedSequence) -> tuple[Parts, np.ndarray | None]:
        # Gymnasium would give slot i the seed + i, so that neighbouring seeds shared episodes.
        seeds = (seed.generate_state(self._first_slot + self.size)[self._first_slot :] >> 1).tolist()
        self._steps, self._slot, self._mask = 0, None, None
        seed_globals(seeds[0])  # many simulators draw from them. `open_env` gives the caller's back.
        try:
            obs = self._reset(seeds)
        except (Exception, SystemExit) as error:
            raise self._failure(0, error) from error
        if fault := self.spaces.observations.fault(obs):
            raise self._error(0, fault[0], f"The {fault[1]}.")
        return obs, self._mask

    def step_into(self, actions: Parts, log: StepLog, row: int) -> None:
        self._slot = self._mask = None
        try:
            self._step_into(actions, log, row)
        except (Exception, SystemExit) as error:
            raise self._failure(self._steps + 1, error) from error
        self._steps += 1

    def check(self, log: StepLog, rows: int) -> None:
        faults: list[tuple[int, str]] = []  # each with its index among all rows and slots
        rewards = log.reward[:rows].ravel()
        if not math.sqrt(np.vdot(rewards, rewards)) < FLOAT32_MAX:  # the quickest first look
            for index in np.flatnonzero(~(np.abs(rewards) < FLOAT32_MAX))[:1].tolist():
                faults.append((index, f"reward is {rewards[index]}, which is not a finite float32"))
        for obs in ([part[:rows] for part in log.next_obs], [part[1 : rows + 1] for part in log.obs]):
            if fault := self.spaces.observations.fault(tuple(obs)):
                faults.append(fault)
        if faults:
            index, cause = min(faults, key=lambda fault: fault[0])
            row, slot = divmod(index, self.size)
            raise self._error(self._steps - rows + row + 1, slot, f"The {cause}.")

    def _error(self, step: int, slot: int | None, cause: str) -> EnvError:
        who = "The vector environment" if slot is None else f"Environment {self._first_slot + slot}"
        when = f"step {step:,}" if step else "first reset"
        return EnvError(f"{who} failed at its {when}. {cause}")

    def _failure(self, step: int, error: BaseException) -> EnvError:
        if isinstance(error, MatineeError):
            return self._error(step, self._slot, str(error))
        return with_traceback(self._error(step, self._slot, f"{type(error).__name__}: {error}"), error)

    def _read(self, obs: object, batch_shape: tuple[int, ...]) -> Parts:
        parts, found = self.spaces.observations.read(obs)
        if found != batch_shape:
            raise wrong_shape(self.spaces.observations.parts[0], parts[0].shape, batch_shape)
        return parts

    def _write(self, arrays: Parts, index: int | tuple[int, int], obs: object) -> None:
        """Copy one observation into its place at once: the environment may reuse its array."""
        if (
            type(obs) is np.ndarray
            and obs.shape == self._plain_shape
            and (self._takes_any_dtype or obs.dtype == arrays[0].dtype)
        ):
            arrays[0][index] = obs
            return
        for array, part in zip(arrays, self._read(obs, ()), strict=True):
            array[index] = part

    def _allow(self, slot: int, mask: object) -> None:
        if self._mask is None:
            self._mask = np.ones((self.size, self.spaces.actions.num_logits), bool)
        self._mask[slot] = self.spaces.actions.read_mask(mask)


def with_traceback[Failure: MatineeError](failure: Failure, cause: BaseException) -> Failure:
    """Add the frames of the user's own code as a note, which also survives the way from another process."""
    ours, libraries = str(Path(__file__).parents[1]), sysconfig.get_path("purelib")
    frames = [
        frame
        for frame in traceback.extract_tb(cause.__traceback__)
        if not frame.filename.startswith((ours, "<frozen"))
    ]
    while len(frames) > 1 and frames[0].filename.startswith(libraries):  # Gymnasium's wrappers
        del frames[0]
    if frames:
        failure.add_note("It was raised in:\n" + "".join(traceback.format_list(frames)).rstrip())
    return failure
