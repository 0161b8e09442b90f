"""What the parts of an observation are to a network: quantities, categories or images."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from matinee.aliases import Space
from matinee.errors import UsageError, suggestion
from matinee.spaces.findings import Findings
from matinee.spaces.parts import Nest, Part, Parts

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
SMALLEST_IMAGE = 8  # pixels on each side; a board smaller than this is better read whole


class Image(NamedTuple):
    """A part that is a picture. Its axes other than height and width all count as channels."""

    position: int  # among the parts
    height_axis: int
    shape: tuple[int, int, int]  # height, width, channels

    @property
    def patch(self) -> int:
        """The side of the squares that the first layer reads."""
        side = min(self.shape[:2])
        return 8 if side >= 128 else 4 if side >= 32 else 2 if side >= 16 else 1

    @property
    def patches(self) -> tuple[int, int, int]:
        """The rows and columns of those squares, and the values in each."""
        (height, width, channels), patch = self.shape, self.patch
        return math.ceil(height / patch), math.ceil(width / patch), patch * patch * channels

    def in_frames(self, frames: int) -> Image:
        height, width, channels = self.shape
        return Image(self.position, self.height_axis + 1, (height, width, frames * channels))


def _image(position: int, part: Part, insist: bool) -> Image | None:
    space, shape = part.space, part.shape
    if len(shape) < 2 or not isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary):
        return None
    axis = max(range(len(shape) - 1), key=lambda axis: (min(shape[axis : axis + 2]), axis))
    height, width = shape[axis : axis + 2]
    if min(height, width) < (3 if insist else SMALLEST_IMAGE):
        return None
    if not insist and np.dtype(space.dtype).itemsize > 1:
        # Pixels all have one range, and it is one of the usual ones.
        ranges = [(0, 1), (0, 255)] + [(-1, 1)] * (len(shape) > 2)
        assert isinstance(space, gym.spaces.Box)
        if not any((space.low == low).all() and (space.high == high).all() for low, high in ranges):
            return None
    return Image(position, axis, (height, width, part.size // (height * width)))


def _as_found(position: int, part: Part, findings: Findings, exact: bool) -> Part:
    if exact and isinstance(part.space, gym.spaces.Box):
        return part._replace(dtype=np.dtype(np.float64))
    if position in findings.origins:
        origin = np.reshape(findings.origins[position], part.shape)
        return part._replace(dtype=np.dtype(np.float32), origin=origin)
    return part._replace(dtype=np.dtype(np.float32)) if position in findings.dtypes else part


def _exactly(values: Any, part: Part) -> np.ndarray:
    """A copy. Casting to whole numbers would hide a fraction, a NaN or an overflow."""
    dtype = part.dtype
    if part.origin is not None and np.shape(values)[np.ndim(values) - len(part.shape) :] == part.shape:
        values = np.asarray(values, np.float64) - part.origin
    if dtype.kind == "f" or type(values) is int or getattr(values, "dtype", None) == dtype:
        return np.array(values, dtype)
    with np.errstate(invalid="ignore"):
        array = np.asarray(values).astype(dtype)
    if (array != values).any():
        raise ValueError
    return array


def wrong_shape(part: Part, found: tuple[int, ...], batch_shape: tuple[int, ...] = ()) -> UsageError:
    wanted = batch_shape + part.shape
    return UsageError(f"The observation{part.label} has the shape {found}, but its space calls for {wanted}.")


class View(NamedTuple):
    """Some of an observation's parts as a network's features: quantities, one-hot categories, then pixels."""

    columns: tuple[slice, ...]  # of each part, among the quantities of all
    categories: tuple[int, ...]  # the positions of those parts
    images: tuple[Image, ...]
    size: int
    num_pixels: int


class Observations(Nest):
    """The parts of an observation, and which network reads each of them in which way."""

    def __init__(
        self,
        space: Space,
        network: object,
        findings: Findings,
        exact: bool,
        critic_only: Sequence[str],
        frames: int = 1,
    ) -> None:
        super().__init__(space)
        self.parts = tuple(_as_found(at, part, findings, exact) for at, part in enumerate(self.parts))
        found = (
            _image(position, part, network == "cnn")
            for position, part in enumerate(self.parts)
            if network == "cnn" or position not in (*findings.tables, *findings.mask)
        )
        self.private, self.frames = self.positions_of(critic_only), frames
        single = {*self.private, *findings.mask}
        self.stacked = [at for at in range(len(self.parts)) if frames > 1 and at not in single]
        # The parts as networks read them, where those that are stacked have an axis of frames first.
        self.inputs = tuple(
            part._replace(shape=(frames, *part.shape), categories=part.categories * frames)
            if at in self.stacked
            else part
            for at, part in enumerate(self.parts)
        )
        earlier_frames = (frames - 1) * sum(self.parts[at].size for at in self.stacked)
        self.history_size = 1 + earlier_frames if self.stacked else 0
        self.images = tuple(
            image.in_frames(frames) if image.position in self.stacked else image
            for image in found
            if image and network in ("auto", "cnn", "gru")
        )
        if network == "cnn" and not self.images:
            raise UsageError(f"network='cnn' needs an observation of at least 3×3 pixels, not {space}.")
        taken = {image.position for image in self.images}
        self.quantities = [
            at for at, part in enumerate(self.parts) if not part.categories and at not in taken
        ]
        self.num_quantities = sum(self.inputs[position].size for position in self.quantities)
        self.shared_view = self._view(set(range(len(self.parts))) - self.private)
        self.private_view = self._view(self.private)
        self.num_pixels = self.shared_view.num_pixels + self.private_view.num_pixels
        self.size = self.shared_view.size + self.private_view.size
        self.nbytes = sum(part.size * part.dtype.itemsize for part in self.parts)
        self._ranges = [np.transpose(part.categories) for part in self.parts]
        if not self.size:
            raise UsageError(f"The observation space {space} is empty.")
        if critic_only:
            self._check_critic_only(critic_only, findings)

    def positions_of(self, keys: Sequence[str]) -> set[int]:
        """The parts under these keys, if the space is a Dict."""
        if not isinstance(self.space, gym.spaces.Dict):
            return set()
        return {position for position, part in enumerate(self.parts) if str(part.path[0]) in keys}

    @functools.cached_property
    def goals(self) -> list[tuple[int, int]]:
        """The position of each part of the achieved goal, with that of the desired one's, if they match."""
        achieved, desired = (sorted(self.positions_of([key])) for key in (ACHIEVED, DESIRED))
        forms = [
            [(self.parts[at].path[1:], self.parts[at].shape) for at in each] for each in (achieved, desired)
        ]
        return [*zip(achieved, desired, strict=True)] if forms[0] == forms[1] else []

    def _check_critic_only(self, keys: Sequence[str], findings: Findings) -> None:
        if not isinstance(self.space, gym.spaces.Dict):
            raise UsageError(
                f"critic_only names keys of a Dict observation, and this is {self.space!r:.200}."
            )
        known = [str(key) for key in self.space]
        for key in keys:
            if key not in known:
                raise UsageError(
                    f"critic_only names {key!r}, but the observation's keys are {', '.join(known)}."
                    f"{suggestion(key, known)}"
                )
        if self.private & set(findings.mask):
            raise UsageError("critic_only names the action mask, which the actor needs.")
        if not self.shared_view.size:
            raise UsageError("critic_only names the whole observation, and leaves the actor nothing.")

    def _view(self, positions: set[int]) -> View:
        edges = itertools.accumulate((self.inputs[at].size for at in self.quantities), initial=0)
        spans = zip(self.quantities, itertools.pairwise(edges), strict=True)
        columns = tuple(slice(*span) for at, span in spans if at in positions)
        categories = tuple(at for at in sorted(positions) if self.parts[at].categories)
        images = tuple(image for image in self.images if image.position in positions)
        quantities = sum(span.stop - span.start for span in columns)
        one_hots = sum(count for at in categories for _, count in self.inputs[at].categories)
        pixels = sum(math.prod(image.patches) for image in images)
        return View(columns, categories, images, quantities + one_hots + pixels, pixels)

    def empty(self, *batch_shape: int) -> Parts:
        return tuple([np.zeros(batch_shape + part.shape, part.dtype) for part in self.parts])

    def read(self, obs: Any) -> tuple[Parts, tuple[int, ...]]:
        """Copies of the parts, checked against the space, and their batch shape: () or (N,)."""
        try:
            parts = tuple([_exactly(x, p) for x, p in zip(self.split(obs), self.parts, strict=True)])
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"The observation {obs!r:.300} does not fit the space {self.space}.") from error
        batch_shape = parts[0].shape[: int(parts[0].ndim > len(self.parts[0].shape))]
        for array, part in zip(parts, self.parts, strict=True):
            if array.shape != batch_shape + part.shape:
                raise wrong_shape(part, array.shape)
        return parts, batch_shape

    def fault(self, parts: Parts) -> tuple[int, str] | None:
        """The first row of a batch with a non-finite number or an unknown category, and what it has."""
        for array, part, ranges in zip(parts, self.parts, self._ranges, strict=True):
            if part.categories:
                start, count = ranges
                rows = array.reshape(-1, len(start))
                bad, problem = (rows < start) | (rows >= start + count), f"outside {part.space}"
            # The sum of squares is the quickest first look; only overflow makes it cry wolf.
            elif part.dtype.kind == "f" and not math.isfinite(np.vdot(array, array)):
                rows = array.reshape(-1, part.size)
                bad, problem = ~np.isfinite(rows), "not a finite float32"
            else:
                continue
            if bad.any():
                row, entry = np.argwhere(bad)[0]
                index = [*map(int, np.unravel_index(entry, part.shape))] if part.shape else ""
                return int(row), f"observation{part.label}{index} is {rows[row, entry]}, which is {problem}"
        return None
