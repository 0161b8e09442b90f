"""A nested space as a flat list of its arrays."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from matinee.aliases import Space
from matinee.errors import UsageError

# An observation or an action inside Matinee: one array for each part of its space, after any batch axes.
Parts = tuple[Any, ...]


class Part(NamedTuple):
    """One array of a space."""

    path: tuple[str | int, ...]  # the keys and indices that lead to it
    space: Any
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]  # in JAX, which computes in 32 bits
    categories: tuple[tuple[int, int], ...]  # (start, count) of each entry; empty for quantities
    origin: np.ndarray | None = None  # taken out of each value before it is rounded to 32 bits

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def label(self) -> str:
        return "".join(f"[{key!r}]" for key in self.path)


def _parts(space: Space, path: tuple[str | int, ...]) -> Iterator[Part]:
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        children = space.spaces.items() if isinstance(space, gym.spaces.Dict) else enumerate(space.spaces)
        for key, child in children:
            yield from _parts(child, (*path, key))
        return
    categories: tuple[tuple[int, int], ...] = ()
    if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
        counts = space.n if isinstance(space, gym.spaces.Discrete) else space.nvec
        categories = tuple(zip(np.ravel(space.start).tolist(), np.ravel(counts).tolist(), strict=True))
        if any(abs(start) + count >= 2**31 for start, count in categories):
            raise UsageError(f"The numbers of {space} must fit in 32 bits.")
    dtype = np.dtype(space.dtype)
    if dtype.itemsize == 8:
        dtype = np.dtype(np.int32 if categories else np.float32)
    yield Part(path, space, space.shape or (), dtype, categories)


class Nest:
    """Takes the members of a space apart, and puts them together."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.parts = tuple(_parts(space, ()))
        self.is_nested = isinstance(space, gym.spaces.Dict | gym.spaces.Tuple)

    def split(self, member: Any) -> Parts:
        """The parts of a member, or of a batch laid out as Gymnasium's vector environments do."""
        return tuple([functools.reduce(_child, part.path, member) for part in self.parts])

    def nest(self, parts: Parts, convert: Callable[[Any, Space], object] = lambda array, space: array) -> Any:
        """The reverse of `split`."""
        remaining = iter(parts)

        def build(space: Space) -> object:
            if isinstance(space, gym.spaces.Dict):
                return {key: build(child) for key, child in space.spaces.items()}
            if isinstance(space, gym.spaces.Tuple):
                return tuple(build(child) for child in space.spaces)
            return convert(next(remaining), space)

        return build(self.space)

    def join(self, parts: Parts) -> Any:
        """As `nest`, in the types that the space's own members have."""
        return self.nest(parts, _as_member)


def _child(member: Any, key: str | int) -> Any:
    """A named tuple, as JAX's suites give, may stand for a dictionary."""
    return (member._asdict() if type(key) is str and hasattr(member, "_asdict") else member)[key]


def _as_member(part: ArrayLike, space: Space) -> object:
    array = np.asarray(part, space.dtype)
    return array[()] if isinstance(space, gym.spaces.Discrete) else array
