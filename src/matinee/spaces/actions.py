"""From a network's choices to members of an environment's action space.

A network chooses an index for each category, and an amount for each entry of a Box. A choice is that one
index if there is nothing else, and otherwise a vector: the indices, and then the amounts.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from matinee.aliases import Space
from matinee.errors import UsageError
from matinee.spaces.parts import Nest, Part, Parts

FLOAT32 = np.dtype(np.float32)
ROUNDING = 1e-6  # of a bound, by which a float32 may pass it
NO_BOUND = 1e18  # people write the largest number of a type to mean that


class Actions(Nest):
    """Amounts are in units where each bounded entry runs from −1 to 1."""

    def __init__(self, space: Space, units: Mapping[int, float] | None = None) -> None:
        """`units` has the usual size of each amount whose bounds are known not to be real."""
        super().__init__(space)
        self.parts = tuple(
            part._replace(categories=((0, 2),) * part.size)
            if isinstance(part.space, gym.spaces.MultiBinary)
            else part
            for part in self.parts
        )
        self.counts = [count for part in self.parts for _, count in part.categories]
        boxes = [part.space for part in self.parts if not part.categories]
        low = np.concatenate([[], *(box.low.ravel() for box in boxes)])
        high = np.concatenate([[], *(box.high.ravel() for box in boxes)])
        self.num_logits, self.num_amounts = sum(self.counts), low.size
        self.size = self.num_logits + self.num_amounts
        self.choice_size = len(self.counts) + self.num_amounts
        self.is_one_index = len(self.counts) == 1 and not self.num_amounts
        if not self.size:
            raise UsageError(f"The action space {space} is empty.")
        self.reach, self.symmetric = np.maximum(-low, high), low == -high
        self.bounded, unit = self.reach < NO_BOUND, np.ones(low.size)
        for entry, size in (units or {}).items():
            self.bounded[entry], unit[entry] = False, size
        # An entry without bounds starts from the allowed value nearest to 0.
        nearest = np.clip(0, low, high)
        bottom = np.where(self.bounded, low, nearest - unit)
        top = np.where(self.bounded, high, nearest + unit)
        self._center, self._half_width = np.float32((top + bottom) / 2), np.float32((top - bottom) / 2)
        largest = np.finfo(np.float32).max
        self._low, self._high = (np.float32(np.clip(bound, -largest, largest)) for bound in (low, high))
        self._first_logits = np.cumsum([0, *self.counts[:-1]])

    def decode(self, choice: Any) -> Parts:
        """The parts of the actions that choices stand for. It takes JAX's arrays or NumPy's."""
        xp = choice.__array_namespace__()
        choice = choice[..., None] if self.is_one_index else choice
        indices, amounts = choice[..., : len(self.counts)], choice[..., len(self.counts) :]
        amounts = xp.clip(self._center + self._half_width * amounts, self._low, self._high)
        decoded = []
        for part in self.parts:
            if part.categories:
                starts = np.array([start for start, _ in part.categories], np.int32)
                entries = indices[..., : part.size].astype(np.int32) + starts
                indices = indices[..., part.size :]
            else:
                entries, amounts = amounts[..., : part.size], amounts[..., part.size :]
                entries = entries if part.dtype.kind == "f" else xp.round(entries)
            decoded.append(entries.reshape(choice.shape[:-1] + part.shape))
        return tuple(decoded)

    def encode(self, actions: Parts) -> np.ndarray:
        """The reverse of `decode`, for a batch of actions, with a vector for each. Amounts are clipped."""
        indices, amounts = [], [np.zeros((len(actions[0]), 0))]
        for array, part in zip(actions, self.parts, strict=True):
            entries = np.reshape(array, (len(array), part.size))
            if part.categories:
                indices.append(entries - np.array([start for start, _ in part.categories]))
            else:
                amounts.append(entries)
        offsets = np.clip(np.hstack(amounts), self._low, self._high) - self._center
        return np.hstack(
            [*indices, offsets / np.where(self._half_width > 0, self._half_width, 1)], dtype=np.float32
        )

    def fault(self, actions: Parts, checks_bounds: bool) -> tuple[int, str] | None:
        """The first row of a batch that is no action, and what it has."""
        for array, part in zip(actions, self.parts, strict=True):
            rows = np.reshape(array, (len(array), part.size)).astype(np.float64)
            is_sound = np.isfinite(rows)
            if part.categories:
                start, count = np.transpose(part.categories)
                is_sound &= (rows >= start) & (rows < start + count) & (rows == rows.round())
            elif checks_bounds:
                low, high = part.space.low.ravel(), part.space.high.ravel()
                is_sound &= (rows >= low - ROUNDING * np.abs(low)) & (rows <= high + ROUNDING * np.abs(high))
            if not is_sound.all():
                row, entry = np.argwhere(~is_sound)[0]
                index = [*map(int, np.unravel_index(entry, part.shape))] if part.shape else ""
                return int(
                    row
                ), f"action{part.label}{index} is {rows[row, entry]:g}, which is not in {part.space}"
        return None

    def to_numpy(self, decoded: Sequence[ArrayLike]) -> Parts:
        """Copies in the dtypes of the space."""
        return tuple(map(_exact, decoded, self.parts, strict=False))

    def member(self, batch: Parts, slot: int) -> Any:
        """One environment's action, from a batch that `to_numpy` made."""
        if self.is_nested:
            return self.join(tuple([array[slot] for array in batch]))
        part = self.parts[0]
        return batch[0][slot] if part.categories and not part.shape else batch[0][slot, ...]

    def random(
        self, rng: np.random.Generator, count: int, mask: np.ndarray | None, at_ends: bool = False
    ) -> Parts:
        """Actions drawn evenly from those allowed, or with each amount at one end of its range."""
        scores = rng.random((count, self.num_logits)) + (0 if mask is None else mask)
        ends = zip(self._first_logits, self.counts, strict=False)
        indices = [scores[:, start : start + options].argmax(1) for start, options in ends]
        amounts = rng.uniform(-1, 1, (count, self.num_amounts))
        choice = np.column_stack([*indices, np.sign(amounts) if at_ends else amounts]).astype(np.float32)
        return self.to_numpy(self.decode(choice[:, 0] if self.is_one_index else choice))

    def read_mask(self, mask: object) -> np.ndarray:
        """One observation's mask as one flag for each logit.

        It may be given like that already, or by category as Gymnasium's `sample(mask=)` takes it.
        """
        try:
            numbers = _flags(mask, self.space)
        except TypeError, ValueError:
            numbers = np.zeros(0)
        if not (numbers >= 0).all():
            raise UsageError(f"An action mask has 1 for allowed and 0 for forbidden, not {mask!r:.300}.")
        flags = numbers > 0
        if len(flags) != self.num_logits or not self.num_logits:
            raise UsageError(
                f"An action mask for {self.space} must have {self.num_logits} flags, one for each option of "
                f"each discrete choice, not {mask!r:.300}."
            )
        if not np.logical_or.reduceat(flags, self._first_logits).all():
            raise UsageError(f"The action mask {mask!r:.300} must leave an allowed action in each choice.")
        return flags


def _exact(array: ArrayLike, part: Part) -> np.ndarray:
    space = part.space
    if not part.categories and space.dtype != FLOAT32:
        # A bound rounded to float32 can lie just outside the space.
        array = np.clip(np.array(array, np.float64), space.low, space.high)
    return np.asarray(array).astype(space.dtype)


def _flags(mask: object, space: Space | None) -> np.ndarray:
    """A mask laid out flat. None allows all that its part of the space offers."""
    if mask is None:
        return np.ones(Actions(space).num_logits if space else 0)
    if isinstance(mask, Mapping) and isinstance(space, gym.spaces.Dict) and mask.keys() <= space.keys():
        pieces = [_flags(mask.get(key), child) for key, child in space.spaces.items()]
    elif isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        children = space.spaces if isinstance(space, gym.spaces.Tuple) else [None] * len(mask)
        pieces = [_flags(piece, child) for piece, child in zip(mask, children, strict=True)]
    else:
        return np.asarray(mask, np.float32).ravel()
    return np.concatenate(pieces)
