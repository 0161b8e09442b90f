"""The policy file: weights and normalisers. Reading one imports and runs nothing that it names."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from matinee.config.env_record import callable_name
from matinee.errors import NotNamed, UsageError
from matinee.networks.actor_critic import ActorCritic
from matinee.networks.actor_q import ActorQ
from matinee.networks.agent import Networks
from matinee.networks.layers import Architecture
from matinee.networks.normalizers import Normalizers
from matinee.runs import migrations
from matinee.runs.files import load_tensors, reading, save_tensors
from matinee.spaces import Spaces
from matinee.training.policy import Policy
from matinee.training.trees import named

CUSTOM = "custom:"  # and then its name, is what a file calls a torso of the user's
NETWORKS: dict[str, Callable[..., Networks]] = {
    "actor_critic": ActorCritic,
    "deterministic": ActorQ,
    "squashed": ActorQ,
}


def network_name(network: str | Callable[..., Any]) -> str:
    return (
        network if isinstance(network, str) else CUSTOM + (callable_name(network) or type(network).__name__)
    )


def named_network(stored: str, given: Callable[..., Any] | None) -> str | Callable[..., Any]:
    if not stored.startswith(CUSTOM):
        return stored
    if given is None:
        raise NotNamed("network", "network", stored.removeprefix(CUSTOM))
    return given


def policy_tensors(policy: Policy) -> dict[str, np.ndarray]:
    return _named(policy.weights)


def _named(weights: tuple[Networks, Normalizers]) -> dict[str, np.ndarray]:
    return named(dict(zip(("networks", "normalizers"), weights, strict=True)))


def with_tensors(
    like: tuple[Networks, Normalizers], tensors: Mapping[str, np.ndarray], masked: bool
) -> Policy:
    """A policy with weights of the same shapes. Those of `like` are never read, and may be only shapes."""
    expected = _named(like)
    found, wanted = ({(name, x.shape, x.dtype) for name, x in side.items()} for side in (tensors, expected))
    if found != wanted:
        raise UsageError(f"The policy's weight {min(found ^ wanted)[0]} does not fit its network.")
    networks, normalizers = jax.tree.unflatten(jax.tree.structure(like), map(tensors.get, expected))
    return Policy(networks, normalizers, masked)


def save_policy(policy: Policy, path: Path) -> None:
    networks, normalizers = policy.weights
    architecture = dataclasses.replace(
        networks.architecture, network=network_name(networks.architecture.network)
    )
    description = {
        "architecture": dataclasses.asdict(architecture),
        "spaces": policy.spaces.data,
        "masked": policy.masked,
        "normalize_observations": normalizers.observations is not None,
        "normalize_rewards": normalizers.returns is not None,
        "center_rewards": normalizers.income is not None,
    }
    save_tensors(path, "policy", description, policy_tensors(policy))


def load_policy(path: Path, network: Callable[..., Any] | None) -> Policy:
    version, description, tensors = load_tensors(path, "policy")
    with reading(path, "policy"):
        if version == 1:
            description["architecture"] = migrations.settings_from_1(description["architecture"])
            description["spaces"] = migrations.spaces_from_1(description["spaces"])
            tensors = migrations.normalizers_from_1(tensors, "normalizers.")
        fields = description["architecture"]
        torso = named_network(fields["network"], network)
        architecture = Architecture(**fields | {"hidden": tuple(fields["hidden"]), "network": torso})
        if architecture.kind not in NETWORKS:
            raise UsageError(
                f"{path} has networks of the kind {architecture.kind!r}, unknown to this Matinee."
            )
        architecture.check()
        spaces = Spaces.from_data(description["spaces"], architecture.network)
        switches = [
            description[name] for name in ("normalize_observations", "normalize_rewards", "center_rewards")
        ]
        networks = NETWORKS[architecture.kind](None, spaces, architecture)
        normalizers = jax.eval_shape(lambda: Normalizers.empty(spaces, *switches))
        return with_tensors((networks, normalizers), tensors, bool(description["masked"]))
