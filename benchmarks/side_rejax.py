"""One timing of Rejax."""

import functools

import jax
import rejax
from side import JOB, time_rate

settings, steps = JOB["settings"], JOB["steps"]
options = {
    "env": JOB["env"].removeprefix("gymnax:"),
    "num_envs": settings["num_envs"],
    "gamma": settings["gamma"],
}
options |= {"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
if JOB["algorithm"] == "ppo":
    algorithm = rejax.PPO.create(
        agent_kwargs={"hidden_layer_sizes": settings["hidden"], "activation": settings["activation"]},
        num_steps=settings["rollout_steps"],
        num_epochs=settings["epochs"],
        num_minibatches=settings["num_envs"] * settings["rollout_steps"] // settings["batch_size"],
        learning_rate=settings["lr"],
        gae_lambda=settings["lam"],
        ent_coef=settings["entropy_coef"],
        max_grad_norm=settings["max_grad_norm"],
        **options,
    )
else:
    algorithm = rejax.SAC.create(
        agent_kwargs={"activation": settings["activation"]},
        hidden_layer_sizes=settings["hidden"],
        batch_size=settings["batch_size"],
        num_epochs=settings["replay_ratio"],
        buffer_size=settings["replay_size"],
        fill_buffer=settings["warmup_steps"],
        learning_rate=settings["actor_lr"],
        polyak=1 - settings["tau"],
        **options,
    )
algorithm = algorithm.replace(eval_callback=lambda *_: ())
key = jax.random.PRNGKey(JOB["seed"])
compiled = jax.jit(algorithm.train).lower(key).compile()  # a whole run, so there are no first steps to make
states = []


def train():
    states.append(jax.block_until_ready(compiled(key))[0])
    return int(states[-1].global_step)


@functools.cache
def policy():
    return jax.jit(jax.vmap(algorithm.make_act(states[-1]))), iter(jax.random.split(key, (1000, 20)))


def act(obs):
    choose, keys = policy()
    chosen = choose(obs, next(keys))
    return chosen if chosen.dtype.kind == "i" else chosen.reshape(len(obs), -1)


time_rate(lambda: None, train, lambda: int(states[-1].actor_ts.step), act)
