"""Environments stepped from Python, N at a time, behind one interface."""

import abc
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from matinee.errors import EnvError, MatineeError, UsageError
from matinee.networks.observations import Parts
from matinee.networks.spaces import Spaces


class Step(NamedTuple):
    """What one step did in each of N environments. Every array is Matinee's own copy."""

    next_obs: Parts  # where the action led, also when that ended the episode
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray  # False where the environment ignored the action
    obs: Parts  # what to act on next


class Batch(abc.ABC):
    """N environments that restart by themselves. Whatever they get wrong becomes an `EnvError`."""

    def __init__(self, spaces: Spaces, size: int) -> None:
        self.spaces = spaces
        self.size = size
        self._steps = 0

    @abc.abstractmethod
    def _reset(self, seeds: list[int]) -> Parts: ...

    @abc.abstractmethod
    def _step(self, actions: np.ndarray) -> Step: ...

    def reset(self, seed: np.random.SeedSequence) -> Parts:
        # Gymnasium would give slot i the seed + i, so that neighbouring seeds shared episodes.
        seeds = (seed.generate_state(self.size) >> 1).tolist()
        try:
            obs = self._reset(seeds)
        except Exception as error:
            raise self._failure("reset", error) from error
        self._check_observation(obs)
        return obs

    def step(self, actions: np.ndarray) -> Step:
        self._steps += 1
        try:
            step = self._step(actions)
        except Exception as error:
            raise self._failure(f"step {self._steps:,}", error) from error
        self._check_finite("reward", (step.reward,))
        self._check_observation(step.next_obs)
        if step.obs is not step.next_obs:
            self._check_observation(step.obs)
        return step

    def _check_observation(self, obs: Parts) -> None:
        self._check_finite("observation", obs)
        if stray := self.spaces.observations.stray_category(obs):
            raise EnvError(
                f"At its step {self._steps:,}, environment {stray[0]} gave the observation {stray[1]}, "
                f"which is outside {self.spaces.observations.space}."
            )

    def _check_finite(self, field: str, arrays: Parts) -> None:
        for array in arrays:
            # The sum of squares is the quickest first look; only overflow makes it cry wolf.
            if not math.isfinite(np.vdot(array, array)) and not (finite := np.isfinite(array)).all():
                slot = np.argwhere(~finite)[0][0]
                raise EnvError(
                    f"At its step {self._steps:,}, environment {slot} gave the non-finite {field} "
                    f"{array[slot]}."
                )

    @staticmethod
    def _failure(when: str, error: Exception) -> EnvError:
        cause = str(error) if isinstance(error, MatineeError) else f"{type(error).__name__}: {error}"
        return EnvError(f"The environment failed at {when}. {cause}")

    def _read(self, obs: Any, batch_shape: tuple[int, ...]) -> Parts:
        parts, found = self.spaces.observations.read(obs)
        if found != batch_shape:
            expected = batch_shape + self.spaces.observations.parts[0].shape
            raise UsageError(f"The observation has the shape {parts[0].shape} in place of {expected}.")
        return parts

    def _write(self, batch: Parts, slot: int, obs: Any) -> None:
        """Copy one observation into a batch at once: the environment may reuse its array."""
        for array, part in zip(batch, self.spaces.observations.split(obs), strict=True):
            if getattr(part, "shape", None) != array.shape[1:]:
                self._read(obs, ())
            array[slot] = part


class EnvList(Batch):
    """Separate `gym.Env` objects, stepped in turn."""

    def __init__(self, envs: Sequence[gym.Env[Any, Any]]) -> None:
        super().__init__(Spaces(envs[0].observation_space, envs[0].action_space), len(envs))
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise UsageError(
                "One environment object fills several slots. Make a new one on each call of your "
                "function, or pass the object itself."
            )
        self.envs = envs
        self._scalar_actions = isinstance(envs[0].action_space, gym.spaces.Discrete)
        self._all_valid = np.ones(len(envs), bool)

    def _restart(self, obs: Parts, slot: int, seed: int | None = None) -> None:
        result = self.envs[slot].reset(seed=seed) if seed is not None else self.envs[slot].reset()
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UsageError("Its reset must return (observation, info), with a dictionary as info.")
        self._write(obs, slot, result[0])

    def _reset(self, seeds: list[int]) -> Parts:
        obs = self.spaces.observations.empty(self.size)
        for slot, seed in enumerate(seeds):
            self._restart(obs, slot, seed)
        return obs

    def _step(self, actions: np.ndarray) -> Step:
        obs = next_obs = self.spaces.observations.empty(self.size)
        rewards = np.empty(self.size)
        terminated, truncated = np.empty(self.size, bool), np.empty(self.size, bool)
        ended = []
        for slot, env in enumerate(self.envs):
            result = env.step(actions[slot] if self._scalar_actions else actions[slot, ...])
            if len(result) != 5:
                raise UsageError("Its step must return (observation, reward, terminated, truncated, info).")
            seen, reward, terminated[slot], truncated[slot], _ = result
            self._write(next_obs, slot, seen)
            rewards[slot] = reward if isinstance(reward, float | int) else _one_number(reward)
            if result[2] or result[3]:
                ended.append(slot)
        if ended:
            obs = tuple(array.copy() for array in next_obs)
            for slot in ended:
                self._restart(obs, slot)
        return Step(next_obs, rewards, terminated, truncated, self._all_valid, obs)


def _one_number(reward: Any) -> float:
    if np.size(reward) != 1:
        raise UsageError(f"Its reward must be one number, but has the shape {np.shape(reward)}.")
    return float(np.asarray(reward).item())


class VectorBatch(Batch):
    """A Gymnasium vector environment, in any of its three autoreset modes."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(Spaces(env.single_observation_space, env.single_action_space), env.num_envs)
        self.env = env
        # Older Gymnasium shares `metadata` between vector environments, so the attribute comes first.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._resetting = np.zeros(self.size, bool)

    def _reset(self, seeds: list[int]) -> Parts:
        self._resetting = np.zeros(self.size, bool)
        return self._read(self.env.reset(seed=seeds[0])[0], (self.size,))

    def _step(self, actions: np.ndarray) -> Step:
        seen, rewards, *flags, info = self.env.step(actions)
        obs = next_obs = self._read(seen, (self.size,))
        rewards = np.array(rewards, np.float64).reshape(self.size)
        valid = ~self._resetting
        terminated, truncated = (np.asarray(flag, bool).reshape(self.size) & valid for flag in flags)
        done = terminated | truncated
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = done
        elif self._mode is AutoresetMode.SAME_STEP and done.any():
            next_obs = tuple(array.copy() for array in obs)
            for slot in np.flatnonzero(done).tolist():
                self._write(next_obs, slot, info["final_obs"][slot])
        elif done.any():
            obs = self._read(self.env.reset(options={"reset_mask": done})[0], (self.size,))
        return Step(next_obs, np.where(valid, rewards, 0), terminated, truncated, valid, obs)
