"""Asking a plain function, such as a controller, for the actions of several environments."""

import inspect
from collections.abc import Callable

import numpy as np

from matinee.errors import UsageError
from matinee.spaces import Parts, Spaces

# From the observations, any masks, and which environments begin an episode, to the actions.
Ask = Callable[[Parts, np.ndarray | None, np.ndarray], Parts]


def asking(function: Callable[..., object], spaces: Spaces) -> Ask:
    """A function with a parameter `mask` is given that. One with a method `reset` hears of each episode."""
    observations, actions = spaces.observations, spaces.actions
    takes_mask = not inspect.isbuiltin(function) and "mask" in inspect.signature(function).parameters
    anything = np.ones(actions.num_logits, bool) if actions.counts else None

    def ask(obs: Parts, given_mask: np.ndarray | None, restarted: np.ndarray) -> Parts:
        if restarted.all() and hasattr(function, "reset"):
            function.reset()
        chosen, mask = [], spaces.allowed(obs, given_mask)
        for slot in range(len(restarted)):
            extra = {"mask": anything if mask is None else mask[slot]} if takes_mask else {}
            chosen.append(function(observations.join(tuple(part[slot] for part in obs)), **extra))
        try:
            columns = zip(zip(*map(actions.split, chosen), strict=True), actions.parts, strict=True)
            return tuple(
                np.reshape(column, (len(chosen), *part.shape)).astype(part.space.dtype, casting="same_kind")
                for column, part in columns
            )
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"The action {chosen[0]!r} does not fit the space {actions.space}.") from error

    return ask
