"""Time the Reacher alone, under random actions: compiled, and through Gymnasium's vector interface."""

import functools
import statistics
import timeit

import gymnasium as gym
import jax
import numpy as np

from matinee.envs import compiled
from matinee.runtime import devices
from matinee.tasks.reacher.task import Reacher

STEPS = 1000


@functools.partial(devices.jit, device=devices.cpu())
def episode(actions):
    env, keys = Reacher(), jax.random.split(jax.random.key(0), actions.shape[1])
    return jax.lax.scan(
        lambda slots, a: compiled.advance(env, slots, a, keys), compiled.start(env, keys), actions
    )


def rate(play, arms):
    seconds = timeit.repeat(play, number=1, repeat=6)[1:]  # the first compiles
    return STEPS * arms / statistics.median(seconds)


def row(arms):
    actions = np.random.default_rng(0).uniform(-1, 1, (STEPS, arms, 4)).astype(np.float32)
    on_device = devices.put(actions, devices.cpu())
    envs = gym.make_vec("matinee/Reacher-v0", arms)
    envs.reset(seed=0)
    inside = rate(lambda: jax.block_until_ready(episode(on_device)), arms)
    outside = rate(lambda: [envs.step(action) for action in actions], arms)
    return f"| {arms} | {inside:,.0f} | {outside:,.0f} |"


if __name__ == "__main__":
    print("| Arms | Compiled | `gymnasium.make_vec` |\n|---|---|---|")
    for arms in (1, 20, 1024):
        print(row(arms))
