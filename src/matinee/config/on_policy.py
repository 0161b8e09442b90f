"""Settings of the algorithms that learn from their latest rollout alone."""

import dataclasses
from typing import ClassVar, Self

from matinee.config.base import Config
from matinee.config.settings import setting
from matinee.errors import UsageError


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnPolicy(Config):
    """Settings shared by the on-policy algorithms."""

    lam: float = setting(0.95, "λ of GAE: 0 trusts the critic, 1 trusts the rewards.", low=0, high=1)
    lr: float = setting(1e-3, "Adam's learning rate.", low=0, high=1000)
    max_grad_norm: float | None = setting(
        0.5, "Longer gradients are scaled down to this norm. None: no limit.", positive=True, unlimited=True
    )
    entropy_coef: float = setting(0.0, "Weight of the entropy bonus.", low=0)
    normalize_advantages: bool = setting(True, "Standardise each rollout's advantages.")
    initial_std: float = setting(
        0.6, "Starting spread of Box actions, in half-widths of their range.", positive=True
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class JointLoss(OnPolicy):
    """Settings for training actor and critic on one loss."""

    NETWORKS: ClassVar[tuple[str, ...]] = (*Config.NETWORKS, "gru")

    value_coef: float = setting(0.5, "Weight of the critic's loss.", low=0)
    shared: bool = setting(False, "One trunk with two heads, in place of two networks.")
    memory_size: int = setting(64, "Units of the GRU, if the network is gru.", low=1, high=8192)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shared and (self.critic_only or self.critic_hidden is not None):
            raise UsageError(
                "With shared=True the critic has no layers of its own, "
                "which critic_only and critic_hidden need."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Minibatched(OnPolicy):
    """Settings for passing over a rollout several times."""

    USUAL_BATCH: ClassVar[int] = 128

    epochs: int = setting(10, "Passes over each rollout.", low=1, high=10_000)
    batch_size: int | None = setting(
        None, "Transitions in a minibatch. None: the usual size, or the rollout if that is smaller.", low=1
    )

    def _check_rollout(self, size: int) -> None:
        super()._check_rollout(size)
        if self.batch_size and self.batch_size > size:
            raise UsageError(
                f"batch_size is {self.batch_size:,}, but a rollout has only {size:,} transitions "
                f"(num_envs {self.num_envs} × rollout_steps {self.rollout_steps})."
            )

    def resolve(self, own_count: int | None) -> Self:
        config = super().resolve(own_count)
        return config.replace(batch_size=self.batch_size or min(self.USUAL_BATCH, config.rollout_size))


@dataclasses.dataclass(frozen=True, kw_only=True)
class A2C(JointLoss):
    """Advantage actor-critic with GAE: one gradient step on each rollout."""

    USUAL_ROLLOUT: ClassVar[int] = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPO(Minibatched, JointLoss):
    """Proximal policy optimisation: several passes over each rollout, on a clipped objective."""

    USUAL_ROLLOUT: ClassVar[int] = 2048
    USUAL_BATCH: ClassVar[int] = 256

    lam: float = 0.9
    entropy_coef: float = 0.01
    clip: float = setting(0.2, "How far the probability ratio may move from 1 and still gain.", positive=True)
    barrier_coef: float | None = setting(
        0.01, "Weight of a bonus that keeps every discrete option in play. None: the paper's loss.", low=0
    )
    sequence_steps: int = setting(64, "Steps that a GRU's gradient reaches back, at most.", low=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NaturalGradient(Minibatched):
    """Settings for natural-gradient steps. `lr`, `epochs` and `batch_size` are the critic's."""

    USUAL_ROLLOUT: ClassVar[int] = 1024

    epochs: int = 5
    max_kl: float = setting(0.01, "The KL divergence that one step may spend.", positive=True)
    cg_steps: int = setting(10, "Iterations of conjugate gradient.", low=1, high=10_000)
    damping: float = setting(0.1, "Added to the diagonal of the Fisher matrix.", low=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TNPG(NaturalGradient):
    """Truncated natural policy gradient: one step for each rollout, scaled to a KL budget."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TRPO(NaturalGradient):
    """Trust region policy optimisation: TNPG's step, shortened until it gains within the KL limit."""

    backtrack_ratio: float = setting(0.8, "Each trial step's length against the last.", positive=True, high=1)
    backtrack_steps: int = setting(10, "Trial steps before giving up.", low=1, high=1000)
