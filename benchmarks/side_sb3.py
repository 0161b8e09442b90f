"""One timing of Stable-Baselines3 or SBX."""

import importlib

import numpy as np
import torch
from clock import seconds
from side import JOB, time_race, time_rate
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

THEIR_NAMES = {"batch_size": "batch_size", "gamma": "gamma"}
if JOB["algorithm"] == "sac":
    THEIR_NAMES |= {"rollout_steps": "train_freq", "replay_ratio": "gradient_steps", "tau": "tau"}
    THEIR_NAMES |= {"warmup_steps": "learning_starts", "actor_lr": "learning_rate"}
    THEIR_NAMES |= {"replay_size": "buffer_size"}
else:
    THEIR_NAMES |= {"rollout_steps": "n_steps", "epochs": "n_epochs", "lr": "learning_rate"}
    THEIR_NAMES |= {"lam": "gae_lambda", "entropy_coef": "ent_coef", "max_grad_norm": "max_grad_norm"}

if JOB["library"] == "sbx":
    import flax.linen
    import sbx as library

    ACTIVATIONS = {"tanh": flax.linen.tanh, "relu": flax.linen.relu}
else:
    library = importlib.import_module("sb3_contrib" if JOB["algorithm"] == "trpo" else "stable_baselines3")
    ACTIVATIONS = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}
    torch.set_num_threads(JOB.get("threads", 1))

Algorithm = getattr(library, "CrossQ" if JOB["algorithm"] == "crossq" else JOB["algorithm"].upper())


def updates(model):
    if JOB["library"] == "sbx":
        return int(model.policy.actor_state.step)
    trained = model.actor if JOB["algorithm"] == "sac" else model.policy
    return int(next(iter(trained.optimizer.state.values()))["step"])


def new_model():
    settings = JOB["settings"]
    layers = {"net_arch": settings["hidden"], "activation_fn": ACTIVATIONS[settings["activation"]]}
    if is_atari := JOB["backend"] == "atari":  # as the Zoo has it
        env = VecFrameStack(make_atari_env(f"ale_py:{JOB['env']}", settings["num_envs"], seed=JOB["seed"]), 4)
    else:
        env = make_vec_env(JOB["env"], settings["num_envs"], seed=JOB["seed"])
    return Algorithm(
        "CnnPolicy" if is_atari or JOB["env"] == "Catch-v0" else "MlpPolicy",
        env,
        policy_kwargs=None if is_atari else layers,
        seed=JOB["seed"],
        device="cpu",
        **{theirs: settings[ours] for ours, theirs in THEIR_NAMES.items() if ours in settings},
    )


def choose_threads(model):
    """Give SB3 the faster of one and two threads, by short trials in turn."""
    if JOB["library"] == "sb3":
        trials = []
        for count in (1, 2, 1, 2):
            torch.set_num_threads(count)
            trials.append((seconds(model.learn, JOB["steps"] // 40), count))
        torch.set_num_threads(min(trials)[1])


def rate():
    model, made = new_model(), []

    def train():
        before = model.num_timesteps, updates(model)
        model.learn(JOB["steps"], reset_num_timesteps=False)
        made.append(updates(model) - before[1])
        return model.num_timesteps - before[0]

    def first_steps():
        model.learn(JOB["first_steps"])

    def act(obs):
        return model.predict(obs)[0]

    # Each turn trains the same model further, as a new one would make SBX trace its updates again.
    time_rate(
        first_steps, train, lambda: made[-1], act, least_seconds=0, prepare=lambda: choose_threads(model)
    )


def race(judge):
    settings = dict(JOB["entry"])
    env = make_vec_env(JOB["env"], settings.pop("n_envs", 1), seed=JOB["seed"])
    see = lambda obs: obs  # noqa: E731
    if normalize := settings.pop("normalize", False):
        options = normalize if isinstance(normalize, dict) else {}
        env = VecNormalize(env, gamma=settings.get("gamma", 0.99), **options)
        see = env.normalize_obs
    for name, value in settings.items():
        if str(value).startswith("lin_"):
            settings[name] = LinearSchedule(float(value.removeprefix("lin_")), 0, 1)
    if decay := settings.pop("lr_decay", 0):
        first = settings["learning_rate"]
        settings["learning_rate"] = LinearSchedule(first, (1 - decay) * first, 1)
    if std := settings.pop("noise_std", 0):
        shape = env.action_space.shape
        settings["action_noise"] = NormalActionNoise(np.zeros(shape), np.full(shape, std))
    if "policy_kwargs" in settings:  # the Zoo writes these as Python
        nn = type("nn", (), {"ReLU": ACTIVATIONS["relu"], "Tanh": ACTIVATIONS["tanh"]})
        settings["policy_kwargs"] = eval(settings["policy_kwargs"], {"nn": nn})
    steps = int(settings.pop("n_timesteps"))
    if JOB.get("first_updates"):
        steps = 600 if JOB["off_policy"] else 2 * settings["n_steps"] * env.num_envs
        settings |= {"learning_starts": 0} if JOB["off_policy"] else {}
    model = Algorithm(env=env, seed=JOB["seed"], device="cpu", **settings)

    def act(obs):
        return model.predict(see(obs), deterministic=True)[0]

    model.learn(steps, callback=lambda *_: JOB.get("first_updates") or not judge(act, model.num_timesteps))


if "score" in JOB:
    time_race(race)
else:
    rate()
