"""From an environment's observations to a network's features."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.errors import UsageError

# A raw observation inside Matinee: one array for each part of the space, after any batch axes.
Parts = tuple[Any, ...]


class Part(NamedTuple):
    """One array of an observation."""

    path: tuple[Any, ...]  # the keys and indices that lead to it
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    categories: tuple[tuple[int, int], ...]  # (start, count) of each entry; empty for quantities


def _parts(space: gym.Space[Any], path: tuple[Any, ...]) -> Iterator[Part]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        children = space.spaces.items() if isinstance(space, gym.spaces.Dict) else enumerate(space.spaces)
        for key, child in children:
            yield from _parts(child, (*path, key))
        return
    categories: tuple[tuple[int, int], ...] = ()
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        counts = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec
        categories = tuple(zip(np.ravel(space.start).tolist(), np.ravel(counts).tolist(), strict=True))
    dtype = np.dtype(space.dtype)
    if dtype.itemsize == 8:  # JAX computes in 32 bits
        dtype = np.dtype(np.int32 if categories else np.float32)
    yield Part(path, space.shape or (), dtype, categories)


class Observations:
    """The layout of an observation space: quantities first, then one-hot categories."""

    def __init__(self, space: gym.Space[Any]) -> None:
        self.space = space
        self.parts = tuple(_parts(space, ()))
        self.num_quantities = sum(math.prod(part.shape) for part in self.parts if not part.categories)
        self.size = self.num_quantities + sum(count for part in self.parts for _, count in part.categories)
        if not self.size:
            raise UsageError(f"The observation space {space} is empty.")

    def split(self, obs: Any) -> Parts:
        """The parts of an observation, or of a batch laid out as Gymnasium's vector environments do."""
        return tuple([functools.reduce(operator.getitem, part.path, obs) for part in self.parts])

    def join(self, parts: Parts) -> Any:
        """The reverse of `split`, in the space's own dtypes."""
        remaining = iter(parts)

        def build(space: gym.Space[Any]) -> Any:
            if isinstance(space, gym.spaces.Dict):
                return {key: build(child) for key, child in space.spaces.items()}
            if isinstance(space, gym.spaces.Tuple):
                return tuple(build(child) for child in space.spaces)
            return np.asarray(next(remaining), space.dtype)[()]

        return build(self.space)

    def empty(self, *batch_shape: int) -> Parts:
        return tuple([np.zeros(batch_shape + part.shape, part.dtype) for part in self.parts])

    def read(self, obs: Any) -> tuple[Parts, tuple[int, ...]]:
        """Copies of the parts, checked against the space, and their batch shape: () or (N,)."""
        try:
            parts = tuple([np.array(x, p.dtype) for x, p in zip(self.split(obs), self.parts, strict=True)])
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"The observation {obs!r} does not fit the space {self.space}.") from error
        batch_shape = parts[0].shape[: int(parts[0].ndim > len(self.parts[0].shape))]
        for array, part in zip(parts, self.parts, strict=True):
            if array.shape != batch_shape + part.shape:
                raise UsageError(
                    f"The observation{''.join(f'[{key!r}]' for key in part.path)} has the shape "
                    f"{array.shape}, but its space has {part.shape}."
                )
        return parts, batch_shape

    def stray_category(self, parts: Parts) -> tuple[int, int] | None:
        """The first row of a batch that names a category outside its space, and that category."""
        for array, part in zip(parts, self.parts, strict=True):
            if part.categories:
                start, count = np.transpose(part.categories)
                rows = array.reshape(-1, len(start))
                if (stray := (rows < start) | (rows >= start + count)).any():
                    return int(np.argwhere(stray)[0][0]), int(rows[stray][0])
        return None

    def quantities(self, parts: Parts) -> Array:
        """The entries that are measured, as float32 of shape (..., num_quantities)."""
        columns = [_flat(x, p) for x, p in zip(parts, self.parts, strict=True) if not p.categories]
        none = _flat(parts[0], self.parts[0])[..., :0]
        return jnp.concatenate(columns or [none], axis=-1).astype(jnp.float32)

    def one_hots(self, parts: Parts) -> Sequence[Array]:
        """One array of shape (..., count) for each entry that names a category."""
        return [
            jax.nn.one_hot(_flat(array, part)[..., entry] - start, count, dtype=jnp.float32)
            for array, part in zip(parts, self.parts, strict=True)
            for entry, (start, count) in enumerate(part.categories)
        ]


def _flat(array: Array, part: Part) -> Array:
    return jnp.reshape(array, (*array.shape[: array.ndim - len(part.shape)], math.prod(part.shape)))
