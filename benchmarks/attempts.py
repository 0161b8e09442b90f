"""Why Udacity's attempts at the Reacher fare as they do: each with one thing changed, for docs/attempts.md.

python benchmarks/attempts.py ATTEMPT [CHANGE ...] [--episodes 150] [--seed 0] [--hidden 64 64] [--every 10]

Every few episodes it prints the score, the critic's mean value, and how much of each network is still alive.
The change `sb3` trains Stable-Baselines3's DDPG in place of Matinee's, and needs that package.
"""

import argparse
import dataclasses

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

import matinee as mt
from matinee.algorithms.ddpg import DDPGLearner
from matinee.experiments.reproductions.settings import REACHER_ATTEMPTS, UNAIDED
from matinee.networks.layers import MLP, relu

ENV, EPISODE_STEPS = "matinee/Reacher-v0", 1001
VITALS = "value", "saturated", "dead_in_actor", "dead_in_critic"
PEAK = "largest_critic_gradient"  # while it is below 1, attempt 3's clip has done nothing
CHANGES = {
    "unaided": UNAIDED,
    "start": {"reference_start": True},
    "one_sided": {"one_sided_noise": True},
    "million": {"replay_size": 1_000_000},
    "slow_critic": {"critic_lr": 1e-4},
    "scaled_rewards": {"normalize_rewards": True},
    "first_layer": {"action_layer": 0},
    "layer_norm": {"layer_norm": True},
    "sb3": UNAIDED | {"action_layer": 0},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Probed(mt.DDPG):
    reference_start: bool = False
    one_sided_noise: bool = False


def dead_share(layers, x):
    """Of the units in the last of these ReLU layers, those that no row of `x` turns on."""
    for layer in layers:
        x = relu(layer(x))
    return (x.max(axis=0) <= 0).mean()


class ProbedLearner(DDPGLearner, config=Probed):
    ACTOR_METRICS = *VITALS, PEAK

    def make_networks(self, rng):
        def drawn(layer):
            """As PyTorch draws biases, and as the reference draws weights: by the number of outputs."""
            inputs, outputs = layer.weight.shape
            weight = rng.uniform(-1, 1, (inputs, outputs)) / np.sqrt(outputs)
            arrays = np.float32(weight), np.float32(rng.uniform(-1, 1, outputs) / np.sqrt(inputs))
            return jax.tree.unflatten(jax.tree.structure(layer), arrays)

        def of_part(part):
            is_torso = isinstance(part, MLP)
            return dataclasses.replace(part, layers=tuple(map(drawn, part.layers))) if is_torso else part

        networks = super().make_networks(rng)
        if rng is None or not self.config.reference_start:
            return networks
        return jax.tree.map(of_part, networks, is_leaf=lambda part: isinstance(part, MLP))

    def draw_noise(self, key):
        normal = super().draw_noise(key)
        return jax.scipy.special.ndtr(normal) if self.config.one_sided_noise else normal

    def critic_step(self, loss, learning, batch, context):
        learning, batch = super().critic_step(loss, learning, batch, context)
        peak = jnp.maximum(learning.metrics[PEAK], learning.metrics["critic_grad_norm"])
        return learning._replace(metrics=learning.metrics | {PEAK: peak}), batch

    def actor_loss(self, networks, batch, key):
        critic, action = networks.critics[0], networks.actor(batch.features)
        joined = jnp.concatenate([critic.before_action(batch.features), action], axis=-1)
        vitals = (
            critic(batch.features, action).mean(),
            (jnp.abs(action) > 0.99).mean(),
            dead_share(networks.actor.torso.layers, batch.features),
            dead_share(critic.torso.layers, joined),
        )
        return super().actor_loss(networks, batch, key)[0], dict(zip(VITALS, vitals, strict=True))


def show(episode, score, vitals):
    cells = ", ".join(f"{name} {value:.3f}" for name, value in vitals.items())
    print(f"episode {episode}: score {score:.2f}, {cells}", flush=True)


def train_matinee(config, seed, device, every):
    stretch, shown = every * EPISODE_STEPS * config.num_envs, 0

    def report(run):
        nonlocal shown
        if run.steps >= (shown + 1) * stretch:
            shown += 1
            score = run.episodes.returns[-every * config.num_envs :].mean()
            show(shown * every, score, {name: run.metrics[name][-1] for name in (*VITALS, PEAK)})

    mt.train(config, ENV, seed=seed, callback=report, device=device)


def train_sb3(config, seed, device, every):
    """At equal settings, but for the critic: its action joins at the first layer, and nothing clips it."""
    import torch
    from stable_baselines3 import DDPG
    from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
    from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

    class TwoRates(DDPG):
        def _update_learning_rate(self, optimizers):
            for optimizer, rate in zip(optimizers, (config.actor_lr, config.critic_lr), strict=True):
                optimizer.param_groups[0]["lr"] = rate

    torch.set_num_threads(1)
    model = TwoRates(
        "MlpPolicy",
        VecMonitor(DummyVecEnv([lambda: gym.make(ENV)] * config.num_envs)),
        buffer_size=config.replay_size,
        learning_starts=config.warmup_steps,
        batch_size=config.batch_size,
        tau=config.tau,
        gamma=config.gamma,
        train_freq=config.rollout_steps,
        gradient_steps=round(config.replay_ratio * config.rollout_size),
        action_noise=OrnsteinUhlenbeckActionNoise(np.zeros(4), config.noise_scale, config.ou_theta, dt=1),
        policy_kwargs={"net_arch": list(config.hidden)},
        seed=seed,
        device="cuda" if device == "gpu" else "cpu",
    )
    stretch = every * EPISODE_STEPS * config.num_envs
    model._stats_window_size = every * config.num_envs  # which its DDPG does not take as an argument
    for shown in range(1, config.steps // stretch + 1):
        model.learn(stretch, reset_num_timesteps=False)
        with torch.no_grad():
            obs = model.replay_buffer.sample(config.batch_size).observations
            action, critic = model.actor(obs), model.critic.q_networks[0]
            joined = torch.cat([obs, action], dim=1)
            last_layers = model.actor.mu[:-2](obs), critic[:-1](joined)
            dead = [(layer.max(dim=0).values <= 0).float().mean() for layer in last_layers]
            vitals = critic(joined).mean(), (action.abs() > 0.99).float().mean(), *dead
        score = np.mean([episode["r"] for episode in model.ep_info_buffer])
        show(shown * every, score, dict(zip(VITALS, vitals, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("attempt", type=int, choices=REACHER_ATTEMPTS)
    parser.add_argument("changes", nargs="*", choices=CHANGES)
    parser.add_argument("--episodes", type=int, default=150)
    parser.add_argument("--every", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hidden", type=int, nargs="+", default=(400, 300))
    parser.add_argument("--device", default="cpu", choices=["cpu", "gpu"])
    arguments = parser.parse_args()
    settings = vars(REACHER_ATTEMPTS[arguments.attempt]) | {"hidden": tuple(arguments.hidden)}
    settings["steps"] = arguments.episodes * EPISODE_STEPS * settings["num_envs"]
    for name in arguments.changes:
        settings |= CHANGES[name]
    train = train_sb3 if "sb3" in arguments.changes else train_matinee
    train(Probed(**settings), arguments.seed, arguments.device, arguments.every)


if __name__ == "__main__":
    main()
