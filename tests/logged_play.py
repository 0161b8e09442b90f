"""Datasets as a user makes them, with Minari's own collector."""

import warnings

import gymnasium as gym
import minari


def log(env, act, episodes, name, spoil=lambda env: env):
    collector = minari.DataCollector(spoil(gym.make(env)))
    for seed in range(episodes):
        (obs, _), done = collector.reset(seed=seed), False
        while not done:
            obs, _, terminated, truncated, _ = collector.step(act(obs))
            done = terminated or truncated
    with warnings.catch_warnings(action="ignore"):
        return collector.create_dataset(name)
