"""Settings of the algorithms that learn from a replay buffer."""

import dataclasses
import itertools
import math
from typing import Any, ClassVar, Literal, Self

from matinee.aliases import Json
from matinee.config.base import Config
from matinee.config.settings import setting
from matinee.errors import UsageError

MOST_OPTIONS_WITH_ATOMS = 8
USUAL_HINDSIGHT = 0.8
LOWEST_ENTROPY = -3.5  # that of SAC's narrowest Gaussian
# Pairs of the multiplications in a critic's pass over a minibatch, and the block size from there up.
BLOCK_SIZES = ((8_000_000, 8), (300_000, 20))


@dataclasses.dataclass(frozen=True, kw_only=True)
class OffPolicy(Config):
    """Settings shared by the off-policy algorithms."""

    USUAL_ENVS: ClassVar[int] = 4
    USUAL_ROLLOUT: ClassVar[int] = 16
    PLAIN: ClassVar[Json] = {
        "layer_norm": False,
        "actor_layer_norm": False,
        "unit_weights": False,
        "amplify_actions": False,
        "atoms": None,
        "recency": None,
    }

    steps: int = 50_000
    hidden: tuple[int, ...] = (128, 128)
    activation: Literal["tanh", "relu", "elu", "silu"] = "relu"
    actor_lr: float = setting(1e-3, "Adam's learning rate for the actor.", low=0, high=1000)
    critic_lr: float = setting(1e-3, "Adam's learning rate for the critics.", low=0, high=1000)
    actor_max_grad_norm: float | None = setting(
        None, "Limit on the norm of the actor's gradient. None: no limit.", positive=True, unlimited=True
    )
    critic_max_grad_norm: float | None = setting(
        None, "Limit on the norm of the critics' gradient. None: no limit.", positive=True, unlimited=True
    )
    batch_size: int = setting(128, "Transitions in a minibatch.", low=1, high=2**20)
    replay_size: int = setting(1_000_000, "Transitions that the buffer keeps.", low=1, high=2**30)
    replay_ratio: float = setting(0.5, "Updates for each transition collected.", low=0, high=1000)
    warmup_steps: int = setting(1000, "Transitions of random actions before any update.", low=0, high=2**30)
    n_step: int = setting(3, "Rewards summed before the critic takes over.", low=1, high=1000)
    tau: float = setting(0.01, "Share of the way that targets move at each update.", positive=True, high=1)
    actor_delay: int = setting(
        1, "Critic updates for each update of the actor and targets.", low=1, high=1000
    )
    lane_updates: int | None = setting(
        None,
        "Updates that the actor and the critics make side by side, before each sees the other's weights. "
        "0: the paper's order, on one core. None: the fewest that pay.",
        low=0,
        high=1000,
    )
    noise: Literal["gaussian", "ou"] = setting("gaussian", "Independent noise, or Ornstein-Uhlenbeck.")
    ou_theta: float = setting(0.15, "Share of OU noise that fades at each step.", positive=True, high=1)
    layer_norm: bool = setting(True, "Normalise the critics' hidden layers, or the output of your own torso.")
    actor_layer_norm: bool = setting(True, "Normalise the actor's hidden layers.")
    unit_weights: bool = setting(True, "In normalised layers, keep each unit's weights at a length of 1.")
    amplify_actions: bool = setting(
        True, "Scale the action up in the critics' input, until it counts as much as the whole observation."
    )
    atoms: int | None = setting(
        32,
        "Values that a critic's distribution is spread over. None, or more than "
        f"{MOST_OPTIONS_WITH_ATOMS} discrete options: a plain critic.",
        low=2,
        high=1001,
    )
    value_min: float | None = setting(None, "The lowest atom, in reward units. None: follow the rewards.")
    value_max: float | None = setting(None, "The highest atom, in reward units. None: follow the rewards.")
    recency: float | None = setting(
        2.0,
        "How much replay favours recent steps, unless it is prioritised: half of the draws are from the "
        "newest 1 / 2^recency of the buffer. None: evenly.",
        low=1,
        high=10,
    )
    hindsight: float | None = setting(
        None,
        "Share of replayed steps whose goal becomes one that was reached later. "
        f"None: {USUAL_HINDSIGHT} in a goal environment.",
        low=0,
        high=1,
    )
    action_layer: int = setting(0, "The critic's layer at which the action joins, from 0.", low=0)
    prioritized: bool = setting(False, "Replay transitions with large errors more often.")
    priority_alpha: float = setting(0.6, "Priority is the error to this power.", low=0, high=1)
    priority_beta: float = setting(0.4, "Share of the bias that importance weights undo.", low=0, high=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_size > self.replay_size:
            raise UsageError(
                f"batch_size is {self.batch_size:,}, but replay_size is only {self.replay_size:,}."
            )
        usual_layers = () if callable(self.network) else self.hidden
        critic_layers = usual_layers if self.critic_hidden is None else self.critic_hidden
        if self.action_layer > 0 and self.action_layer >= len(critic_layers):
            raise UsageError(f"action_layer is {self.action_layer}, but the critic has no such hidden layer.")
        low, high = self.value_min, self.value_max
        if (low is None) != (high is None) or (low is not None and high is not None and low >= high):
            raise UsageError(f"Give value_min below value_max, or neither, not {low} and {high}.")

    @classmethod
    def plain(cls, **settings: Any) -> Self:
        """A config without the parts that Matinee adds to the paper's networks, loss and replay."""
        return cls(**cls.PLAIN | settings)

    @property
    def block_size(self) -> int:
        """What `lane_updates` comes to. It depends on the settings alone, and never on the machine."""
        if self.lane_updates is not None:
            return self.lane_updates
        if self.prioritized or callable(self.network):  # each block would copy the priorities
            return 0
        if self.replay_ratio < 1 or self.actor_delay > 1:  # one lane would mostly wait
            return 0
        widths = self.hidden if self.critic_hidden is None else self.critic_hidden
        work = self.batch_size * sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))
        return next((size for least_work, size in BLOCK_SIZES if work >= least_work), 0)

    @property
    def rollout_shape(self) -> tuple[int, int]:
        """(T, N) of a resolved config. Rollouts are joined until each has `block_size` transitions."""
        steps, num_envs = super().rollout_shape
        return steps * max(math.ceil(self.block_size / (steps * num_envs)), 1), num_envs

    def _check_rollout(self, size: int) -> None:
        super()._check_rollout(size)
        if size > self.replay_size:
            raise UsageError(
                f"A rollout has {size:,} transitions, but replay_size is only {self.replay_size:,}."
            )

    def resolve(self, own_count: int | None) -> Self:
        return super().resolve(own_count).replace(lane_updates=self.block_size)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Deterministic(OffPolicy):
    """Settings for a deterministic actor, which explores by added noise."""

    noise_scale: float = setting(0.2, "Spread of each noise draw, in half-widths of the action range.", low=0)
    saturation_coef: float = setting(1e-3, "Weight of a penalty on the actor's output before tanh.", low=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDPG(Deterministic):
    """Deep deterministic policy gradient: the actor climbs its critic's estimate."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3(Deterministic):
    """DDPG with the lower of two critics, smoothed target actions and delayed actor updates."""

    actor_delay: int = 2
    target_noise: float = setting(0.2, "Spread of the noise on target actions, in half-widths.", low=0)
    target_noise_clip: float = setting(0.5, "Limit on the noise on target actions.", low=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class D4PG(Deterministic):
    """DDPG with a categorical critic, n-step returns and prioritised replay."""

    PLAIN: ClassVar[Json] = OffPolicy.PLAIN | {"atoms": 51}

    n_step: int = 5
    prioritized: bool = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(OffPolicy):
    """Soft actor-critic: a stochastic actor rewarded for entropy, with a learned temperature."""

    PLAIN: ClassVar[Json] = OffPolicy.PLAIN | {"soft_values": True}

    initial_temperature: float = setting(
        0.01, "Starting weight of entropy, against rewards as normalised.", positive=True
    )
    target_entropy: float = setting(
        -1.0, f"The entropy to aim for, for each component of the action: from {LOWEST_ENTROPY}.", high=0.69
    )
    choice_entropy: float = setting(
        0.6, "The entropy to aim for in discrete choices, as a share of the most there can be.", low=0, high=1
    )
    soft_values: bool = setting(False, "Count future entropy in the critics' values, as the paper does.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target_entropy < LOWEST_ENTROPY:
            raise UsageError(
                f"target_entropy is for each component of the action, and no policy can reach "
                f"{self.target_entropy:g}: the least is {LOWEST_ENTROPY}. Stable-Baselines3's is for all "
                "components together, so divide it by their number. Its default is -1 here."
            )
