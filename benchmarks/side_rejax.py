"""One timing of Rejax: `side_rejax.py WORKLOAD`."""

import sys

import jax
import rejax
from workloads import WORKLOADS, report

workload = WORKLOADS[sys.argv[1]]
settings, steps = workload.settings, workload.steps["rejax"]
options = {"env": workload.env, "num_envs": settings["num_envs"], "skip_initial_evaluation": True}
options |= {"total_timesteps": steps, "eval_freq": steps}
if workload.algorithm == "ppo":
    algorithm = rejax.PPO.create(
        agent_kwargs={"hidden_layer_sizes": settings["hidden"], "activation": settings["activation"]},
        num_steps=settings["rollout_steps"],
        num_epochs=settings["epochs"],
        num_minibatches=settings["num_envs"] * settings["rollout_steps"] // settings["batch_size"],
        **options,
    )
else:
    algorithm = rejax.SAC.create(
        agent_kwargs={"activation": settings["activation"]},
        hidden_layer_sizes=settings["hidden"],
        batch_size=settings["batch_size"],
        num_epochs=settings["replay_ratio"],
        fill_buffer=settings["warmup_steps"],
        **options,
    )
algorithm = algorithm.replace(eval_callback=lambda *_: ())
key = jax.random.PRNGKey(0)
compiled = jax.jit(algorithm.train).lower(key).compile()

report(lambda: int(jax.block_until_ready(compiled(key))[0].global_step))
