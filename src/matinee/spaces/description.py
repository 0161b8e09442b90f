"""Gymnasium spaces as plain data, and as one hashable description of a task's inputs and outputs."""

import dataclasses
import json
import math
from typing import Any, Self

import gymnasium as gym
import numpy as np

from matinee.errors import UsageError
from matinee.spaces.actions import Actions
from matinee.spaces.findings import Findings
from matinee.spaces.observations import Observations
from matinee.spaces.parts import Parts

MAX_FEATURES = 2**25  # entries of a space, with each option of a category as one


def describe(space: gym.Space[Any], name: str) -> dict[str, Any]:
    """The space as JSON data. `name` is what a message calls it."""
    match space:
        case gym.spaces.Box():
            low, high = (_compact(bound) for bound in (space.low, space.high))
            return {"type": "Box", "low": low, "high": high, "shape": space.shape, "dtype": str(space.dtype)}
        case gym.spaces.Discrete():
            n, start = int(space.n), int(space.start)
            return {"type": "Discrete", "n": n, "start": start, "dtype": str(space.dtype)}
        case gym.spaces.MultiDiscrete():
            counts, starts = space.nvec.tolist(), space.start.tolist()
            return {"type": "MultiDiscrete", "nvec": counts, "start": starts, "dtype": str(space.dtype)}
        case gym.spaces.MultiBinary():
            return {"type": "MultiBinary", "n": space.n}
        case gym.spaces.Tuple():
            parts = [describe(part, f"{name}[{index}]") for index, part in enumerate(space.spaces)]
            return {"type": "Tuple", "spaces": parts}
        case gym.spaces.Dict() if all(isinstance(key, str | int) for key in space.spaces):
            pairs = [[key, describe(part, f"{name}[{key!r}]")] for key, part in space.spaces.items()]
            return {"type": "Dict", "spaces": pairs}
    cure = "Encode it in numbers of a fixed shape"
    if type(space).__name__ == "MissionSpace":
        cure = "Leave it out with wrappers=[ImgObsWrapper], or --wrapper minigrid.wrappers:ImgObsWrapper"
    elif name.startswith("observation["):
        cure += ", or leave it out with gymnasium.wrappers.FilterObservation, in wrappers= or --wrapper"
    raise UsageError(
        f"Matinee cannot use the space {space!r:.200} of the {name}. It takes Box, Discrete, "
        "MultiDiscrete and MultiBinary, alone or nested in a Tuple or in a Dict with names or numbers as "
        f"keys. {cure}."
    )


def _features(data: dict[str, Any]) -> int:
    match data["type"]:
        case "Box":
            return math.prod(abs(int(side)) for side in data["shape"])
        case "Discrete" | "MultiBinary":
            return math.prod(abs(int(side)) for side in np.ravel(data["n"]))
        case "MultiDiscrete":
            return sum(abs(int(count)) for count in np.ravel(data["nvec"]))
    return sum(_features(part[1] if data["type"] == "Dict" else part) for part in data["spaces"])


def _refuse_huge(data: dict[str, Any], frames: int = 1) -> None:
    for side, copies in (("observation", frames), ("action", 1)):
        if (size := copies * _features(data[side])) > MAX_FEATURES:
            raise UsageError(
                f"The {side} space has {size:,} entries and options, and the most is {MAX_FEATURES:,}. "
                "A large count or id is better given as a Box."
            )


def _compact(bound: np.ndarray) -> Any:
    return bound.flat[0].item() if bound.size and (bound == bound.flat[0]).all() else bound.tolist()


def rebuild(data: dict[str, Any]) -> gym.Space[Any]:
    """The space that `describe` described."""
    match data["type"]:
        case "Box":
            dtype = np.dtype(data["dtype"])
            low, high = (np.full(data["shape"], data[side], dtype) for side in ("low", "high"))
            return gym.spaces.Box(low, high, dtype=dtype.type)
        case "Discrete":
            return gym.spaces.Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiDiscrete":
            return gym.spaces.MultiDiscrete(data["nvec"], data["dtype"], start=data["start"])
        case "MultiBinary":
            return gym.spaces.MultiBinary(data["n"])
        case "Tuple":
            return gym.spaces.Tuple(rebuild(part) for part in data["spaces"])
        case "Dict":
            return gym.spaces.Dict([(key, rebuild(part)) for key, part in data["spaces"]])
    raise ValueError(f"unknown space {data['type']!r}")


class Spaces:
    """What an agent sees and does. Equal spaces compare equal, so they share compiled code."""

    def __init__(
        self,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        network: object = "mlp",
        findings: Findings | None = None,
        exact: bool = False,
        critic_only: tuple[str, ...] = (),
        frames: int = 1,
    ) -> None:
        """`network`, `critic_only` and `frames` are the config's. The first decides what is an image.

        `exact` keeps observations in float64, for Python code. Otherwise they are as a network takes them.
        """
        self.findings, self._network, self._exact = findings or Findings(), network, exact
        self.critic_only = critic_only
        self.data = {
            "observation": describe(observation_space, "observation"),
            "action": describe(action_space, "action"),
            "findings": dataclasses.asdict(self.findings),
        }
        _refuse_huge(self.data, frames)
        self.observations = Observations(
            observation_space, network, self.findings, exact, critic_only, frames
        )
        self.actions = Actions(action_space, self.findings.units)
        self._key = json.dumps([self.data, self.observations.images, exact, critic_only, frames])

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        _refuse_huge(data)  # before a file's word allocates anything
        findings = Findings.from_data(data["findings"])
        return cls(rebuild(data["observation"]), rebuild(data["action"]), findings=findings)

    def _changed(self, **changes: Any) -> Spaces:
        own: dict[str, Any] = {"network": self._network, "findings": self.findings, "exact": self._exact}
        own |= {"critic_only": self.critic_only, "frames": self.observations.frames}
        return Spaces(self.observations.space, self.actions.space, **own | changes)

    def seen_by(
        self, network: object, critic_only: tuple[str, ...] | None = None, frames: int | None = None
    ) -> Spaces:
        return self._changed(network=network, critic_only=critic_only or (), frames=frames or 1)

    def with_findings(self, findings: Findings) -> Spaces:
        return self._changed(findings=findings)

    def exact(self) -> Spaces:
        return self._changed(exact=True)

    def without(self, keys: tuple[str, ...]) -> Spaces:
        """The spaces that remain when a Dict observation lacks these keys."""
        space, dropped = self.observations.space, self.observations.positions_of(keys)
        if not dropped or not isinstance(space, gym.spaces.Dict):
            return self
        kept = [position for position in range(len(self.observations.parts)) if position not in dropped]
        rest = gym.spaces.Dict([(key, part) for key, part in space.items() if str(key) not in keys])
        return Spaces(rest, self.actions.space, "mlp", self.findings.of_parts(kept), self._exact)

    def allowed(self, obs: Parts, mask: Any) -> Any:
        """The actions that both a mask, which may be None, and any mask in the observations allow."""
        if not self.findings.mask:
            return mask
        pieces = []
        for position in self.findings.mask:
            array, part = obs[position], self.observations.parts[position]
            pieces.append(array.reshape(*array.shape[: array.ndim - len(part.shape)], part.size) > 0)
        shown = pieces[0].__array_namespace__().concat(pieces, axis=-1)
        return shown if mask is None else shown & mask

    def fits(self, other: Spaces) -> bool:
        """Whether an agent for these spaces can act in the others. Bounds on observations do not matter."""
        return self.difference(other) is None and self.data["action"] == other.data["action"]

    def difference(self, other: Spaces, with_bounds: bool = True) -> tuple[str, str, str] | None:
        """The first part that differs, and what it is here and there. Only actions' bounds may count."""
        for name, *nests in (
            ("observation", self.observations, other.observations),
            ("action", self.actions, other.actions),
        ):
            ours, theirs = ({part.label: part for part in nest.parts} for nest in nests)
            for label in ours | theirs:
                a, b = ours.get(label), theirs.get(label)
                is_alike = a and b and (a.shape, a.categories) == (b.shape, b.categories)
                if a and b and is_alike and name == "action" and with_bounds:
                    is_alike = describe(a.space, name) == describe(b.space, name)
                if not is_alike:
                    here, there = (f"{part.space!r:.200}" if part else "absent" for part in (a, b))
                    return name + label, here, there
            if [*ours] != [*theirs]:
                return f"order of the {name}'s parts", "".join(ours), "".join(theirs)
        return None

    def __repr__(self) -> str:
        return self._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spaces) and self._key == other._key
