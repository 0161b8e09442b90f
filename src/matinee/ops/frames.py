"""Stacks of the latest observations, for `frames`.

In a stack, each of the actor's parts has an axis of frames before its own shape, with the newest last. An
episode's first observation stands in for those before it. Masks, and what only the critic reads, stay single.
"""

import jax.numpy as jnp
from jax import Array

from matinee.spaces import Parts
from matinee.spaces.observations import Observations


def remember(layout: Observations, history: Array, obs: Parts) -> tuple[Parts, Array]:
    """The stack that ends in `obs`, as floats, and the history for the next step.

    A history is one vector: 1 if the episode has begun, and then each part's earlier frames.
    """
    stack, batch_shape = [*obs], history.shape[:-1]
    has_begun, start = history[..., :1] > 0, 1
    kept = [jnp.ones((*batch_shape, 1), jnp.float32)]
    for position in layout.stacked:
        part = layout.parts[position]
        newest = jnp.reshape(obs[position], (*batch_shape, part.size)).astype(jnp.float32)
        end = start + (layout.frames - 1) * part.size
        earlier = jnp.where(has_begun, history[..., start:end], jnp.tile(newest, layout.frames - 1))
        frames = jnp.concatenate([earlier, newest], axis=-1)
        stack[position] = frames.reshape(*batch_shape, layout.frames, *part.shape)
        kept.append(frames[..., part.size :])
        start = end
    return tuple(stack), jnp.concatenate(kept, axis=-1)


def pushed(layout: Observations, stack: Parts, obs: Parts) -> Parts:
    """The stack one step later, when `obs` has come."""
    following = [*obs]
    for position in layout.stacked:
        axis = frame_axis(layout, position)
        _, rest = jnp.split(stack[position], [1], axis)
        following[position] = jnp.concatenate([rest, jnp.expand_dims(obs[position], axis)], axis)
    return tuple(following)


def newest(layout: Observations, stack: Parts) -> Parts:
    return tuple(
        jnp.take(array, layout.frames - 1, frame_axis(layout, at)) if at in layout.stacked else array
        for at, array in enumerate(stack)
    )


def frame_axis(layout: Observations, position: int) -> int:
    return -1 - len(layout.parts[position].shape)


def as_changes(frames: Array, count: int) -> Array:
    """From so many flat frames end to end, to the change at each step, and then the newest frame.

    Nothing is lost. But a speed may be tiny beside the spread of positions, and now gets a scale of its own.
    """
    size = frames.shape[-1] // count
    return jnp.concatenate([frames[..., size:] - frames[..., :-size], frames[..., -size:]], axis=-1)
