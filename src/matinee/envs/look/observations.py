"""Checking what the observations are against what their space suggests."""

import contextlib
import itertools
import warnings
from collections.abc import Sequence

import gymnasium as gym
import numpy as np

from matinee.envs import masks
from matinee.envs.random_play import random_steps
from matinee.envs.vector import VectorEnvironment
from matinee.errors import EnvError, UsageError
from matinee.spaces import Findings, Parts, Spaces
from matinee.spaces.observations import Image
from matinee.spaces.parts import Part

STEPS, RESETS = 32, 8
FAINT = 8.0  # times smaller than the range of a whole image
LARGE = 4096.0  # times their spread, from where values keep under four of a float32's seven digits
FEW_VALUES = 16  # a board or a drawing has no more
LARGEST_TABLE = 2**14  # entries


def is_doubtful(spaces: Spaces) -> bool:
    """Whether the space alone leaves something to check."""
    return bool(_mask_parts(spaces) or _possible_tables(spaces))


def look_at_observations(envs: VectorEnvironment) -> tuple[Findings, bool]:
    """Also returns whether a mask came with the first observation. `envs` must have exact spaces.

    It takes steps only if that observation or the spaces leave a doubt.
    """
    spaces = envs.spaces
    try:
        first, given_mask = envs.reset(np.random.SeedSequence(0))
    except EnvError:
        return Findings(), False
    seen, parts = [first], spaces.observations.parts
    mask = _checked_mask(spaces, first)
    if _possible_tables(spaces) or any(map(_may_lose_digits, parts, first, strict=False)):
        with contextlib.suppress(EnvError):
            steps = random_steps(envs, 0, spaces=spaces.with_findings(Findings(mask=mask)))
            seen.extend(step.obs for step in itertools.islice(steps, STEPS))
            seen.extend(envs.reset(np.random.SeedSequence(seed))[0] for seed in range(1, RESETS))
    values = tuple(np.concatenate(column) for column in zip(*seen, strict=True))
    return _findings(spaces, values, mask), given_mask is not None


def look_at_logged(spaces: Spaces, observations: Parts) -> Findings:
    """The same from some steps of an episode, read with exact spaces."""
    return _findings(spaces, observations, _checked_mask(spaces, observations))


def _findings(spaces: Spaces, values: Parts, mask: tuple[int, ...]) -> Findings:
    parts, candidates = spaces.observations.parts, _possible_tables(spaces)
    tables = tuple(image.position for image in candidates if _is_table(values[image.position], image))
    dtypes, origins = {}, {}
    images = {image.position for image in spaces.seen_by("auto").observations.images} - set(tables)
    for position, (part, rows) in enumerate(zip(parts, values, strict=True)):
        if not isinstance(part.space, gym.spaces.Box):
            continue
        if not _fits(rows, part.space.dtype) and part.space.dtype != np.float32:
            dtypes[position] = "float32"
        if position not in images and not _fits(rows, np.float32) and (origin := _origin(rows)).any():
            origins[position] = origin.tolist()
            if not _fits(rows, part.space.dtype):
                dtypes[position] = "float64"
    return Findings(dtypes, origins, tables, mask)


def _fits(values: np.ndarray, dtype: np.typing.DTypeLike) -> bool:
    with np.errstate(all="ignore"):
        return bool((values.astype(dtype) == values).all())


def _may_lose_digits(part: Part, values: np.ndarray) -> bool:
    if not isinstance(part.space, gym.spaces.Box):
        return False
    dtype = part.space.dtype
    is_narrow = dtype == np.float16 or (dtype.kind != "f" and not _fits(values, dtype))
    is_wide = dtype != np.float32 or not _fits(values, np.float32)
    return bool(is_narrow or (is_wide and np.abs(values).max(initial=0) >= LARGE))


def _origin(rows: np.ndarray) -> np.ndarray:
    """For each entry, the offset that dwarfs its changes, such as a Unix time's, or else 0.

    A constant gets none: it may be a sentinel, beside which later small values would lose their digits.
    """
    origin = []
    for column in rows.reshape(len(rows), -1).T:
        distinct = np.unique(column)
        middle = distinct[len(distinct) // 2]
        spread = np.median(np.abs(distinct - middle))
        origin.append(middle if 0 < LARGE * spread < abs(middle) else 0.0)
    return np.array(origin)


def _possible_tables(spaces: Spaces) -> list[Image]:
    """The parts with the form of an image, less those that can be nothing else."""
    observations, possible = spaces.seen_by("auto").observations, []
    for image in observations.images:
        part = observations.parts[image.position]
        is_screen = part.space.dtype == np.uint8 and min(image.shape[:2]) >= 32
        if part.size <= LARGEST_TABLE and isinstance(part.space, gym.spaces.Box) and not is_screen:
            possible.append(image)
    return possible


def _is_table(rows: np.ndarray, image: Image) -> bool:
    """A picture's lines share one scale. It has few distinct values, or neighbours that are alike."""
    axis = 1 + image.height_axis
    pixels = np.moveaxis(rows, (axis, axis + 1), (1, 2)).reshape(len(rows), *image.shape)
    is_table = []
    for channel in np.moveaxis(pixels, -1, 0):
        distinct = np.median([len(np.unique(frame)) for frame in channel[STEPS // 2 : STEPS + 1]] or [0])
        spread = np.abs(channel - channel.mean(axis=(1, 2), keepdims=True)).mean()
        roughness = max(np.abs(np.diff(channel, axis=along)).mean() for along in (1, 2))
        ranges = np.append(np.ptp(channel, axis=(0, 1)), np.ptp(channel, axis=(0, 2)))
        has_faint_line = ((ranges > 0) & (FAINT * ranges < np.ptp(channel))).any()
        is_table.append(has_faint_line or (distinct > FEW_VALUES and roughness > spread))
    return bool(sum(is_table) > len(is_table) / 2)


def _mask_parts(spaces: Spaces) -> Sequence[int]:
    parts = spaces.observations.parts
    named = [at for at, part in enumerate(parts) if set(part.path) & set(masks.NAMES)]
    return named if spaces.actions.counts else []


def _checked_mask(spaces: Spaces, obs: Parts) -> tuple[int, ...]:
    """The parts that are called a mask, if they are one."""
    positions = _mask_parts(spaces)
    if not positions:
        return ()
    flags = np.concatenate([obs[position][0].ravel() for position in positions])
    try:
        if not np.isin(flags, (0, 1)).all():
            raise UsageError(f"An action mask has 1 for allowed and 0 for forbidden, not {flags!r:.300}.")
        spaces.actions.read_mask(flags)
    except UsageError as error:
        label = spaces.observations.parts[positions[0]].label
        warnings.warn(f"The observation{label} is read as a plain feature. {error}", stacklevel=1)
        return ()
    return tuple(positions)
