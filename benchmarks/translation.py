"""Matinee's presets for A2C, TD3 and SAC, in the form of RL Zoo's entries, as nearly as the peers allow.

Both peers make a whole number of updates for each rollout. SB3 has one learning rate, and its SAC trains the
actor at every update. Neither has Matinee's penalty on a saturated actor.
"""

import math

import gymnasium as gym

import matinee as mt


def translated_preset(library, algorithm, env):
    config = mt.preset(algorithm, env).resolve(None)
    activation = {"relu": "nn.ReLU", "tanh": "nn.Tanh"}[config.activation]
    entry = {
        "policy": "MlpPolicy",
        "policy_kwargs": f"dict(net_arch={list(config.hidden)}, activation_fn={activation})",
        "n_timesteps": config.steps,
        "n_envs": config.num_envs,
        "gamma": config.gamma,
        "normalize": {"norm_obs": config.normalize_observations, "norm_reward": config.normalize_rewards},
        "lr_decay": config.lr_decay,
    }
    if algorithm == "a2c":
        return entry | a2c(config)
    own = {"td3": td3, "sac": sac}[algorithm](config, library, math.prod(gym.make(env).action_space.shape))
    return entry | off_policy(config, library) | own


def a2c(config):
    return {
        "n_steps": config.rollout_steps,
        "learning_rate": config.lr,
        "gae_lambda": config.lam,
        "ent_coef": config.entropy_coef,
        "vf_coef": config.value_coef,
        "max_grad_norm": config.max_grad_norm,
        "normalize_advantage": config.normalize_advantages,
        "use_rms_prop": False,
    }


def off_policy(config, library):
    entry = {
        "train_freq": config.rollout_steps,
        "gradient_steps": max(round(config.replay_ratio * config.rollout_size), 1),
        "batch_size": config.batch_size,
        "buffer_size": min(config.replay_size, config.steps),
        "learning_starts": config.warmup_steps,
        "n_steps": config.n_step,
        "tau": config.tau,
    }
    if library == "sbx":
        return entry | {"learning_rate": config.actor_lr, "qf_learning_rate": config.critic_lr}
    return entry | {"learning_rate": (config.actor_lr + config.critic_lr) / 2}


def td3(config, library, action_size):
    entry = {"policy_delay": config.actor_delay, "noise_std": config.noise_scale}
    entry |= {"target_policy_noise": config.target_noise, "target_noise_clip": config.target_noise_clip}
    return entry | sbx_tau(config) if library == "sbx" else entry


def sac(config, library, action_size):
    entry = {"ent_coef": f"auto_{config.initial_temperature}"}
    entry["target_entropy"] = config.target_entropy * action_size
    if library == "sbx":
        return entry | {"policy_delay": config.actor_delay} | sbx_tau(config)
    return entry | {"target_update_interval": config.actor_delay}


def sbx_tau(config):
    """SBX moves its targets at every update, and Matinee only along with the actor."""
    return {"tau": config.tau / config.actor_delay}
