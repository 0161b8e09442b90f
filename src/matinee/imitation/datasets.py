"""Reading a Minari dataset, an episode at a time."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from matinee.envs.look.observations import look_at_logged
from matinee.envs.masks import mask_in
from matinee.errors import MatineeError, UsageError, import_extra
from matinee.imitation.demonstrations import Demonstrations, joined
from matinee.replay.buffer import row_bytes
from matinee.spaces import Spaces

MOST_BYTES = 2**31  # of its steps, as replay would hold them
LOOK_STEPS = 100


class Logs(NamedTuple):
    name: str
    steps: Demonstrations
    returns: list[float]
    masked: bool


def is_dataset(demos: object) -> bool:
    return isinstance(demos, str | os.PathLike) or hasattr(demos, "iterate_episodes")


def open_dataset(demos: Any) -> Any:
    """By its id or its folder, or as it is. Nothing is downloaded."""
    if not isinstance(demos, str | os.PathLike):
        return demos
    minari, name = import_extra("minari", "minari"), os.fspath(demos)
    given = Path(name).expanduser()
    places = given / "data", given, Path(minari.storage.get_dataset_path(""), name, "data")
    folder = next((place for place in places if (place / "metadata.json").is_file()), None)
    if folder is None:
        raise UsageError(
            f"{name!r} is no Minari dataset on this machine, and no function as in file.py:name. "
            "`minari list local` shows the datasets, and `minari download ID` fetches one."
        )
    try:
        # Without these, Minari would import and run the environment that the file names.
        if (
            not {"observation_space", "action_space"}
            <= minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder).keys()
        ):
            raise ValueError("Its metadata does not give its spaces.")
        return minari.MinariDataset(folder)
    except Exception as error:
        raise UsageError(f"Cannot read the dataset in {folder}. {type(error).__name__}: {error}") from error


def spaces_of(dataset: Any) -> Spaces:
    """Its own, with what its first steps show, for when there is no environment to look at."""
    declared = Spaces(dataset.observation_space, dataset.action_space)
    for episode in dataset.iterate_episodes():
        exact = declared.exact()
        try:
            first = tuple(part[:LOOK_STEPS] for part in exact.observations.read(episode.observations)[0])
        except UsageError:  # `read_dataset` says so better
            return declared
        findings, actions = look_at_logged(exact, first), declared.actions
        amounts = actions.encode(actions.split(episode.actions))[:, len(actions.counts) :]
        sizes = np.nan_to_num(np.abs(amounts)).max(axis=0, initial=0)
        units = {int(entry): float(sizes[entry]) or 1.0 for entry in np.flatnonzero(~actions.bounded)}
        return declared.with_findings(dataclasses.replace(findings, units=units))
    return declared


def read_dataset(dataset: Any, spaces: Spaces) -> Logs:
    name = str(dataset.id)
    if difference := Spaces(dataset.observation_space, dataset.action_space).difference(
        spaces, with_bounds=False
    ):
        part, logged, wanted = difference
        raise UsageError(
            f"In every episode of {name}, the {part} is {logged}. In the environment it is {wanted}."
        )
    if (size := int(dataset.total_steps) * row_bytes(spaces)) > MOST_BYTES:
        raise UsageError(
            f"{name} has {dataset.total_steps:,} steps, or {size / 2**30:.1f} GiB, and the most is "
            f"{MOST_BYTES / 2**30:g} GiB. Pass a part, such as minari.load_dataset(...).filter_episodes(...)."
        )
    episodes, masked = [], False
    try:
        for episode in dataset.iterate_episodes():
            try:
                if len(episode.rewards):
                    episodes.append(_steps_of(episode, spaces))
            except UsageError as error:
                raise UsageError(f"In episode {episode.id} of {name}: {error}") from error
            masked |= bool(spaces.actions.counts) and mask_in(episode.infos) is not None
    except MatineeError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UsageError(f"Cannot read {name} after its first {len(episodes):,} episodes. {cause}") from error
    if not episodes:
        raise UsageError(f"{name} has no steps.")
    return Logs(
        name, joined(episodes), [float(each.reward.sum(dtype=np.float64)) for each in episodes], masked
    )


def _steps_of(episode: Any, spaces: Spaces) -> Demonstrations:
    obs, (count,) = spaces.observations.read(episode.observations)
    actions, rewards = spaces.actions.split(episode.actions), np.asarray(episode.rewards, np.float32).ravel()
    lengths = {
        "observations": count - 1,
        "actions": len(actions[0]),
        "terminations": len(episode.terminations),
    }
    for field, length in lengths.items():
        if length != len(rewards):
            raise UsageError(f"its {field} are for {length:,} steps, and its rewards for {len(rewards):,}.")
    reward_faults = [
        (int(row), f"reward is {rewards[row]}") for row in np.flatnonzero(~np.isfinite(rewards))[:1]
    ]
    for fault in (
        spaces.observations.fault(obs),
        spaces.actions.fault(actions, checks_bounds=True),
        *reward_faults,
    ):
        if fault:
            raise UsageError(f"at step {fault[0]:,}, the {fault[1]}.")
    if spaces.actions.counts:
        given, shape = mask_in(episode.infos), (count, spaces.actions.num_logits)
        obs = *obs, np.ones(shape, bool) if given is None else np.reshape(given, shape) > 0
    choices, terminated = spaces.actions.encode(actions), np.array(episode.terminations, bool).ravel()
    truncated = np.array(episode.truncations, bool).ravel()
    truncated[-1] |= not terminated[-1]
    before, after = tuple(part[:-1] for part in obs), tuple(part[1:] for part in obs)
    return Demonstrations(before, after, choices, choices, rewards, terminated, truncated)
