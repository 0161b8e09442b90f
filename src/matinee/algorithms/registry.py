"""Finding the algorithm that a config stands for."""

from matinee.algorithms import a2c, d4pg, ddpg, ppo, sac, td3, tnpg, trpo  # noqa: F401  (importing registers them)
from matinee.algorithms.learner import AnyLearner, Learner
from matinee.config.base import Config
from matinee.errors import UsageError


def learner_type(config: Config) -> type[AnyLearner]:
    for config_type in type(config).__mro__:
        if config_type in Learner.REGISTRY:
            return Learner.REGISTRY[config_type]
    name = type(config).__name__
    raise UsageError(f"No algorithm takes {name}. Declare one as `class Mine(Learner, config={name})`.")
