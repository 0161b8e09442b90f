"""What networks read."""

from typing import NamedTuple

from jax import Array


class Inputs(NamedTuple):
    """Normalised features, by who may read them."""

    shared: Array  # the actor's, which the critic reads too
    critic_only: Array | None = None
    mask: Array | None = None  # true for each allowed option


# Most tasks have only shared features, and then those come as a plain array.
Features = Array | Inputs


def named(features: Features) -> Inputs:
    return features if isinstance(features, Inputs) else Inputs(features)
