"""The brain that Python drives, and its Gymnasium spaces."""

import warnings

import gymnasium as gym
import numpy as np

from matinee.aliases import Space
from matinee.envs.unity.messages import CONTINUOUS, EXTERNAL, Academy, Brain
from matinee.errors import UsageError


def external_brain(academy: Academy) -> Brain:
    """The scene's one brain that takes its actions from Python."""
    brains = [brain for brain in academy.brains if brain.type == EXTERNAL]
    if len(brains) != 1:
        found = ", ".join(repr(brain.name) for brain in brains) or "none"
        raise UsageError(f"Matinee drives a Unity build with one external brain, but this one has {found}.")
    (brain,) = brains
    if not brain.observation_size:
        raise UsageError(f"{brain.name!r} has no vector observations, and Matinee reads no Unity cameras.")
    if brain.cameras:
        message = f"Matinee reads the vector observations of {brain.name!r}, not its cameras."
        warnings.warn(message, stacklevel=3)
    return brain


def observation_space(brain: Brain) -> Space:
    if brain.observation_type == CONTINUOUS:
        return gym.spaces.Box(-np.inf, np.inf, (brain.observation_size * brain.stacked_observations,))
    return gym.spaces.MultiDiscrete([brain.observation_size] * brain.stacked_observations)


def action_space(brain: Brain) -> Space:
    if brain.action_type == CONTINUOUS:
        return gym.spaces.Box(-1.0, 1.0, (brain.action_size,))  # by convention: the protocol gives no bounds
    return gym.spaces.Discrete(brain.action_size)
