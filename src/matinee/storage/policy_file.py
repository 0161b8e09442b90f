"""The policy file: weights and normalisers. Reading one imports and runs nothing that it names."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from matinee.config.base import Config
from matinee.config.env_record import callable_name
from matinee.config.settings import settings_of
from matinee.errors import NotNamed, UsageError
from matinee.networks.actor_critic import ActorCritic
from matinee.networks.actor_q import ActorQ
from matinee.networks.agent import Networks
from matinee.networks.layers import Architecture, CustomTorso
from matinee.networks.normalizers import Normalizers
from matinee.spaces import Spaces
from matinee.storage import migrations
from matinee.storage.files import load_tensors, read_header, reading, save_tensors, with_tuples
from matinee.storage.names import named

CUSTOM = "custom:"  # and then its name, is what a file calls a torso of the user's
SWITCHES = ("normalize_observations", "normalize_rewards", "center_rewards")
NETWORKS: dict[str, Callable[..., Networks]] = {
    "actor_critic": ActorCritic,
    "deterministic": ActorQ,
    "squashed": ActorQ,
}


class StoredPolicy(NamedTuple):
    networks: Networks
    normalizers: Normalizers
    masked: bool


def network_name(network: str | Callable[..., object]) -> str:
    if isinstance(network, str):
        return network
    return CUSTOM + (callable_name(network) or type(network).__name__)


def named_network(stored: str, given: Callable[..., object] | None) -> str | Callable[..., object]:
    if not stored.startswith(CUSTOM):
        return stored
    if given is None:
        raise NotNamed("network", "network", stored.removeprefix(CUSTOM))
    return given


def weights_by_name(networks: Networks, normalizers: Normalizers) -> dict[str, np.ndarray]:
    return named({"networks": networks, "normalizers": normalizers})


def with_tensors(
    like: tuple[Networks, Normalizers], tensors: Mapping[str, np.ndarray]
) -> tuple[Networks, Normalizers]:
    """Weights of the same shapes. Those of `like` are never read, and may be only shapes."""
    expected = weights_by_name(*like)
    found, wanted = ({(name, x.shape, x.dtype) for name, x in side.items()} for side in (tensors, expected))
    if found != wanted:
        raise UsageError(f"The policy's weight {min(found ^ wanted)[0]} does not fit its network.")
    networks, normalizers = jax.tree.unflatten(jax.tree.structure(like), map(tensors.get, expected))
    return networks, normalizers


def own_classes(part: object) -> list[str]:
    """The names of the user's classes among some networks, other than in a torso."""
    if isinstance(part, tuple | list):
        return sorted({name for each in part for name in own_classes(each)})
    if not isinstance(part, eqx.Module) or isinstance(part, CustomTorso):
        return []
    inner = own_classes([getattr(part, field.name, None) for field in dataclasses.fields(part)])
    return inner if type(part).__module__.startswith("matinee.") else [type(part).__name__, *inner]


def policy_steps(path: Path) -> float:
    """The step that a run's policy is from: 0 if there is none to read, or it does not say."""
    try:
        return float(read_header(path, "policy")[1].get("steps") or 0)
    except UsageError:
        return 0


def save_policy(policy: StoredPolicy, path: Path, steps: int | None = None) -> None:
    networks, normalizers, masked = policy
    network = network_name(networks.architecture.network)
    architecture = dataclasses.replace(networks.architecture, network=network)
    description = {
        "architecture": dataclasses.asdict(architecture),
        "own_classes": own_classes(networks),
        "steps": steps,
        "spaces": normalizers.spaces.data,
        "frames": normalizers.spaces.observations.frames,
        "masked": masked,
        "normalize_observations": normalizers.observations is not None,
        "normalize_rewards": normalizers.returns is not None,
        "center_rewards": normalizers.reward_offset is not None,
    }
    save_tensors(path, "policy", description, weights_by_name(networks, normalizers))


def load_policy(path: Path, network: PyTree) -> StoredPolicy:
    """`network` is the user's torso, their class of networks, or a pair of the class and the torso."""
    version, description, tensors = load_tensors(path, "policy")
    with reading(path, "policy"):
        if version == 1:
            description["architecture"] = migrations.settings_from_1(description["architecture"])
            description["spaces"] = migrations.spaces_from_1(description["spaces"])
            tensors = migrations.normalizers_from_1(tensors, "normalizers.")
        fields = with_tuples(description["architecture"])
        own = description.get("own_classes", [])
        make, network = network if isinstance(network, tuple) else (network, None) if own else (None, network)
        if own and make is None:
            raise NotNamed("class of networks", "network", own[0])
        fields["network"] = named_network(fields["network"], network)
        architecture = Architecture(**fields)
        if not own and architecture.kind not in NETWORKS:
            raise UsageError(
                f"{path} has networks of the kind {architecture.kind!r}, unknown to this Matinee."
            )
        architecture.check()
        spaces = Spaces.from_data(description["spaces"])
        frames = settings_of(Config)["frames"].check("frames", description.get("frames"))
        spaces = spaces.seen_by(architecture.network, architecture.critic_only, frames)
        switches = [description[name] for name in SWITCHES]
        networks = _shapes(make if own else NETWORKS[architecture.kind], spaces, architecture)
        if own_classes(networks) != own:
            raise UsageError(
                f"{path} needs networks of your own class {own[0]}, not {type(networks).__name__}."
            )
        normalizers = jax.eval_shape(lambda: Normalizers.empty(spaces, *switches))
        return StoredPolicy(*with_tensors((networks, normalizers), tensors), bool(description["masked"]))


def _shapes(make: Callable[..., Networks], spaces: Spaces, architecture: Architecture) -> Networks:
    try:
        return make(None, spaces, architecture)
    except TypeError as error:
        raise UsageError(
            f"network(None, spaces, architecture) must make the policy's networks. {error}"
        ) from error
