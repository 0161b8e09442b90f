"""Gymnasium's vector environments, in any of their three autoreset modes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from matinee.aliases import Info
from matinee.config.options import SUCCESS
from matinee.envs import masks
from matinee.envs.adapters.env_list import refuse_shared
from matinee.envs.infos import info_of_slot, info_values
from matinee.envs.vector import CheckedEnvironment, Step, StepLog
from matinee.errors import UsageError
from matinee.spaces import Parts, Spaces


class GymnasiumVector(CheckedEnvironment):
    def __init__(self, env: VectorEnv[Any, Any, Any], spaces: Spaces, info_keys: Sequence[str] = ()) -> None:
        super().__init__(spaces, env.num_envs, info_keys)
        self.env = env
        refuse_shared(env.unwrapped.envs if isinstance(env.unwrapped, SyncVectorEnv) else ())
        # Older Gymnasium shares `metadata` between vector environments, so the attribute comes first.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._resetting = np.zeros(self.size, bool)
        self._ask_masks: Callable[[], Any] | None = None

    def _start(self, seed: int) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seed)

    def _reset(self, seeds: list[int]) -> Parts:
        self._resetting = np.zeros(self.size, bool)
        seen, info = self._start(seeds[0])
        self._ask_masks = _mask_getter(self.env) if self.spaces.actions.counts else None
        self._note_masks(info, ~self._resetting)
        return self._read(seen, (self.size,))

    def _step_into(self, actions: Parts, log: StepLog, row: int) -> None:
        result = self.env.step(self.spaces.actions.nest(actions))
        if len(result) != 5:
            raise UsageError("Its step must return (observations, rewards, terminated, truncated, info).")
        seen, rewards, *flags, info = result
        obs = next_obs = self._read(seen, (self.size,))
        valid = ~self._resetting
        rewards = np.where(valid, np.array(rewards, np.float64).reshape(self.size), 0)
        terminated, truncated = (np.asarray(flag, bool).reshape(self.size) & valid for flag in flags)
        done = terminated | truncated
        logged = None
        if self.info_keys:
            infos = [self._info_of(info, slot, done) for slot in range(self.size)]
            logged = np.array([info_values(each, self.info_keys) for each in infos])
        has_goals = log.whole_infos is not None
        if has_goals or not isinstance(info, Mapping) or info.keys() & {*SUCCESS, "final_info"}:
            for slot in np.flatnonzero(done | has_goals).tolist():
                log.note((row, slot), self._info_of(info, slot, done), is_last=bool(done[slot]))
        self._note_masks(info, ~done | (self._mode is AutoresetMode.SAME_STEP))
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = done
        elif self._mode is AutoresetMode.SAME_STEP and done.any():
            next_obs = tuple(array.copy() for array in obs)
            for slot in np.flatnonzero(done).tolist():
                if (final := info_of_slot(info, slot).get("final_obs")) is None:
                    valid[slot] = terminated[slot]  # a time limit would bootstrap from what nobody saw
                else:
                    self._slot = slot
                    self._write(next_obs, slot, final)
        elif done.any():
            seen, info = self.env.reset(options={"reset_mask": done})
            obs = self._read(seen, (self.size,))
            self._note_masks(info, done)
        game = self._game(info, rewards, terminated, truncated, valid)
        log.write(row, Step(next_obs, rewards, terminated, truncated, valid, obs, self._mask, logged, game))

    def _game(self, info: Any, *outcome: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        return None

    def _info_of(self, info: Any, slot: int, done: np.ndarray) -> Info:
        own = info_of_slot(info, slot)
        return own.get("final_info", {}) if done[slot] and self._mode is AutoresetMode.SAME_STEP else own

    def _note_masks(self, info: Any, acting: np.ndarray) -> None:
        """Read the masks of the slots whose next action counts."""
        if not self.spaces.actions.counts:
            return
        found = [None] * self.size
        if not isinstance(info, Mapping) or masks.mask_in(info) is not None:
            found = [masks.mask_in(info_of_slot(info, slot)) for slot in range(self.size)]
        if self._ask_masks and all(mask is None for mask in found):
            found = self._ask_masks()
        for slot in np.flatnonzero(acting).tolist():
            if found[slot] is not None:
                self._slot = slot
                self._allow(slot, found[slot])
        self._slot = None


def _mask_getter(env: VectorEnv[Any, Any, Any]) -> Callable[[], Any] | None:
    """The way to ask all the environments for their masks, if they offer one."""
    inner = env.unwrapped
    if isinstance(inner, SyncVectorEnv):
        getters = [getter for member in inner.envs if (getter := masks.mask_getter(member))]
        if len(getters) == inner.num_envs:
            return lambda: [getter() for getter in getters]
    if isinstance(inner, AsyncVectorEnv) and all(inner.call("has_wrapper_attr", "action_masks")):
        return lambda: inner.call("action_masks")
    return masks.mask_getter(env)
