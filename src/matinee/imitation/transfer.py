"""Taking over a policy's weights as they are, where that keeps how it acts."""

import jax
import numpy as np
from jax import Array

from matinee.config.base import Config
from matinee.imitation.demonstrations import Demonstrations, stacks
from matinee.networks.agent import Networks
from matinee.networks.layers import with_unit_weights
from matinee.networks.normalizers import Normalizers
from matinee.ops.standardizer import LIMIT
from matinee.policy.policy import Policy
from matinee.spaces import Parts, Spaces
from matinee.storage.names import named

OF_THE_ACTOR = ("kind", "hidden", "activation", "network", "memory_size", "critic_only", "actor_layer_norm")
MOST_CLIPPED = 0.05  # of the steps, in which a feature may be at its limit


def copied(source: Policy, networks: Networks, config: Config, spaces: Spaces) -> Policy | None:
    """`networks` with the source's actor, and its critics if they fit. None if it would act otherwise."""
    theirs, normalizers = source.weights
    is_alike = (
        type(theirs) is type(networks)
        and all(
            getattr(theirs.architecture, name) == getattr(networks.architecture, name)
            for name in OF_THE_ACTOR
        )
        and source.spaces.difference(spaces) is None
        and source.spaces.observations.frames == spaces.observations.frames
        and source.spaces.observations.images == spaces.observations.images
        and (normalizers.observations is not None) == config.normalize_observations
    )
    if not is_alike:
        return None
    stored, weights = named(theirs), named(networks)
    actor = [name for name in weights if name.startswith(("actor.", "vision."))]
    critics = [name for name in weights if name.startswith("critic")]

    def fit(names: list[str]) -> bool:
        return all(name in stored and stored[name].shape == weights[name].shape for name in names)

    if not fit(actor):
        return None
    weights |= {name: stored[name] for name in actor + (critics if fit(critics) else [])}
    networks = jax.tree.unflatten(jax.tree.structure(networks), weights.values())
    if getattr(config, "unit_weights", False):  # its first step will scale them so
        scaled = named(with_unit_weights(networks))
        if not all(np.allclose(scaled[name], weights[name], atol=1e-4) for name in actor):
            return None
    return Policy(networks, normalizers)


def covers(policy: Policy, data: Demonstrations) -> bool:
    """Whether its statistics still tell these observations apart."""
    _, normalizers = policy.weights
    if normalizers.observations is None:
        return True
    obs = stacks(policy.spaces.observations, data.obs, data.starts, np.arange(data.size))
    features = policy.compile(_standardized, (), (normalizers, obs))(normalizers, obs)
    return bool((np.abs(features) >= LIMIT).any(axis=-1).mean() <= MOST_CLIPPED)


def _standardized(normalizers: Normalizers, obs: Parts) -> Array:
    """The features of the quantities that lie outside their known range, and 0 for the others."""
    assert normalizers.observations is not None
    quantities, known = normalizers.quantities(obs), normalizers.observations
    return known(quantities) * ((quantities < known.lowest) | (quantities > known.highest))
