"""What the loop needs from either way of collecting."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee import devices
from matinee.config.base import Config
from matinee.networks.spaces import Spaces
from matinee.training.program import Program, TrainingState

CHUNK_ROWS = 2**18  # transitions that one chunk's log can hold, unless a single rollout is larger
CHUNK_ROLLOUTS = 2**11


class Trace(NamedTuple):
    """What happened in K rollouts."""

    reward: np.ndarray  # (K, T, N)
    done: np.ndarray  # (K, T, N)
    valid: np.ndarray  # (K, T, N)
    metrics: dict[str, np.ndarray]  # each (K,)


def empty_log(entry: Any, rows: int) -> Any:
    """Room for `rows` pytrees of the shapes in `entry`."""
    return jax.tree.map(lambda leaf: jnp.zeros((rows, *leaf.shape), leaf.dtype), entry)


def write_row(log: Any, row: Array, entry: Any) -> Any:
    return jax.tree.map(
        lambda rows, leaf: jax.lax.dynamic_update_index_in_dim(rows, leaf, row, 0), log, entry
    )


class Collector(abc.ABC):
    """Holds the training state, and alternates collecting with learning."""

    def __init__(self, config: Config, spaces: Spaces, seed: int) -> None:
        self.config = config
        self.program, numbers = Program.split(config, spaces)
        self.capacity = min(max(CHUNK_ROWS // config.rollout_size, 1), CHUNK_ROLLOUTS)
        weight_seed, key_seed, self.env_seed = np.random.SeedSequence(seed).spawn(3)
        networks = self.program.algorithm(config, spaces).make_networks(np.random.default_rng(weight_seed))
        self.weights = sum(leaf.size for leaf in jax.tree.leaves(networks))
        self.device = self._choose_device(self.weights * config.update_size >= devices.WORTH_SHARING)
        self.numbers = devices.put(numbers, self.device)
        self.start_from = devices.put((networks, key_seed.generate_state(2)), self.device)

    @abc.abstractmethod
    def _choose_device(self, all_cores: bool) -> Any:
        """Where the state lives and learning runs."""

    def progress(self, steps: int | np.ndarray) -> np.ndarray:
        """How far the schedule has run after `steps` transitions."""
        horizon = self.config.schedule_steps or self.config.steps
        return np.asarray(np.minimum(steps / horizon, 1), np.float32)

    @property
    @abc.abstractmethod
    def state(self) -> TrainingState:
        """The state as it stands. The next `advance` reuses its memory."""

    @abc.abstractmethod
    def advance(self, steps: int, rollouts: int) -> Trace:
        """Run up to `capacity` rollouts, given that `steps` transitions are already collected."""
