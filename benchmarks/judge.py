"""Judging a policy on Gymnasium's own environment. Every library gets the same judge."""

import math
import time

import gymnasium as gym
import numpy as np

EPISODES = 20
FIRST_EPISODES = 2  # if these are far below the score, the others are not worth playing


def play(envs, act, seed=1000):
    """The return of one episode in each environment. `act` takes a batch of observations."""
    obs = np.array([env.reset(seed=seed + index)[0] for index, env in enumerate(envs)])
    returns, playing = np.zeros(len(envs)), set(range(len(envs)))
    while playing:
        actions = np.asarray(act(obs))
        for index in sorted(playing):
            obs[index], reward, terminated, truncated, _ = envs[index].step(actions[index])
            returns[index] += reward
            if terminated or truncated:
                playing.remove(index)
    return returns


def mean_return(env, act):
    return play([gym.make(env) for _ in range(EPISODES)], act).mean()


class Judge:
    """Call it often while training, and stop when it returns True. The clock stands still meanwhile."""

    def __init__(self, env, score, hopeless, growth, launched, limit):
        self.env, self.score, self.hopeless, self.limit = env, score, hopeless, limit
        self.growth = growth  # the policy is judged each time the clock has grown by this factor
        self.launched = launched  # the `time.time()` at which the process was
        self.envs, self.due = [], 0
        self.result = {"seconds": math.inf, "best": -math.inf}

    def __call__(self, act, steps):
        paused = time.time()
        seconds = paused - self.launched
        if seconds < self.due:
            return False
        self.envs = self.envs or [gym.make(self.env) for _ in range(EPISODES)]
        returns = play(self.envs[:FIRST_EPISODES], act)
        if returns.max() > self.hopeless:
            returns = np.append(returns, play(self.envs[FIRST_EPISODES:], act, 1000 + FIRST_EPISODES))
        reached = returns.mean() >= self.score
        best = max(self.result["best"], returns.mean())
        self.result = {"seconds": seconds if reached else math.inf, "steps": steps, "best": best}
        self.due = min(self.growth * seconds, self.limit)
        self.launched += time.time() - paused
        return reached or seconds >= self.limit
