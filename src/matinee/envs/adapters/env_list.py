"""Separate `gym.Env` objects, stepped in turn."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from matinee.envs.adapters.old_gym import five_values, simulator_in, two_values
from matinee.envs.infos import info_values
from matinee.envs.masks import mask_getter, mask_in
from matinee.envs.vector import CheckedEnvironment, Step
from matinee.errors import UsageError
from matinee.spaces import Parts, Spaces


def refuse_shared(envs: Sequence[Any]) -> None:
    if len({id(simulator_in(env)) for env in envs}) < len(envs):
        raise UsageError(
            "One environment object fills several slots. Make a new one on each call of your "
            "function, or pass the object itself."
        )


class EnvList(CheckedEnvironment):
    def __init__(
        self,
        envs: Sequence[gym.Env[Any, Any]],
        spaces: Spaces,
        info_keys: Sequence[str] = (),
        first_slot: int = 0,
    ) -> None:
        super().__init__(spaces, len(envs), info_keys, first_slot)
        refuse_shared(envs)
        for env in envs:
            if env.action_space != envs[0].action_space:
                raise UsageError(
                    f"The copies differ in their actions: {spaces.actions.space} and {env.action_space}."
                )
        self.envs = envs
        self._maskable = bool(spaces.actions.counts)
        self._mask_getters: dict[int, Callable[[], Any] | None] = {}
        self._all_valid = np.ones(len(envs), bool)

    def _note_mask(self, slot: int, info: Any) -> None:
        mask = mask_in(info) if info else None
        if mask is None and (getter := self._mask_getters[slot]):
            mask = getter()
        if mask is not None:
            self._allow(slot, mask)

    def _restart(self, obs: Parts, slot: int, seed: int | None = None) -> None:
        self._slot, env = slot, self.envs[slot]
        if seed is not None:  # simulators draw from their spaces too
            env.observation_space.seed(seed + 1)
            env.action_space.seed(seed + 2)
        seen, info = two_values(env.reset() if seed is None else env.reset(seed=seed), env.observation_space)
        self._write(obs, slot, seen)
        if self._maskable and seed is not None:  # only now, as a property may need the state that reset makes
            self._mask_getters[slot] = mask_getter(env)
        if self._maskable:
            self._note_mask(slot, info)

    def _reset(self, seeds: list[int]) -> Parts:
        obs = self.spaces.observations.empty(self.size)
        for slot, seed in enumerate(seeds):
            self._restart(obs, slot, seed)
        return obs

    def _step(self, actions: Parts) -> Step:
        obs = next_obs = self.spaces.observations.empty(self.size)
        rewards = np.empty(self.size)
        terminated, truncated = np.empty(self.size, bool), np.empty(self.size, bool)
        member, ended, values = self.spaces.actions.member, [], []
        for slot, env in enumerate(self.envs):
            self._slot = slot
            result = env.step(member(actions, slot))
            if type(result) is not tuple or len(result) != 5:
                result = five_values(result)
            seen, reward, terminated[slot], truncated[slot], info = result
            self._write(next_obs, slot, seen)
            rewards[slot] = reward if isinstance(reward, float | int) else _one_number(reward)
            if self._info_keys:
                values.append(info_values(info, self._info_keys))
            if result[2] or result[3]:
                ended.append(slot)
            elif self._maskable:
                self._note_mask(slot, info)
        if ended:
            obs = tuple(array.copy() for array in next_obs)
            for slot in ended:
                self._restart(obs, slot)
        logged = np.array(values) if values else None
        return Step(next_obs, rewards, terminated, truncated, self._all_valid, obs, self._mask, logged)


def _one_number(reward: Any) -> float:
    if np.size(reward) != 1 or np.asarray(reward).dtype.kind not in "biuf":
        raise UsageError(f"Its reward must be one number, not {reward!r:.100}.")
    return float(np.asarray(reward).item())
