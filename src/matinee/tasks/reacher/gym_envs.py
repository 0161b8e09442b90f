"""What `gymnasium.make` and `gymnasium.make_vec` build for `matinee/Reacher-v0`."""

import functools

from matinee.config.criterion import UDACITY_REACHER
from matinee.envs.adapters.to_gymnasium import CompiledGymEnv, CompiledVectorEnv
from matinee.tasks.reacher.arm import DT
from matinee.tasks.reacher.picture import paint
from matinee.tasks.reacher.task import EPISODE_STEPS, PHYSICS_STEPS, Reacher

METADATA = {"render_modes": ["rgb_array"], "render_fps": 1 / (DT * PHYSICS_STEPS)}


class ReacherEnv(CompiledGymEnv):
    """One arm. As with Gymnasium's own environments, `make` adds the time limit."""

    metadata = METADATA
    criterion = UDACITY_REACHER

    def __init__(self, render_mode: str | None = None, **task: float) -> None:
        env = Reacher(**task, max_episode_steps=None)
        super().__init__(env, render_mode, functools.partial(paint, env))


class ReacherVectorEnv(CompiledVectorEnv):
    criterion = UDACITY_REACHER

    def __init__(
        self,
        num_envs: int = 1,
        render_mode: str | None = None,
        max_episode_steps: int | None = EPISODE_STEPS,
        **task: float,
    ) -> None:
        env = Reacher(**task, max_episode_steps=None if max_episode_steps == -1 else max_episode_steps)
        super().__init__(env, num_envs, render_mode, functools.partial(paint, env))
        self.metadata |= METADATA
