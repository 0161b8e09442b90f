"""One timing of Rejax: `side_rejax.py WORKLOAD`."""

import sys

import jax
import rejax
from workloads import WORKLOADS, report

workload = WORKLOADS[sys.argv[1]]
settings, steps = workload.settings, workload.steps["rejax"]
algorithm = rejax.PPO.create(
    env=workload.env,
    agent_kwargs={"hidden_layer_sizes": settings["hidden"], "activation": settings["activation"]},
    num_envs=settings["num_envs"],
    num_steps=settings["rollout_steps"],
    num_epochs=settings["epochs"],
    num_minibatches=settings["num_envs"] * settings["rollout_steps"] // settings["batch_size"],
    total_timesteps=steps,
    eval_freq=steps,
    skip_initial_evaluation=True,
).replace(eval_callback=lambda *_: ())
key = jax.random.PRNGKey(0)
compiled = jax.jit(algorithm.train).lower(key).compile()

report(lambda: int(jax.block_until_ready(compiled(key))[0].global_step))
