"""The settings that every algorithm has."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Literal, Self

from matinee.config.settings import setting, settings_of
from matinee.errors import UsageError, suggestion

MAX_ROLLOUT = 2**25

# What Stable-Baselines3 and CleanRL call our fields.
OTHER_NAMES = {
    "action_noise": ("noise", "noise_scale"),
    "activation_fn": ("activation",),
    "anneal_lr": ("lr_decay",),
    "buffer_size": ("replay_size",),
    "clip_coef": ("clip",),
    "clip_range": ("clip",),
    "discount": ("gamma",),
    "ent_coef": ("entropy_coef",),
    "gae_lambda": ("lam",),
    "gradient_steps": ("replay_ratio",),
    "lambda": ("lam",),
    "learning_rate": ("lr", "actor_lr", "critic_lr"),
    "learning_starts": ("warmup_steps",),
    "log_std_init": ("initial_std",),
    "lr": ("actor_lr", "critic_lr"),
    "max_grad_norm": ("actor_max_grad_norm", "critic_max_grad_norm"),
    "minibatch_size": ("batch_size",),
    "n_envs": ("num_envs",),
    "n_epochs": ("epochs",),
    "n_steps": ("rollout_steps", "n_step"),
    "n_timesteps": ("steps",),
    "net_arch": ("hidden",),
    "norm_obs": ("normalize_observations",),
    "norm_reward": ("normalize_rewards",),
    "normalize_advantage": ("normalize_advantages",),
    "num_steps": ("rollout_steps",),
    "policy_delay": ("actor_delay",),
    "policy": ("network",),
    "policy_kwargs": ("hidden", "activation"),
    "target_kl": ("max_kl",),
    "target_policy_noise": ("target_noise",),
    "total_timesteps": ("steps",),
    "train_freq": ("rollout_steps",),
    "update_epochs": ("epochs",),
    "vf_coef": ("value_coef",),
}


def field_hint(name: str, fields: Iterable[str], spell: Callable[[str], str] = repr) -> str:
    """A sentence that points from an unknown name to ours, or "" when there is none."""
    known = list(fields)
    ours = [spell(field) for field in OTHER_NAMES.get(name, ()) if field in known]
    return f" Matinee calls it {' or '.join(ours)}." if ours else suggestion(name, known, spell)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """An algorithm and its settings.

    Fields of type `float` are traced, so changing one compiles nothing new.
    """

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
    gamma: float = setting(0.99, "Discount per step.", low=0, high=1)
    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", low=1, high=8192)
    activation: Literal["tanh", "relu", "elu", "silu"] = setting("tanh", "Activation of the hidden layers.")
    network: str | Callable[..., Any] = setting("mlp", "The torso: mlp, or from Python a torso of your own.")
    normalize_observations: bool = setting(True, "Standardise observations by their running statistics.")
    normalize_rewards: bool = setting(True, "Divide rewards by the running size of discounted returns.")
    bootstrap_time_limit: bool = setting(True, "At a time limit, count on the final observation's value.")
    lr_decay: float = setting(0.0, "Share of the learning rate that fades away, linearly.", low=0, high=1)
    schedule_steps: int | None = setting(
        None, "Transitions over which the learning rate fades. None: the budget.", low=1, high=10**15
    )

    def __new__(cls, *args: Any, **fields: Any) -> Self:
        if args:
            raise UsageError(f"{cls.__name__} takes its settings by name, as in {cls.__name__}(gamma=0.99).")
        known = settings_of(cls)
        for name in fields:
            if name not in known:
                raise UsageError(f"{cls.__name__} has no setting {name!r}.{field_hint(name, known)}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, declared in settings_of(type(self)).items():
            object.__setattr__(self, name, declared.check(name, getattr(self, name)))
        if self.network != "mlp" and not callable(self.network):
            raise UsageError(f"network must be 'mlp' or a function that makes a torso, not {self.network!r}.")
        if self.num_envs and self.rollout_steps:
            self._check_rollout(self.num_envs * self.rollout_steps)

    def _check_rollout(self, size: int) -> None:
        if size > MAX_ROLLOUT:
            raise UsageError(f"num_envs × rollout_steps is {size:,}, and can be at most {MAX_ROLLOUT:,}.")

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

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

    def compiled_as(self) -> dict[str, Any]:
        """The fields that compiled code sees differently. It never reads the budget."""
        return {"steps": None, "schedule_steps": None}

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed."""
        return dataclasses.replace(self, **changes)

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
        return self.replace(num_envs=num_envs, rollout_steps=self.rollout_steps or usual_steps)
