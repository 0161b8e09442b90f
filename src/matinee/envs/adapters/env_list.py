"""Separate `gym.Env` objects, stepped in turn."""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from matinee.envs.adapters.old_gym import five_values, simulator_in, two_values
from matinee.envs.infos import info_values
from matinee.envs.masks import mask_getter, mask_in
from matinee.envs.vector import CheckedEnvironment, StepLog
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

    def _note_mask(self, slot: int, info: Any) -> None:
        mask = mask_in(info) if info else None
        if mask is None and (getter := self._mask_getters[slot]):
            mask = getter()
        if mask is not None:
            self._allow(slot, mask)

    def _restart(self, slot: int, seed: int | None = None) -> object:
        """Gives the first observation."""
        self._slot, env = slot, self.envs[slot]
        if seed is not None:  # simulators draw from their spaces too
            env.observation_space.seed(seed + 1)
            env.action_space.seed(seed + 2)
        seen, info = two_values(env.reset() if seed is None else env.reset(seed=seed), env.observation_space)
        if self._maskable and seed is not None:  # only now, as a property may need the state that reset makes
            self._mask_getters[slot] = mask_getter(env)
        if self._maskable:
            self._note_mask(slot, info)
        return seen

    def _reset(self, seeds: list[int]) -> Parts:
        obs = self.spaces.observations.empty(self.size)
        for slot, seed in enumerate(seeds):
            self._write(obs, slot, self._restart(slot, seed))
        return obs

    def _step_into(self, actions: Parts, log: StepLog, row: int) -> None:
        member, ended = self.spaces.actions.member, []
        for slot, env in enumerate(self.envs):
            self._slot, index = slot, (row, slot)
            result = env.step(member(actions, slot))
            if type(result) is not tuple or len(result) != 5:
                result = five_values(result)
            seen, reward, terminated, truncated, info = result
            self._write(log.next_obs, index, seen)
            log.reward[index] = reward if isinstance(reward, float) else _one_number(reward)
            if log.info is not None:
                log.info[index] = info_values(info, self.info_keys)
            if terminated or truncated:
                log.terminated[index], log.truncated[index] = bool(terminated), bool(truncated)
                ended.append(slot)
            elif self._maskable:
                self._note_mask(slot, info)
            if info and (terminated or truncated or log.whole_infos is not None):
                log.note(index, info, is_last=terminated or truncated)
        for obs, next_obs in zip(log.obs, log.next_obs, strict=False):
            obs[row + 1] = next_obs[row]
        for slot in ended:
            log.restarted[row, slot] = True
            self._write(log.obs, (row + 1, slot), self._restart(slot))
        if self._mask is not None:
            log.mask[row + 1], log.has_masks = self._mask, True


def _one_number(reward: object) -> float:
    if isinstance(reward, int | np.floating):
        return float(reward)
    if np.asarray(reward).size != 1 or np.asarray(reward).dtype.kind not in "biuf":
        raise UsageError(f"Its reward must be one number, not {reward!r:.100}.")
    return float(np.asarray(reward).item())
