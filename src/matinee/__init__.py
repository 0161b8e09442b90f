"""Matinee: fast actor-critic reinforcement learning on JAX, for any Gymnasium environment."""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium

from matinee.config.base import Config
from matinee.config.criterion import Criterion
from matinee.config.off_policy import D4PG, DDPG, SAC, TD3
from matinee.config.on_policy import A2C, PPO, TNPG, TRPO
from matinee.errors import EnvError, MatineeError, RunError, UsageError
from matinee.runtime import garbage
from matinee.version import __version__

if TYPE_CHECKING:
    from matinee.algorithms.learner import Learner
    from matinee.api import resume, train
    from matinee.checkup import check
    from matinee.envs.compiled import CompiledEnv
    from matinee.envs.presets import preset
    from matinee.experiments.report import Report, report
    from matinee.experiments.sweep import Study, sweep
    from matinee.experiments.tune.search import tune
    from matinee.experiments.tune.tuning import Tuning
    from matinee.imitating import imitate
    from matinee.ops.losses import actor_critic_loss
    from matinee.ops.returns import bootstrap_truncated, compute_gae, normalize_advantages, td_errors
    from matinee.policy.evaluation import Evaluation, evaluate
    from matinee.policy.export import export
    from matinee.policy.loading import load
    from matinee.policy.policy import Policy
    from matinee.policy.watch import watch
    from matinee.training.run import Run

# These need JAX, which takes a while to import, so each is imported at its first use.
_LAZY = {
    "algorithms.learner": ["Learner"],
    "api": ["resume", "train"],
    "policy.export": ["export"],
    "policy.loading": ["load"],
    "policy.watch": ["watch"],
    "envs.compiled": ["CompiledEnv"],
    "envs.presets": ["preset"],
    "ops.losses": ["actor_critic_loss"],
    "ops.returns": ["bootstrap_truncated", "compute_gae", "normalize_advantages", "td_errors"],
    "training.run": ["Run"],
    "checkup": ["check"],
    "imitating": ["imitate"],
    "experiments.report": ["Report", "report"],
    "experiments.sweep": ["Study", "sweep"],
    "experiments.tune.search": ["tune"],
    "experiments.tune.tuning": ["Tuning"],
    "policy.evaluation": ["Evaluation", "evaluate"],
    "policy.policy": ["Policy"],
}

__all__ = [
    "A2C", "D4PG", "DDPG", "PPO", "SAC", "TD3", "TNPG", "TRPO",
    "CompiledEnv", "Config", "Criterion", "EnvError", "Evaluation", "Learner", "MatineeError", "Policy",
    "Report", "Run", "RunError", "Study", "Tuning", "UsageError", "__version__", "actor_critic_loss",
    "bootstrap_truncated", "check", "compute_gae", "evaluate", "export", "imitate", "load",
    "normalize_advantages", "preset", "report", "resume", "sweep", "td_errors", "train", "tune", "watch",
]  # fmt: skip

gymnasium.register(
    "matinee/Reacher-v0",
    entry_point="matinee.tasks.reacher.gym_envs:ReacherEnv",
    vector_entry_point="matinee.tasks.reacher.gym_envs:ReacherVectorEnv",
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
