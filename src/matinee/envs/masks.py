"""The places where environments put their action masks."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym

NAMES = ("action_mask", "action_masks")  # of a key in the info or the observation, or of an attribute


def mask_in(info: object) -> Any:
    """The mask in one environment's info, or None."""
    if isinstance(info, Mapping):
        for name in NAMES:
            if name in info:
                return info[name]
    return None


def mask_getter(env: object) -> Callable[[], object] | None:
    """A way to ask an environment for its mask, if it has a method, a property or an attribute for that."""
    layers = [env]
    while isinstance(layers[-1], gym.Wrapper | gym.vector.VectorWrapper):
        layers.append(layers[-1].env)
    names = ["action_masks", "action_mask"]
    for layer in layers:
        for name in names:
            if hasattr(layer, name) and not _needs_arguments(getattr(layer, name)):
                return lambda: _value(getattr(layer, name))
        if isinstance(layer, gym.ActionWrapper):  # an `action_mask` below this is about other actions
            names = names[:1]
    return None


def _value(attribute: object) -> object:
    return attribute() if callable(attribute) else attribute


def _needs_arguments(attribute: object) -> bool:
    """Taxi's `action_mask(state)` is such a helper, and no mask."""
    try:
        if callable(attribute):
            inspect.signature(attribute).bind()
    except TypeError:
        return True
    return False
