"""The reproductions' settings. They need no JAX, so that `--help` can show them at once."""

from matinee.config.off_policy import DDPG
from matinee.config.on_policy import A2C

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

REACHER = "matinee/Reacher-v0"

# The settings of Udacity's reference DDPG, and its four attempts at the Reacher. Two aids that the
# reference lacks stay on unless `UNAIDED` is applied.
UNAIDED = {"normalize_observations": False, "saturation_coef": 0}
_REFERENCE_DDPG = DDPG.plain(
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
    lr_decay=0,
    normalize_rewards=False,
    lane_updates=0,
)
REACHER_ATTEMPTS = {
    1: _REFERENCE_DDPG,
    2: _REFERENCE_DDPG.replace(num_envs=1),
    3: _REFERENCE_DDPG.replace(critic_max_grad_norm=1),
    4: _REFERENCE_DDPG.replace(critic_max_grad_norm=1, rollout_steps=20, replay_ratio=10 / 400),
}
