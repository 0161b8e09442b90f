"""What a run needs, worked out before anything is allocated: its program, its memory and its device."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np

from matinee.config.base import Config
from matinee.errors import UsageError
from matinee.replay.buffer import row_bytes
from matinee.runtime import devices
from matinee.spaces import Spaces
from matinee.training.program import Program

MANY_ENVS = 512  # compiled environments, from which a GPU pays whatever the network
WORK_PER_PIXEL = 50  # about the multiplications that each pixel's value meets in the convolutions


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    config: Config
    program: Program
    numbers: np.ndarray
    weights: int

    @classmethod
    def of(cls, config: Config, spaces: Spaces) -> Self:
        """Raises a `UsageError` if the algorithm does not suit the spaces."""
        program = Program.of(config, spaces)
        shapes = program.algorithm(config, program.spaces).make_networks(None)
        return cls(
            config, program, program.numbers(config), sum(leaf.size for leaf in jax.tree.leaves(shapes))
        )

    def with_config(self, config: Config) -> Self:
        """The plan of a config that has the same program."""
        return dataclasses.replace(self, config=config, numbers=self.program.numbers(config))

    def start(self, seed: int) -> tuple[Any, np.ndarray]:
        """The untrained networks, and the data of the first random key."""
        weight_seed, key_seed = np.random.SeedSequence(seed).spawn(2)
        learner = self.program.algorithm(self.config, self.program.spaces)
        return learner.make_networks(np.random.default_rng(weight_seed)), key_seed.generate_state(2)

    def work(self, rows: int) -> int:
        """About the multiplications in a pass over so many observations."""
        return rows * (self.weights + WORK_PER_PIXEL * self.program.spaces.observations.num_pixels)

    def memory(self) -> dict[str, int]:
        """The bytes needed at the least, by the settings that decide them."""
        config, spaces = self.config, self.program.spaces
        observations, layers = spaces.observations, sum(config.hidden) + config.recurrent_size
        transition = row_bytes(spaces)
        return {
            "replay_size": self.program.room * transition,
            "hidden": 4 * 5 * self.weights,  # with gradients, and Adam's moments and step
            "num_envs × rollout_steps": config.rollout_size * (transition + 4 * (observations.size + layers)),
            "batch_size" if hasattr(config, "batch_size") else "num_envs or rollout_steps": (
                config.update_size * 4 * (observations.size + 2 * observations.num_pixels + 3 * layers)
            ),
        }

    def check_memory(self, device: Any) -> None:
        """Refuse what the system would answer by killing the process."""
        needs, available = self.memory(), devices.memory(device)
        if sum(needs.values()) > available:
            raise UsageError(
                f"These settings need {sum(needs.values()) / 1e9:,.1f} GB of memory or more, and the "
                f"{'machine' if device.platform == 'cpu' else 'GPU'} has {available / 1e9:,.1f} GB. "
                f"Lower {max(needs, key=needs.__getitem__)}."
            )

    def wants_gpu(self, compiled: bool, runs: int = 1) -> bool:
        """Whether a GPU is faster, for so many runs at once."""
        many = compiled and runs * self.config.rollout_shape[1] >= MANY_ENVS
        return many or runs * self.work(self.config.update_size) >= devices.WORTH_A_GPU

    def device(self, asked: str, compiled: bool, lane: int = 0) -> Any:
        """Where the state lives and learning runs."""
        gpus = devices.gpus(asked) if asked == "gpu" or self.wants_gpu(compiled) else []
        if gpus:
            return gpus[lane % len(gpus)]
        all_cores = self.work(self.config.update_size) >= devices.WORTH_SHARING
        return devices.cpu(all_cores, background=not compiled, lane=lane)
