"""A trained agent: raw observations in, members of the action space out."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from matinee.aliases import Space
from matinee.config.settings import SEED
from matinee.errors import RunError, UsageError
from matinee.networks.agent import Networks
from matinee.networks.heads import draw_noise, noise_sizes
from matinee.networks.normalizers import Normalizers
from matinee.ops.frames import remember
from matinee.policy.traced import is_traced, read_in_jax
from matinee.runtime import devices
from matinee.runtime.compile_cache import Executable, compiled
from matinee.runtime.devices import usual_rules
from matinee.runtime.packing import Packed, pack
from matinee.spaces import Parts, Spaces
from matinee.storage.files import PathLike, destination, make_folder
from matinee.storage.policy_file import StoredPolicy, own_classes, save_policy

MOST_FORMS = 16  # of calls, such as batch sizes, whose compiled code a policy holds on to

Weights = tuple[Networks, Normalizers]


def choose(
    weights: Weights, obs: Parts, memory: Array | None, noise: Array | None = None
) -> tuple[Parts, Array | None]:
    """The parts of the action, and the next memory. `obs` has the actor's parts, and then any mask."""
    _, normalizers = weights
    observations, parts = normalizers.spaces.observations, [*obs]
    seen = next(
        part for position, part in enumerate(observations.parts) if position not in observations.private
    )
    batch_shape = obs[0].shape[: obs[0].ndim - len(seen.shape)]
    for position in sorted(observations.private):  # only the critic reads these, and the compiler drops it
        part = observations.parts[position]
        parts.insert(position, jnp.zeros(batch_shape + part.shape, part.dtype))
    policy, _, memory = _run(weights, tuple(parts), memory)
    return normalizers.spaces.actions.decode(policy.mode() if noise is None else policy.sample(noise)), memory


def _run(weights: Weights, obs: Parts, memory: Array | None) -> tuple[PyTree, Array, Array | None]:
    """The distribution, the value and the next memory, which is any GRU's and then any history of frames."""
    networks, normalizers = weights
    layout, size = normalizers.spaces.observations, networks.architecture.memory_size
    if memory is None or not layout.stacked:
        return networks(normalizers.features(obs), memory)
    stack, history = remember(layout, memory[..., size:], obs)
    policy, value, recurrent = networks(normalizers.features(stack), memory[..., :size] if size else None)
    return policy, value, history if recurrent is None else jnp.concatenate([recurrent, history], axis=-1)


def estimate(weights: Weights, obs: Parts, memory: Array | None) -> Array:
    _, normalizers = weights
    return _run(weights, obs, memory)[1] * normalizers.reward_scale + normalizers.value_offset


def _choose(weights: Packed[Weights], obs: Parts, memory: Array | None, noise: Array | None) -> PyTree:
    return choose(weights.unpack(), obs, memory, noise)


def _value(weights: Packed[Weights], obs: Parts, memory: Array | None) -> Array:
    return estimate(weights.unpack(), obs, memory)


class Policy:
    """Networks with their normalisers. Call it for an action, or use `sample`, `step` and `value`.

    Each of these takes one observation, or a batch of them. `train`, `load` and `imitate` make policies.
    `mask` marks the allowed discrete actions: one mask for all observations, or one for each.
    Inside `jax.jit`, `vmap` or `scan`, the methods take and give JAX's arrays, and `sample` needs a key.
    """

    def __init__(self, networks: Networks, normalizers: Normalizers, masked: bool = False) -> None:
        leaves, self._tree = jax.tree.flatten((networks, normalizers))
        self.leaves = [np.array(leaf) for leaf in leaves]
        self.spaces = normalizers.spaces
        self.masked = masked  # whether it was trained with action masks
        self.memory_size = networks.architecture.memory_size + self.spaces.observations.history_size

    @functools.cached_property
    def weights(self) -> Weights:
        networks, normalizers = jax.tree.unflatten(self._tree, self.leaves)
        return networks, normalizers

    @property
    def stored(self) -> StoredPolicy:
        return StoredPolicy(*self.weights, self.masked)

    @functools.cached_property
    def acting_spaces(self) -> Spaces:
        """Its spaces without the keys that only the critic reads."""
        return self.spaces.without(self.spaces.critic_only)

    def unstacked(self) -> list[Policy]:
        """One for each row of weights that are stacked. It makes no modules, which would take far longer."""
        policies = [object.__new__(Policy) for _ in self.leaves[0]]
        for row, policy in enumerate(policies):
            vars(policy).update(vars(self), leaves=[leaf[row, ...] for leaf in self.leaves])
        return policies

    def __reduce__(self) -> tuple[object, ...]:
        # Copies, and other processes, need the weights and not this one's device.
        return Policy, tuple(self.stored)

    def __repr__(self) -> str:
        return f"Policy({self.observation_space} -> {self.action_space})"

    def save(self, file: PathLike) -> Path:
        """Write a policy file, which `load` reads. Its name must end in .safetensors."""
        path = destination("file", file, [".safetensors"])
        make_folder(path.parent)
        try:
            save_policy(self.stored, path)
        except OSError as error:
            raise RunError(f"Could not save {path} ({error}). Any earlier file there is whole.") from error
        return path

    @property
    def observation_space(self) -> Space:
        return self.spaces.observations.space

    @property
    def action_space(self) -> Space:
        return self.spaces.actions.space

    def __call__(self, obs: object, *, mask: object = None) -> Any:
        """The most likely action."""
        if self.memory_size:
            message = "This policy has memory, which policy(obs) forgets at each step. Use policy.step."
            warnings.warn(message, stacklevel=2)
        return self.act(obs, None, mask, None)[0]

    def sample(
        self,
        obs: object,
        seed: int | np.random.Generator | Array | None = None,
        *,
        mask: object = None,
        memory: ArrayLike | None = None,
    ) -> Any:
        """An action drawn as in training."""
        if isinstance(seed, Array) and (seed.ndim or jnp.issubdtype(seed.dtype, jax.dtypes.prng_key)):
            return self._act_in_jax(obs, memory, mask, seed)[0]
        if is_traced(obs, memory, mask, seed):
            raise UsageError("Inside JAX, sample needs a key such as jax.random.key(0) as its seed.")
        if not isinstance(seed, np.random.Generator | None):
            seed = SEED.check("seed", seed)
        return self.act(obs, memory, mask, np.random.default_rng(seed))[0]

    def step(
        self, obs: object, memory: ArrayLike | None = None, *, mask: object = None
    ) -> tuple[Any, np.ndarray | None]:
        """The most likely action, and the memory to pass in next. None, or zeros, begins an episode."""
        return self.act(obs, memory, mask, None)

    def value(self, obs: object, memory: ArrayLike | None = None) -> Any:
        """The critic's estimate of the discounted return from here, in the environment's reward units.

        It is of play with exploration, and goes on past a time limit. Off-policy critics err on the low side.
        """
        if is_traced(obs, memory):
            parts, batch_shape = read_in_jax(self.spaces, obs)
            return usual_rules(estimate)(
                self._weights_in_jax, parts, self._memory_in_jax(memory, batch_shape)
            )
        parts, batch_shape = _read(self.spaces, obs)
        arguments = self.packed, parts, self._read_memory(memory, batch_shape)
        return np.array(self.compile(_value, (), arguments)(*arguments))[()]

    def draw_noise(self, rng: np.random.Generator, batch_shape: tuple[int, ...]) -> np.ndarray:
        gumbel, normal = ((*batch_shape, size) for size in noise_sizes(self.spaces.actions))
        return np.concatenate([rng.gumbel(size=gumbel), rng.normal(size=normal)], -1, dtype=np.float32)

    @functools.cached_property
    def packed(self) -> Packed[Weights]:
        packed: Packed[Weights] = devices.put(pack(self.weights, xp=np), devices.cpu())
        return packed

    def compile(
        self,
        function: Callable[..., PyTree],
        static: tuple[Hashable, ...],
        arguments: PyTree,
        device: devices.Device | None = None,
    ) -> Executable[PyTree]:
        networks = self.weights[0]
        has_user_code = callable(networks.architecture.network) or bool(own_classes(networks))
        return compiled(function, static, arguments, device or devices.cpu(), has_user_code=has_user_code)

    @functools.cached_property
    def _choosers(self) -> dict[Hashable, Callable[..., list[Array]]]:
        """By the form of a call. Looking one up in the compile cache would take longer than running it."""
        return {}

    def _read_memory(self, memory: ArrayLike | None, batch_shape: tuple[int, ...]) -> np.ndarray | None:
        shape = (*batch_shape, self.memory_size)
        if memory is not None and np.shape(memory) != shape:
            raise UsageError(
                f"memory must be what policy.step returned, of shape {shape}, not {np.shape(memory)}."
            )
        if not self.memory_size:
            return None
        return np.zeros(shape, np.float32) if memory is None else np.asarray(memory, np.float32)

    def _read_mask(self, mask: object, batch_shape: tuple[int, ...]) -> np.ndarray:
        actions = self.spaces.actions
        if batch_shape and isinstance(mask, list | tuple | np.ndarray) and (len(mask),) == batch_shape:
            with contextlib.suppress(UsageError):  # or else it is one mask for all, and as long by chance
                return np.array([actions.read_mask(each) for each in mask])
        return np.broadcast_to(actions.read_mask(mask), (*batch_shape, actions.num_logits))

    @property
    def _weights_in_jax(self) -> Weights:
        weights: Weights = jax.tree.map(jnp.asarray, self.weights)
        return weights

    def _memory_in_jax(self, memory: ArrayLike | None, batch_shape: tuple[int, ...]) -> Array | None:
        if not self.memory_size:
            return None
        return jnp.asarray(self._read_memory(None, batch_shape) if memory is None else memory, jnp.float32)

    def _act_in_jax(
        self, obs: object, memory: ArrayLike | None, mask: object, key: Array | None
    ) -> tuple[PyTree, PyTree]:
        (parts, batch_shape), actions = read_in_jax(self.acting_spaces, obs), self.spaces.actions
        if mask is not None:
            flags = jnp.asarray(mask, bool).reshape(-1, actions.num_logits).squeeze()
            parts = (*parts, jnp.broadcast_to(flags, (*batch_shape, actions.num_logits)))
        noise = None if key is None else draw_noise(actions, key, batch_shape)
        memory = self._memory_in_jax(memory, batch_shape)
        chosen, memory = usual_rules(choose)(self._weights_in_jax, parts, memory, noise)
        return actions.nest(chosen), memory

    def act(
        self, obs: object, memory: ArrayLike | None, mask: object, rng: np.random.Generator | None
    ) -> tuple[object, np.ndarray | None]:
        """An action, which is drawn if there is an `rng`, and the next memory."""
        if is_traced(obs, memory, mask):
            return self._act_in_jax(obs, memory, mask, None)
        parts, batch_shape = _read(self.acting_spaces, obs)
        if mask is not None:
            parts = (*parts, self._read_mask(mask, batch_shape))
        elif self.masked and not self.spaces.findings.mask:
            warnings.warn("This policy was trained with action masks. Pass it mask=.", stacklevel=3)
        memory, noise = self._read_memory(memory, batch_shape), rng and self.draw_noise(rng, batch_shape)
        form = batch_shape, mask is None, noise is None
        if form not in self._choosers:
            if len(self._choosers) >= MOST_FORMS:
                self._choosers.clear()
            self._choosers[form] = self.compile(_choose, (), (self.packed, parts, memory, noise)).code
        given = [array for array in (memory, noise) if array is not None]
        results, actions = self._choosers[form](*self.packed.arrays, *parts, *given), self.spaces.actions
        return actions.join(actions.to_numpy(results)), None if memory is None else np.array(results[-1])


def _read(spaces: Spaces, obs: object) -> tuple[Parts, tuple[int, ...]]:
    parts, batch_shape = spaces.observations.read(obs)
    if fault := spaces.observations.fault(parts):
        raise UsageError(f"The {fault[1]}.")
    return parts, batch_shape
