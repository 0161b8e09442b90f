"""The settings that every algorithm has."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Literal, Self

from matinee.config.settings import Settings, setting
from matinee.errors import UsageError

MAX_ROLLOUT = 2**25


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """An algorithm and its settings.

    Fields of type `float` are traced, so changing one compiles nothing new.
    """

    NETWORKS: ClassVar[tuple[str, ...]] = ("auto", "mlp", "cnn")
    USUAL_ENVS: ClassVar[int] = 8
    USUAL_ROLLOUT: ClassVar[int] = 256  # transitions, over all environments

    steps: int = setting(200_000, "Budget of transitions, rounded up to whole rollouts.", low=1, high=10**15)
    num_envs: int | None = setting(
        None,
        "Environments stepped together. None: the environment's own count, else the usual one.",
        low=1,
        high=2**20,
    )
    rollout_steps: int | None = setting(
        None,
        "Steps of each environment between updates. None: enough for a rollout of the usual size.",
        low=1,
        high=MAX_ROLLOUT,
    )
    gamma: float | None = setting(
        None, "Discount per step. None: follow the episodes, and how late their rewards come.", low=0, high=1
    )
    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", low=1, high=8192)
    critic_hidden: tuple[int, ...] | None = setting(
        None, "Widths of the critic's hidden layers. None: as the actor's.", low=1, high=8192
    )
    critic_only: tuple[str, ...] | None = setting(
        None, "Keys of a Dict observation that only the critic reads. The policy acts without them."
    )
    frames: int | None = setting(
        None,
        "How many of the latest observations the networks read. None: only the present one.",
        low=1,
        high=256,
    )
    activation: Literal["tanh", "relu", "elu", "silu"] = setting("tanh", "Activation of the hidden layers.")
    network: str | Callable[..., object] = setting(
        "auto", "auto (cnn for images, else mlp), mlp, cnn, gru (A2C and PPO), or a torso of your own."
    )
    normalize_observations: bool = setting(True, "Standardise observations by their running statistics.")
    normalize_rewards: bool = setting(True, "Divide rewards by the running size of discounted returns.")
    center_rewards: bool = setting(True, "When normalising rewards, also take out their steady part.")
    bootstrap_time_limit: bool = setting(True, "At a time limit, count on the final observation's value.")
    lr_decay: float = setting(0.0, "Share of the learning rate that fades away, linearly.", low=0, high=1)
    schedule_steps: int | None = setting(
        None, "Transitions over which the learning rate fades. None: the budget.", low=1, high=10**15
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.network not in self.NETWORKS and not callable(self.network):
            others = " A2C and PPO have gru." if self.network in ("gru", "lstm") else ""
            raise UsageError(
                f"{type(self).__name__}'s network must be {', '.join(self.NETWORKS)} or a function that "
                f"makes a torso, not {self.network!r}.{others}"
            )
        if self.num_envs and self.rollout_steps:
            self._check_rollout(self.rollout_size)

    def _check_rollout(self, size: int) -> None:
        if size > MAX_ROLLOUT:
            raise UsageError(f"num_envs × rollout_steps is {size:,}, and can be at most {MAX_ROLLOUT:,}.")

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def known_gamma(self) -> float:
        """`gamma` in a learner's config, where the chosen discount has taken the place of None."""
        assert self.gamma is not None
        return self.gamma

    @property
    def rollout_shape(self) -> tuple[int, int]:
        """(T, N) of a resolved config."""
        assert self.rollout_steps is not None
        assert self.num_envs is not None
        return self.rollout_steps, self.num_envs

    @property
    def rollout_size(self) -> int:
        steps, envs = self.rollout_shape
        return steps * envs

    @property
    def update_size(self) -> int:
        """Transitions in one gradient step."""
        return getattr(self, "batch_size", None) or self.rollout_size

    @property
    def recurrent_size(self) -> int:
        return getattr(self, "memory_size", 0) if self.network == "gru" else 0

    def with_budget(self, steps: int | None) -> Self:
        """A copy with another budget, if one is given.

        A schedule as long as the budget grows with it. It never shrinks, so that a short run is the start of
        the whole one, and can be extended to it.
        """
        if steps is None:
            return self
        changed = self.replace(steps=steps)
        stretches = self.schedule_steps == self.steps and changed.steps > self.steps
        return changed.replace(schedule_steps=changed.steps) if stretches else changed

    def resolve(self, own_count: int | None) -> Self:
        """Fill in the sizes left as None. `own_count` is the environment's count, if it has one."""
        if own_count and self.num_envs and own_count != self.num_envs:
            raise UsageError(
                f"num_envs is {self.num_envs}, but the environment given holds {own_count}. Leave num_envs "
                "out, or pass an id, a class or a function so that Matinee can make more."
            )
        num_envs = own_count or self.num_envs or self.USUAL_ENVS
        # With very many environments, rollouts stop shrinking, or they would show no consequences.
        usual_steps = max(self.USUAL_ROLLOUT // min(num_envs, 4 * self.USUAL_ENVS), 1)
        return self.replace(
            num_envs=num_envs,
            rollout_steps=self.rollout_steps or usual_steps,
            schedule_steps=self.schedule_steps or (self.steps if self.lr_decay else None),
        )
