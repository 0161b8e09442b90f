"""Goal environments: what a step would have earned, had its goal been another."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from matinee.aliases import Info
from matinee.envs.vector import with_traceback
from matinee.errors import EnvError
from matinee.spaces import Parts, Spaces
from matinee.spaces.observations import ACHIEVED
from matinee.spaces.parts import Nest


class GoalStep(NamedTuple):
    achieved: Any  # after the step
    desired: Any
    info: Info
    reward: float
    terminated: bool


class Outcomes(NamedTuple):
    reward: np.ndarray
    terminated: np.ndarray
    is_ahead: np.ndarray  # whether the step fell short of the goal


def _layers(env: object) -> list[Any]:
    """An environment's wrappers from the outermost, and itself, or those of its first copy."""
    layers: list[Any] = [env]
    while True:
        if isinstance(layers[-1], gym.Wrapper | gym.vector.VectorWrapper):
            layers.append(layers[-1].env)
        elif isinstance(layers[-1], gym.vector.SyncVectorEnv):
            layers.append(layers[-1].envs[0])
        else:
            return layers


def has_goals(env: object, spaces: Spaces) -> bool:
    return bool(spaces.observations.goals) and any(hasattr(layer, "compute_reward") for layer in _layers(env))


class GoalTask:
    """Asks an environment about one step at a time, which is the form that its own `step` uses."""

    def __init__(self, env: object, spaces: Spaces) -> None:
        layers, self._layout = _layers(env), spaces.observations
        depth = next(depth for depth, layer in enumerate(layers) if hasattr(layer, "compute_reward"))
        self._compute_reward = layers[depth].compute_reward
        self._compute_terminated = getattr(layers[depth], "compute_terminated", None)
        self._reward_wrappers = [
            each for each in reversed(layers[:depth]) if isinstance(each, gym.RewardWrapper)
        ]
        self._goal = Nest(self._layout.space[ACHIEVED])  # type: ignore[index]
        # The best that `compute_reward` has given for a step that went on, and for one that terminated.
        self._best_running = self._best_ending = -math.inf

    def goals_in(self, obs: Parts, index: tuple[int, int]) -> tuple[Any, Any]:
        """The achieved goal and the desired one, as the environment gave them."""

        def member(positions: tuple[int, ...]) -> Any:
            parts = [(obs[at][index], self._layout.parts[at].origin) for at in positions]
            return self._goal.join(tuple(x.copy() if origin is None else x + origin for x, origin in parts))

        achieved, desired = map(member, zip(*self._layout.goals, strict=True))
        return achieved, desired

    def relabel(self, episode: list[GoalStep], later: np.ndarray) -> Outcomes:
        """For each step, those of each of its goals, which the steps in `later` achieved."""
        try:
            outcomes = self._relabel(episode, later)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            failure = EnvError(f"Asking about another goal failed, which hindsight=0 would spare. {cause}")
            raise with_traceback(failure, error) from error
        if not np.isfinite(outcomes.reward).all():
            raise EnvError("For a goal that was achieved, compute_reward gave a number that is not finite.")
        return outcomes

    def _relabel(self, episode: list[GoalStep], later: np.ndarray) -> Outcomes:
        earned = [self._reward(step, step.desired) for step in episode]
        for step, reward in zip(episode, earned, strict=True):
            if step.terminated:
                self._best_ending = max(self._best_ending, reward)
            else:
                self._best_running = max(self._best_running, reward)
        rewards, (terminated, is_ahead) = np.zeros(later.shape, np.float32), np.zeros((2, *later.shape), bool)
        for row, (step, for_its_goal) in enumerate(zip(episode, earned, strict=True)):
            # A crash or the cost of an action is the same, whatever the goal.
            rest, best = step.reward - for_its_goal, self._reward(step, step.achieved)
            ends_anyway = step.terminated and not self._ends(step, step.desired, for_its_goal)
            for column, index in enumerate(later[row].tolist()):
                goal = episode[index].achieved
                reward = self._reward(step, goal)
                rewards[row, column], is_ahead[row, column] = reward + rest, reward < best
                terminated[row, column] = ends_anyway or self._ends(step, goal, reward)
        return Outcomes(rewards, terminated, is_ahead)

    def _reward(self, step: GoalStep, goal: Any) -> float:
        reward = np.asarray(self._compute_reward(step.achieved, goal, step.info)).item()
        for wrapper in self._reward_wrappers:
            reward = wrapper.reward(reward)
        return float(reward)

    def _ends(self, step: GoalStep, goal: Any, reward: float) -> bool:
        """Whether reaching the goal so nearly ends an episode."""
        if self._compute_terminated:
            return bool(self._compute_terminated(step.achieved, goal, step.info))
        # Success ends episodes if one has ended nearer its goal than any has gone on.
        return min(reward, self._best_ending) > self._best_running > -math.inf
