"""The algorithms by name, and their presets."""

import functools
import tomllib
from importlib import resources
from typing import Any

from matinee.config.base import Config
from matinee.config.off_policy import D4PG, DDPG, SAC, TD3
from matinee.config.on_policy import A2C, PPO, TNPG, TRPO
from matinee.errors import UsageError, suggestion

ALGORITHMS: dict[str, type[Config]] = {
    algorithm.__name__.lower(): algorithm for algorithm in (A2C, PPO, TRPO, TNPG, DDPG, D4PG, TD3, SAC)
}


def config_type(name: object) -> type[Config]:
    """The config class that a name such as "ppo" stands for."""
    if isinstance(name, str) and name.lower() in ALGORITHMS:
        return ALGORITHMS[name.lower()]
    if isinstance(name, type) and issubclass(name, Config):
        raise UsageError(f"Pass an instance, {name.__name__}(), in place of the class {name.__name__}.")
    hint = suggestion(str(name), ALGORITHMS)
    raise UsageError(f"There is no algorithm {name!r}.{hint} The algorithms are {', '.join(ALGORITHMS)}.")


@functools.cache
def _presets(algorithm: str) -> list[dict[str, Any]]:
    file = resources.files("matinee.config") / "presets" / f"{algorithm}.toml"
    shared = tomllib.loads(file.read_text(encoding="utf-8"))
    entries = shared.pop("preset")
    return [shared | entry for entry in entries]


def tuned_settings(algorithm: str, *names: str) -> tuple[str | None, dict[str, Any]]:
    """The first of `names` (an id, then its family) that has tuned settings, and those."""
    for name in names:
        for entry in _presets(algorithm.lower()):
            if name in entry["envs"]:
                fields = entry.keys() - {"envs"}
                return name, {field: None if entry[field] == "none" else entry[field] for field in fields}
    return None, {}


# Plain A2C, with no normalised observations or rewards: the study is about a critic that starts badly wrong.
LAMBDA_STUDY = A2C(
    steps=200_000,
    num_envs=8,
    rollout_steps=32,
    gamma=0.99,
    lam=0.95,
    hidden=(64, 64),
    activation="tanh",
    lr=1e-3,
    max_grad_norm=0.5,
    entropy_coef=0.01,
    value_coef=0.5,
    normalize_observations=False,
    normalize_rewards=False,
)

# The settings of Udacity's reference DDPG, and its four attempts at the Reacher. Two aids that the
# reference lacks stay on unless `UNAIDED` is applied.
UNAIDED = {"normalize_observations": False, "saturation_coef": 0}
_REFERENCE_DDPG = DDPG(
    num_envs=20,
    rollout_steps=1,
    replay_ratio=1,
    hidden=(400, 300),
    activation="relu",
    action_layer=1,
    actor_lr=1e-4,
    critic_lr=1e-3,
    gamma=0.99,
    tau=1e-3,
    batch_size=128,
    replay_size=100_000,
    warmup_steps=128,
    n_step=1,
    noise="ou",
    ou_theta=0.15,
    noise_scale=0.2,
    layer_norm=False,
    lr_decay=0,
    normalize_rewards=False,
)
REACHER_ATTEMPTS = {
    1: _REFERENCE_DDPG,
    2: _REFERENCE_DDPG.replace(num_envs=1),
    3: _REFERENCE_DDPG.replace(critic_max_grad_norm=1),
    4: _REFERENCE_DDPG.replace(critic_max_grad_norm=1, rollout_steps=20, replay_ratio=10 / 400),
}
