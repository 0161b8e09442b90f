"""Pointing from a misspelt setting, or another library's name for it, to ours."""

from collections.abc import Callable, Iterable

from matinee.errors import suggestion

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
    "eval_freq": ("eval_every",),
    "frame_stack": ("frames",),
    "gae_lambda": ("lam",),
    "gradient_steps": ("replay_ratio",),
    "info_keywords": ("log_info",),
    "lambda": ("lam",),
    "learning_rate": ("lr", "actor_lr", "critic_lr"),
    "learning_starts": ("warmup_steps",),
    "log_std_init": ("initial_std",),
    "lstm_hidden_size": ("memory_size",),
    "lr": ("actor_lr", "critic_lr"),
    "max_grad_norm": ("actor_max_grad_norm", "critic_max_grad_norm"),
    "minibatch_size": ("batch_size",),
    "n_envs": ("num_envs",),
    "n_epochs": ("epochs",),
    "n_eval_episodes": ("eval_episodes",),
    "n_sampled_goal": ("hindsight",),
    "n_stack": ("frames",),
    "n_steps": ("rollout_steps", "n_step"),
    "n_timesteps": ("steps",),
    "net_arch": ("hidden",),
    "norm_obs": ("normalize_observations",),
    "norm_reward": ("normalize_rewards",),
    "normalize_advantage": ("normalize_advantages",),
    "num_steps": ("rollout_steps",),
    "policy_delay": ("actor_delay",),
    "policy_kwargs": ("hidden", "activation"),
    "target_kl": ("max_kl",),
    "target_policy_noise": ("target_noise",),
    "tensorboard_log": ("tensorboard",),
    "total_timesteps": ("steps",),
    "train_freq": ("rollout_steps",),
    "update_epochs": ("epochs",),
    "vf_coef": ("value_coef",),
}


def field_hint(name: str, fields: Iterable[str], spell: Callable[[str], str] = repr) -> str:
    """A sentence that points from an unknown name to ours, or "" when there is none."""
    known = list(fields)
    if name == "policy":  # which Stable-Baselines3 needs, and which is no setting here
        return " Leave it out: the network is chosen from the spaces. To start from a saved run, resume it."
    ours = [spell(field) for field in OTHER_NAMES.get(name, ()) if field in known]
    return f" Matinee calls it {' or '.join(ours)}." if ours else suggestion(name, known, spell)
