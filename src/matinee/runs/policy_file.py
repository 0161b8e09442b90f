"""The policy file: weights and normalisers in safetensors, described by JSON in its header.

Reading one imports and runs nothing that it names. docs/runs.md gives the format.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from matinee.errors import UsageError
from matinee.networks.actor_critic import ActorCritic
from matinee.networks.actor_q import ActorQ
from matinee.networks.agent import Networks
from matinee.networks.layers import Architecture
from matinee.networks.normalizers import Normalizers
from matinee.networks.spaces import Spaces, rebuild
from matinee.training.policy import Policy

FORMAT = "matinee-policy"
FORMAT_VERSION = 1
NETWORKS: dict[str, Callable[..., Networks]] = {
    "actor_critic": ActorCritic,
    "deterministic": ActorQ,
    "squashed": ActorQ,
}


def _by_path(networks: Networks, normalizers: Normalizers) -> tuple[dict[str, Any], Any]:
    leaves, tree = jax.tree.flatten_with_path({"networks": networks, "normalizers": normalizers})
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}, tree


def _checksum(description: str, tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].tobytes())
    return digest.hexdigest()


def save_policy(policy: Policy, path: Path) -> None:
    """Write the file whole or not at all."""
    networks, normalizers = policy.weights
    architecture = networks.architecture
    if callable(architecture.network):
        architecture = dataclasses.replace(architecture, network="custom")
    description = json.dumps(
        {
            "architecture": dataclasses.asdict(architecture),
            "spaces": policy.spaces.data,
            "normalize_observations": normalizers.observations is not None,
            "normalize_rewards": normalizers.returns is not None,
        }
    )
    tensors = {name: np.array(leaf, order="C") for name, leaf in _by_path(networks, normalizers)[0].items()}
    header = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "description": description,
        "sha256": _checksum(description, tensors),
    }
    unfinished = path.with_name(path.name + ".part")
    try:
        with unfinished.open("wb") as file:
            file.write(safetensors.numpy.save(tensors, header))
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def load_policy(path: Path, network: Callable[..., Any] | None) -> Policy:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("format") != FORMAT:
                raise UsageError(f"{path} is not a Matinee policy.")
            if int(header["format_version"]) > FORMAT_VERSION:
                raise UsageError(
                    f"{path} has format version {header['format_version']}, and this Matinee reads up to "
                    f"{FORMAT_VERSION}. Upgrade Matinee."
                )
            tensors = file.get_tensors()
        if _checksum(header["description"], tensors) != header["sha256"]:
            raise ValueError("its checksum does not match")
        return _assemble(json.loads(header["description"]), tensors, network)
    except UsageError:
        raise
    except (safetensors.SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is damaged, or is not a Matinee policy: {error}.") from error


def _assemble(
    description: dict[str, Any], tensors: dict[str, np.ndarray], network: Callable[..., Any] | None
) -> Policy:
    spaces = Spaces(*(rebuild(description["spaces"][side]) for side in ("observation", "action")))
    architecture = Architecture(**description["architecture"])
    architecture = dataclasses.replace(architecture, hidden=tuple(architecture.hidden))
    if architecture.network == "custom":
        if network is None:
            raise UsageError(
                "This policy has a torso of your own. Load it with load(path, network=YourTorso)."
            )
        architecture = dataclasses.replace(architecture, network=network)
    if architecture.kind not in NETWORKS:
        raise UsageError(
            f"This policy has networks of the kind {architecture.kind!r}, unknown to this Matinee."
        )
    switches = description["normalize_observations"], description["normalize_rewards"]
    expected, tree = _by_path(
        NETWORKS[architecture.kind](None, spaces, architecture), Normalizers.empty(spaces, *switches)
    )
    found, wanted = ({(name, x.shape, x.dtype) for name, x in side.items()} for side in (tensors, expected))
    if found != wanted:
        raise UsageError(f"The policy's weight {min(found ^ wanted)[0]} does not fit its network.")
    return Policy(**tree.unflatten(tensors[name] for name in expected))
