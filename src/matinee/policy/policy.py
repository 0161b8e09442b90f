"""A trained agent: raw observations in, members of the action space out."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import jax
import numpy as np
from jax import Array

from matinee.config.settings import SEED
from matinee.errors import RunError, UsageError
from matinee.networks.agent import Networks
from matinee.networks.heads import noise_sizes
from matinee.networks.normalizers import Normalizers
from matinee.runtime import devices
from matinee.spaces import Parts


def choose(
    networks: Networks, normalizers: Normalizers, obs: Parts, memory: Array | None, noise: Array | None = None
) -> tuple[Parts, Array | None]:
    """The parts of the action, and the next memory. A mask may follow the parts of `obs`."""
    policy, _, memory = networks(normalizers.features(obs), memory)
    return normalizers.spaces.actions.decode(policy.mode() if noise is None else policy.sample(noise)), memory


@functools.lru_cache(maxsize=2 * devices.MOST_LOADED)
def _compile(tree: Any) -> tuple[Callable[..., Any], Callable[..., Array]]:
    """Functions of the bare arrays, which are several times quicker to call than functions of modules."""

    def act(leaves: list[Array], obs: Parts, memory: Array | None, noise: Array | None) -> Any:
        networks, normalizers = tree.unflatten(leaves)
        return choose(networks, normalizers, obs, memory, noise)

    def value(leaves: list[Array], obs: Parts, memory: Array | None) -> Any:
        networks, normalizers = tree.unflatten(leaves)
        return (
            networks(normalizers.features(obs), memory)[1] * normalizers.reward_scale
            + normalizers.value_offset
        )

    return jax.jit(devices.usual_rules(act)), jax.jit(devices.usual_rules(value))


class Policy:
    """Networks with their normalisers. Each method takes one observation, or a batch of them.

    `mask` marks the allowed discrete actions: one mask for all observations, or one for each.
    """

    def __init__(self, networks: Networks, normalizers: Normalizers, masked: bool = False) -> None:
        leaves, self._tree = jax.tree.flatten((networks, normalizers))
        self.leaves = [np.array(leaf) for leaf in leaves]
        self.spaces = normalizers.spaces
        self.masked = masked  # whether it was trained with action masks
        self.memory_size = networks.architecture.memory_size

    @functools.cached_property
    def weights(self) -> tuple[Networks, Normalizers]:
        networks, normalizers = jax.tree.unflatten(self._tree, self.leaves)
        return networks, normalizers

    def unstacked(self) -> list["Policy"]:
        """One for each row of weights that are stacked. It makes no modules, which would take far longer."""
        policies = [object.__new__(Policy) for _ in self.leaves[0]]
        for row, policy in enumerate(policies):
            vars(policy).update(vars(self), leaves=[leaf[row, ...] for leaf in self.leaves])
        return policies

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies, and other processes, need the weights and not this one's device.
        return Policy, (*self.weights, self.masked)

    def __repr__(self) -> str:
        return f"Policy({self.observation_space} -> {self.action_space})"

    def save(self, file: str | os.PathLike[str]) -> Path:
        """Write a policy file, which `load` reads. Its name must end in .safetensors."""
        from matinee.storage.files import destination, make_folder  # which need this class
        from matinee.storage.policy_file import save_policy

        path = destination("file", file, [".safetensors"])
        make_folder(path.parent)
        try:
            save_policy(self, path)
        except OSError as error:
            raise RunError(f"Could not save {path} ({error}). Any earlier file there is whole.") from error
        return path

    @property
    def observation_space(self) -> gym.Space[Any]:
        return self.spaces.observations.space

    @property
    def action_space(self) -> gym.Space[Any]:
        return self.spaces.actions.space

    def __call__(self, obs: Any, *, mask: Any = None) -> Any:
        """The most likely action."""
        if self.memory_size:
            message = "This policy has memory, which policy(obs) forgets at each step. Use policy.step."
            warnings.warn(message, stacklevel=2)
        return self._act(obs, None, mask, None)[0]

    def sample(
        self, obs: Any, seed: int | np.random.Generator | None = None, *, mask: Any = None, memory: Any = None
    ) -> Any:
        """An action drawn as in training."""
        if not isinstance(seed, np.random.Generator | None):
            seed = SEED.check("seed", seed)
        return self._act(obs, memory, mask, np.random.default_rng(seed))[0]

    def step(self, obs: Any, memory: Any = None, *, mask: Any = None) -> tuple[Any, Any]:
        """The most likely action, and the memory to pass in next. None, or zeros, begins an episode."""
        return self._act(obs, memory, mask, None)

    def value(self, obs: Any, memory: Any = None) -> Any:
        """The critic's estimate of the discounted return from here, in the environment's reward units."""
        _, value, leaves = self._compiled
        parts, batch_shape = self._read(obs)
        return np.array(value(leaves, parts, self._read_memory(memory, batch_shape)))[()]

    def act_unchecked(
        self, parts: Parts, memory: Any, rng: np.random.Generator | None = None
    ) -> tuple[Parts, Any]:
        """From the parts of observations, with any mask after them, to the parts of actions."""
        act, _, leaves = self._compiled
        noise = None
        if rng is not None:
            batch_shape = parts[0].shape[: parts[0].ndim - len(self.spaces.observations.parts[0].shape)]
            gumbel, normal = ((*batch_shape, size) for size in noise_sizes(self.spaces.actions))
            noise = np.concatenate([rng.gumbel(size=gumbel), rng.normal(size=normal)], -1, dtype=np.float32)
        action, memory = act(leaves, parts, memory, noise)
        return self.spaces.actions.to_numpy(action), None if memory is None else np.array(memory)

    @functools.cached_property
    def _compiled(self) -> tuple[Callable[..., Any], Callable[..., Array], list[Array]]:
        return *_compile(self._tree), jax.device_put(self.leaves, devices.cpu())

    def _read(self, obs: Any) -> tuple[Parts, tuple[int, ...]]:
        parts, batch_shape = self.spaces.observations.read(obs)
        if fault := self.spaces.observations.fault(parts):
            raise UsageError(f"The {fault[1]}.")
        return parts, batch_shape

    def _read_memory(self, memory: Any, batch_shape: tuple[int, ...]) -> np.ndarray | None:
        shape = (*batch_shape, self.memory_size)
        if memory is not None and np.shape(memory) != shape:
            raise UsageError(
                f"memory must be what policy.step returned, of shape {shape}, not {np.shape(memory)}."
            )
        if not self.memory_size:
            return None
        return np.zeros(shape, np.float32) if memory is None else np.asarray(memory, np.float32)

    def _read_mask(self, mask: Any, batch_shape: tuple[int, ...]) -> np.ndarray:
        actions = self.spaces.actions
        if batch_shape and isinstance(mask, list | tuple | np.ndarray) and (len(mask),) == batch_shape:
            with contextlib.suppress(UsageError):  # or else it is one mask for all, and as long by chance
                return np.array([actions.read_mask(each) for each in mask])
        return np.broadcast_to(actions.read_mask(mask), (*batch_shape, actions.num_logits))

    def _act(self, obs: Any, memory: Any, mask: Any, rng: np.random.Generator | None) -> tuple[Any, Any]:
        parts, batch_shape = self._read(obs)
        if mask is not None:
            parts = (*parts, self._read_mask(mask, batch_shape))
        elif self.masked and not self.spaces.findings.mask:
            warnings.warn("This policy was trained with action masks. Pass it mask=.", stacklevel=3)
        action, memory = self.act_unchecked(parts, self._read_memory(memory, batch_shape), rng)
        return self.spaces.actions.join(action), memory
