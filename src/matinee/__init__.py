"""Matinee: fast actor-critic reinforcement learning on JAX, for any Gymnasium environment."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from matinee import garbage
from matinee.config.base import Config
from matinee.config.off_policy import D4PG, DDPG, SAC, TD3
from matinee.config.on_policy import A2C, PPO, TNPG, TRPO
from matinee.errors import EnvError, MatineeError, RunError, UsageError
from matinee.version import __version__

if TYPE_CHECKING:
    from matinee.algorithms.learner import Learner
    from matinee.api import load, resume, train
    from matinee.deploy import export, watch
    from matinee.envs.compiled import CompiledEnv
    from matinee.envs.presets import preset
    from matinee.ops.losses import actor_critic_loss
    from matinee.ops.returns import bootstrap_truncated, compute_gae, normalize_advantages, td_errors
    from matinee.runs.run import Run
    from matinee.studies.check import check
    from matinee.studies.report import Report, report
    from matinee.studies.sweep import Study, sweep
    from matinee.studies.tune import tune
    from matinee.studies.tuning import Tuning
    from matinee.training.evaluation import Evaluation, evaluate
    from matinee.training.policy import Policy

# These need JAX, which takes a while to import, so each is imported at its first use.
_LAZY = {
    "algorithms.learner": ["Learner"],
    "api": ["load", "resume", "train"],
    "deploy": ["export", "watch"],
    "envs.compiled": ["CompiledEnv"],
    "envs.presets": ["preset"],
    "ops.losses": ["actor_critic_loss"],
    "ops.returns": ["bootstrap_truncated", "compute_gae", "normalize_advantages", "td_errors"],
    "runs.run": ["Run"],
    "studies.check": ["check"],
    "studies.report": ["Report", "report"],
    "studies.sweep": ["Study", "sweep"],
    "studies.tune": ["tune"],
    "studies.tuning": ["Tuning"],
    "training.evaluation": ["Evaluation", "evaluate"],
    "training.policy": ["Policy"],
}

__all__ = [
    "A2C", "D4PG", "DDPG", "PPO", "SAC", "TD3", "TNPG", "TRPO",
    "CompiledEnv", "Config", "EnvError", "Evaluation", "Learner", "MatineeError", "Policy", "Report", "Run",
    "RunError", "Study", "Tuning", "UsageError", "__version__", "actor_critic_loss", "bootstrap_truncated",
    "check", "compute_gae", "evaluate", "export", "load", "normalize_advantages", "preset", "report",
    "resume", "sweep", "td_errors", "train", "tune", "watch",
]  # fmt: skip

gymnasium.register(
    "matinee/Reacher-v0",
    entry_point="matinee.envs.reacher.gym_envs:ReacherEnv",
    vector_entry_point="matinee.envs.reacher.gym_envs:ReacherVectorEnv",
    max_episode_steps=1001,
    reward_threshold=30.0,
)


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            with garbage.paused():
                globals()[name] = getattr(importlib.import_module(f"matinee.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'matinee' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
