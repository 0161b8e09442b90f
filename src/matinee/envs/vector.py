"""Environments stepped from Python, N at a time, behind one interface."""

import abc
import math
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from matinee.config.settings import FLOAT32_MAX
from matinee.envs.generators import seed_globals
from matinee.errors import EnvError, MatineeError
from matinee.spaces import Parts, Spaces
from matinee.spaces.observations import wrong_shape

Failure = TypeVar("Failure", bound=MatineeError)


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

    @property
    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """What adds to each episode's return, and whether the episode is over."""
        return self.game or (self.reward, self.terminated | self.truncated)


class VectorEnvironment(abc.ABC):
    """N environments that restart by themselves."""

    def __init__(self, spaces: Spaces, size: int) -> None:
        self.spaces = spaces
        self.size = size

    @abc.abstractmethod
    def reset(self, seed: np.random.SeedSequence) -> tuple[Parts, np.ndarray | None]:
        """The first observations, and their action masks if there are any."""

    @abc.abstractmethod
    def step(self, actions: Parts) -> Step: ...


class CheckedEnvironment(VectorEnvironment):
    """Turns whatever the environments get wrong into an `EnvError` that names the step and the slot."""

    def __init__(self, spaces: Spaces, size: int, info_keys: Sequence[str], first_slot: int = 0) -> None:
        super().__init__(spaces, size)
        self._info_keys = info_keys
        self._first_slot = first_slot  # where a worker's share begins
        self._slot: int | None = None  # the one being handled, if they are handled in turn
        self._mask: np.ndarray | None = None
        self._steps = 0

    @abc.abstractmethod
    def _reset(self, seeds: list[int]) -> Parts: ...

    @abc.abstractmethod
    def _step(self, actions: Parts) -> Step: ...

    def reset(self, seed: np.random.SeedSequence) -> tuple[Parts, np.ndarray | None]:
        # Gymnasium would give slot i the seed + i, so that neighbouring seeds shared episodes.
        seeds = (seed.generate_state(self._first_slot + self.size)[self._first_slot :] >> 1).tolist()
        self._steps, self._slot, self._mask = 0, None, None
        seed_globals(seeds[0])  # many simulators draw from them. `open_env` gives the caller's back.
        try:
            obs = self._reset(seeds)
        except (Exception, SystemExit) as error:
            raise self._failure(error) from error
        self._check(obs)
        return obs, self._mask

    def step(self, actions: Parts) -> Step:
        self._steps, self._slot, self._mask = self._steps + 1, None, None
        try:
            step = self._step(actions)
        except (Exception, SystemExit) as error:
            raise self._failure(error) from error
        if not math.sqrt(np.vdot(step.reward, step.reward)) < FLOAT32_MAX:
            for slot in np.flatnonzero(~(np.abs(step.reward) < FLOAT32_MAX)).tolist():
                raise self._error(slot, f"The reward is {step.reward[slot]}, which is not a finite float32.")
        self._check(step.next_obs)
        if step.obs is not step.next_obs:
            self._check(step.obs)
        return step

    def _check(self, obs: Parts) -> None:
        if fault := self.spaces.observations.fault(obs):
            raise self._error(fault[0], f"The {fault[1]}.")

    def _error(self, slot: int | None, cause: str) -> EnvError:
        who = "The vector environment" if slot is None else f"Environment {self._first_slot + slot}"
        when = f"step {self._steps:,}" if self._steps else "first reset"
        return EnvError(f"{who} failed at its {when}. {cause}")

    def _failure(self, error: BaseException) -> EnvError:
        if isinstance(error, MatineeError):
            return self._error(self._slot, str(error))
        return with_traceback(self._error(self._slot, f"{type(error).__name__}: {error}"), error)

    def _read(self, obs: Any, batch_shape: tuple[int, ...]) -> Parts:
        parts, found = self.spaces.observations.read(obs)
        if found != batch_shape:
            raise wrong_shape(self.spaces.observations.parts[0], parts[0].shape, batch_shape)
        return parts

    def _write(self, batch: Parts, slot: int, obs: Any) -> None:
        """Copy one observation into a batch at once: the environment may reuse its array."""
        layout, first = self.spaces.observations, batch[0]
        if (
            not layout.is_nested
            and layout.parts[0].origin is None
            and getattr(obs, "shape", None) == first.shape[1:]
            and (first.dtype.kind == "f" or obs.dtype == first.dtype)
        ):
            first[slot] = obs
            return
        for array, part in zip(batch, self._read(obs, ()), strict=True):
            array[slot] = part

    def _allow(self, slot: int, mask: Any) -> None:
        if self._mask is None:
            self._mask = np.ones((self.size, self.spaces.actions.num_logits), bool)
        self._mask[slot] = self.spaces.actions.read_mask(mask)


def with_traceback(failure: Failure, cause: BaseException) -> Failure:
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
