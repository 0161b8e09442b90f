"""Saying what Matinee made of an environment, before `train` begins and in `check`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from matinee.config.base import Config
from matinee.config.start_record import StartRecord
from matinee.envs.adapters.old_gym import OldGymEnv
from matinee.envs.adapters.suites.pettingzoo import Game
from matinee.envs.source import Source
from matinee.spaces import Spaces


class Explained(NamedTuple):
    config: Config
    origin: str  # such as "the preset for Hopper-v5"
    reasons: Sequence[str] = ()  # for what "auto" picked


def introduction(settings: Explained, source: Source, start: StartRecord | None = None) -> list[str]:
    """Two to five lines."""
    config = settings.config
    spaces, name = (
        source.spaces.seen_by(config.network, config.critic_only, config.frames),
        type(config).__name__,
    )
    kind = {"compiled": "compiled ", "envpool": "EnvPool "}.get(source.record.backend, "")
    copies = _counted(config.rollout_shape[1], f"{kind}copy", f"{kind}copies")
    if isinstance(source.first, Game):
        games = _counted(config.rollout_shape[1] // source.first.num_envs, "game", "games")
        copies = f"{games} of {source.first.num_envs} agents, who share one policy"
    masks = "action masks are obeyed" if source.gives_masks or spaces.findings.mask else "no action masks"
    lines = [
        f"{name} on {source.record.name} with {settings.origin}: {config.steps:,} steps in {copies}.",
        f"{_network(config)} reads {_inputs(spaces)}" + (f"; {masks}." if spaces.actions.counts else "."),
    ]
    if settings.reasons:
        lines.append(f"Picked: {'; '.join(settings.reasons)}.")
    if start:
        lines.append(f"It starts from {' and '.join(filter(None, [start.init, start.demos]))}.")
    adapted = [*_adaptations(spaces, source, config.rollout_shape[1])]
    if share := getattr(config, "hindsight", None):
        adapted.append(f"{share:.0%} of replayed goals are relabelled in hindsight")
    return [*lines, f"Adapted: {'; '.join(adapted)}."] if adapted else lines


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _network(config: Config) -> str:
    if callable(config.network):
        return "Your own torso"
    memory = f" with a GRU of {config.recurrent_size}" if config.recurrent_size else ""
    return f"A {'x'.join(map(str, config.hidden)) or 'linear'} network{memory}"


def _inputs(spaces: Spaces) -> str:
    observations = spaces.observations
    categories = sum(len(part.categories) for part in observations.parts)
    inputs = (
        [_counted(observations.num_quantities, "quantity", "quantities")]
        if observations.num_quantities
        else []
    )
    inputs += [_counted(categories, "category", "categories")] if categories else []
    inputs += [
        f"a {'x'.join(map(str, image.shape))} image through convolutions" for image in observations.images
    ]
    frames = f", from {observations.frames} frames" if observations.stacked else ""
    private = f" (only the critic reads {', '.join(spaces.critic_only)})" if spaces.critic_only else ""
    return " and ".join(inputs) + frames + private


def _adaptations(spaces: Spaces, source: Source, num_envs: int) -> Iterator[str]:
    findings, parts = spaces.findings, spaces.observations.parts
    if source.record.backend == "atari":
        yield "learning sees small stacked frames, the signs of rewards, and each life as an episode"
    if isinstance(getattr(source.first, "unwrapped", None), OldGymEnv):
        yield "it has the old Gym API"
    for position, dtype in findings.dtypes.items():
        part = parts[position]
        yield f"observation{part.label} is read as {dtype}, as it holds more than {part.space.dtype} can"
    for position, origin in findings.origins.items():
        entries = np.flatnonzero(origin).tolist()
        yield f"a large offset is taken out of observation{parts[position].label}{str(entries)[:40]}"
    for position in findings.tables:
        if position not in [image.position for image in spaces.observations.images]:
            yield f"observation{parts[position].label} is read as a table, not an image"
    if findings.mask:
        yield f"the mask is observation{parts[findings.mask[0]].label}"
    for unit in sorted({*findings.units.values()}):
        entries = [entry for entry, each in findings.units.items() if each == unit]
        yield f"action{str(entries)[:40]} has no real bounds, and starts at a size of {unit:g}"
    if source.copies_found == "shared":
        yield "its copies share their state, so " + ("one is used" if num_envs == 1 else "each has a process")
    elif source.copies_found == "unknown":
        outcome = "one is used (num_envs asks for more)" if num_envs == 1 else "they are trusted"
        yield f"one seed does not repeat it, so its copies cannot be shown to be independent, and {outcome}"
