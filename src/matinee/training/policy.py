"""A trained agent: raw observations in, members of the action space out."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee import devices
from matinee.config.settings import SEED
from matinee.errors import UsageError
from matinee.networks.actions import DiscreteActions
from matinee.networks.agent import Networks
from matinee.networks.normalizers import Normalizers
from matinee.networks.observations import Parts
from matinee.ops.distributions import Categorical


@functools.lru_cache(maxsize=128)
def _compile(tree: Any) -> tuple[Callable[..., Array], Callable[..., Array]]:
    """Functions of the bare arrays, which are several times quicker to call than functions of modules."""

    def act(leaves: list[Array], obs: Parts, noise: Array | None, mask: Array | None) -> Any:
        networks, normalizers = tree.unflatten(leaves)
        policy = networks.distribution(normalizers.features(obs))
        if mask is not None:
            policy = Categorical(jnp.where(mask, policy.logits, -jnp.inf))
        return normalizers.spaces.actions.decode(policy.sample(0.0 if noise is None else noise))

    def value(leaves: list[Array], obs: Parts) -> Any:
        networks, normalizers = tree.unflatten(leaves)
        return networks.value(normalizers.features(obs)) * normalizers.reward_scale

    return jax.jit(act), jax.jit(value)


class Policy:
    """Networks with their normalisers. Each method takes one observation, or a batch of them.

    `mask` marks the allowed actions of a Discrete space: one row for all observations, or one for each.
    """

    def __init__(self, networks: Networks, normalizers: Normalizers) -> None:
        self.weights: tuple[Networks, Normalizers] = jax.tree.map(np.array, (networks, normalizers))
        self.spaces = normalizers.spaces

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies, and other processes, need the weights and not this one's device.
        return Policy, self.weights

    def __repr__(self) -> str:
        return f"Policy({self.observation_space} -> {self.action_space})"

    @property
    def observation_space(self) -> gym.Space[Any]:
        return self.spaces.observations.space

    @property
    def action_space(self) -> gym.Space[Any]:
        return self.spaces.actions.space

    def __call__(self, obs: Any, *, mask: Any = None) -> Any:
        """The most likely action."""
        return self._act(obs, None, mask)

    def sample(self, obs: Any, seed: int | np.random.Generator | None = None, *, mask: Any = None) -> Any:
        """An action drawn as in training."""
        if not isinstance(seed, np.random.Generator | None):
            seed = SEED.check("seed", seed)
        return self._act(obs, np.random.default_rng(seed), mask)

    def step(self, obs: Any, memory: Any = None, *, mask: Any = None) -> tuple[Any, Any]:
        """The most likely action, and the memory to pass in next. These networks have none, so it is None."""
        return self(obs, mask=mask), None

    def value(self, obs: Any) -> Any:
        """The critic's estimate of the discounted return from here, in the environment's reward units."""
        _, value, leaves = self._compiled
        return np.array(value(leaves, self._read(obs)[0]))[()]

    @functools.cached_property
    def _compiled(self) -> tuple[Callable[..., Array], Callable[..., Array], list[Array]]:
        leaves, tree = jax.tree.flatten(self.weights)
        return *_compile(tree), jax.device_put(leaves, devices.cpu())

    def _read(self, obs: Any) -> tuple[Parts, tuple[int, ...]]:
        parts, batch_shape = self.spaces.observations.read(obs)
        if not all(np.isfinite(part).all() for part in parts):
            raise UsageError(f"The observation is not finite: {obs!r}.")
        if stray := self.spaces.observations.stray_category(parts):
            raise UsageError(f"The observation {stray[1]} is outside {self.observation_space}.")
        return parts, batch_shape

    def _act(self, obs: Any, rng: np.random.Generator | None, mask: Any) -> Any:
        actions = self.spaces.actions
        parts, batch_shape = self._read(obs)
        shape = (*batch_shape, actions.size)
        discrete = isinstance(actions, DiscreteActions)
        noise = None if rng is None else np.float32((rng.gumbel if discrete else rng.normal)(size=shape))
        if mask is not None:
            mask = np.asarray(mask, bool)
            if not discrete or mask.shape not in (shape, shape[-1:]) or not mask.any(axis=-1).all():
                raise UsageError(
                    f"mask needs a Discrete action space, the shape {shape} and an allowed action in each "
                    f"row. The space is {actions.space}, and the mask is {mask.tolist()}."
                )
        act, _, leaves = self._compiled
        chosen = actions.to_numpy(act(leaves, parts, noise, mask))
        return chosen[()] if discrete else chosen
