"""Atari games with the usual preprocessing (Mnih et al. 2015), by ale-py's own vector environment.

Learning sees the sign of each reward, and ends an episode at each lost life. Logs have whole games' scores.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorWrapper

from matinee.aliases import Info
from matinee.envs.adapters.gymnasium_vector import GymnasiumVector
from matinee.errors import import_extra
from matinee.runtime.processes import cores

FROM_THE_ID = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode")
ZOOM = 4  # for watching


def games_of(spec: EnvSpec, kwargs: Mapping[str, object]) -> Callable[..., AtariGames] | None:
    """A way to make a registered game so, unless an argument is one that only the plain emulator takes."""
    if not str(spec.entry_point).startswith("ale_py.") or spec.kwargs.get("obs_type") == "ram":
        return None
    taken = inspect.signature(import_extra("ale_py", "atari").AtariVectorEnv).parameters
    if kwargs.keys() - taken.keys() - {"render_mode"} or kwargs.get("render_mode") == "human":
        return None
    return functools.partial(
        AtariGames, **{name: spec.kwargs[name] for name in FROM_THE_ID if name in spec.kwargs}
    )


class AtariGames(VectorWrapper[Any, Any, Any]):
    """ale-py's own `episodic_life` would start a new game at each lost life, so lives are counted here."""

    def __init__(
        self,
        num_envs: int = 1,
        render_mode: str | None = None,
        episodic_life: bool = True,
        reward_clipping: bool = True,
        **kwargs: object,
    ) -> None:
        self._ends_at_each_life, self._clips = episodic_life, reward_clipping
        settings = {
            "num_threads": min(num_envs, cores()),
            **kwargs,
            "autoreset_mode": AutoresetMode.SAME_STEP,
        }
        games = import_extra("ale_py", "atari").AtariVectorEnv
        super().__init__(games(num_envs=num_envs, reward_clipping=False, **settings))
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_fps": 15}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._obs, info = self.env.reset(seed=seed and seed >> 1)  # it adds the slot's number, in int32
        self._lives = info["lives"].copy()
        return self._obs, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        self._obs, score, terminated, truncated, info = self.env.step(actions)
        is_over = terminated | truncated
        # In some games the last life is lost a few frames before the end.
        lost_a_life = (info["lives"] < self._lives) & (info["lives"] > 0) & ~is_over
        self.game, self._lives = (score, is_over), info["lives"].copy()
        if self._ends_at_each_life and lost_a_life.any():
            terminated = terminated | lost_a_life
            info.setdefault("final_obs", self._obs.copy())[lost_a_life] = self._obs[lost_a_life]
        return self._obs, np.sign(score) if self._clips else score, terminated, truncated, info

    def render(self) -> Any:
        """The newest frame, as the agent sees it."""
        return self._obs[:, -1].repeat(ZOOM, axis=1).repeat(ZOOM, axis=2)


class AtariVector(GymnasiumVector):
    env: AtariGames

    def _game(self, info: Any, *outcome: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.env.game
