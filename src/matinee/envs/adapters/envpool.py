"""EnvPool's environments, which run in C++ threads."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from matinee.envs.adapters.gymnasium_vector import GymnasiumVector
from matinee.errors import UsageError
from matinee.spaces import Spaces


def is_envpool(env: object) -> bool:
    return any(base.__module__.startswith("envpool.") for base in type(env).__mro__)


class EnvPoolVector(GymnasiumVector):
    """EnvPool takes its seed when it is made, so each reset makes it again, if there is a way to."""

    def __init__(
        self, pool: Any, spaces: Spaces, info_keys: Sequence[str], remake: Callable[[int], Any] | None
    ) -> None:
        if pool.config["batch_size"] not in (0, pool.num_envs):
            raise UsageError("Matinee steps all environments together. Make the pool without a batch_size.")
        super().__init__(pool, spaces, info_keys)
        self._remake = remake

    def _start(self, seed: int) -> tuple[Any, dict[str, Any]]:
        if self._remake:
            self.env = self._remake(seed >> 1)  # it adds the slot's number, in int32
        return self.env.reset()

    def _game(self, info: Any, *outcome: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Atari may clip its rewards and end at each life, for learning. Its info has the real game."""
        if not (self.env.config.get("episodic_life") or self.env.config.get("reward_clip")):  # type: ignore[attr-defined]
            return None
        _, terminated, truncated, valid = outcome
        return np.where(valid, info["reward"], 0.0), (terminated & (info["terminated"] > 0)) | truncated
