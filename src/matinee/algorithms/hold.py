"""Keeping a good actor still while its critic catches up, in a run that starts from `init` or `demos`.

An actor that followed a new or outdated critic would soon lose what it knew. So it waits, and then its steps
grow to their full size.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

HELD_SHARE, RELEASE_SHARE = 0.1, 0.3  # of the budget, or of so many steps if that is less:
LONGEST = 200_000
LEAST_ROLLOUTS = 2
BRIEF = 0.2  # of those lengths


class Hold(NamedTuple):
    steps: Array  # since the actor was released, and so negative before
    release_steps: Array

    @classmethod
    def of(cls, budget: int, rollout_size: int, is_brief: bool = False) -> Self:
        span = min(budget, LONGEST) * (BRIEF if is_brief else 1)
        held = max(HELD_SHARE * span, LEAST_ROLLOUTS * rollout_size)
        return cls(jnp.float32(-held), jnp.float32(RELEASE_SHARE * span))

    def after(self, transitions: Array) -> Hold:
        return self._replace(steps=self.steps + transitions)

    @property
    def actor_scale(self) -> Array:
        return jnp.clip(self.steps / self.release_steps, 0, 1)


def eased[Weights](before: Weights, after: Weights, scale: Array | None) -> Weights:
    """That share of the way from some weights to the next. None is all of it."""
    if scale is None:
        return after
    between: Weights = jax.tree.map(lambda old, new: old + scale * (new - old), before, after)
    return between
