"""The one record of a run that is to be made."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self, cast

import jax
import numpy as np

from matinee.algorithms.learner import Learner
from matinee.config.base import Config
from matinee.config.env_record import EnvRecord
from matinee.config.options import Options
from matinee.envs.goals import has_goals
from matinee.envs.look.copies import Copies
from matinee.envs.opening import open_env
from matinee.envs.source import Backend, EnvLike, Source
from matinee.errors import UsageError
from matinee.networks.agent import Networks
from matinee.spaces import Spaces
from matinee.storage.description import Description
from matinee.training.program import Program
from matinee.training.run import Run
from matinee.training.start import Start


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """A run to be made, here or in another process. Its `description` is what config.toml keeps of it."""

    config: Config  # resolved
    program: Program
    weights: int  # how many its networks have
    env: EnvLike
    record: EnvRecord  # the environment's name, arguments and backend
    is_ready_made: bool  # whether it is an object of the user's, which only one run can step at a time
    options: Options
    seed: int = 0
    out: Path | None = None
    resumes: bool = False  # whether `out` may hold this run already, to go on from
    is_in_a_sweep: bool = False  # then its report does the plotting, and its state is not kept in memory
    eval_env: EnvLike | None = None
    callback: Callable[[Run], object] | None = None
    copies: Copies | None = None  # whether those of the environment are independent, if that is known
    start: Start | None = None

    @classmethod
    def of(
        cls, config: Config, env: EnvLike, source: Source, options: Options, start: Start | None = None
    ) -> Self:
        """Raises a `UsageError` if the algorithm does not suit the spaces."""
        if getattr(config, "hindsight", None) and not has_goals(source.first, source.spaces):
            raise UsageError(
                "hindsight needs a goal environment: one with a method compute_reward, and a Dict "
                "observation whose achieved_goal and desired_goal have one shape."
            )
        return cls(
            config,
            *_program(config, source.spaces, start),
            env,
            source.record,
            source.is_ready_made,
            options,
            start=start,
        )

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        Learner.REGISTRY[type(self.config)] = self.program.algorithm  # a new process may not know the user's

    def with_config(self, config: Config, spaces: Spaces | None = None) -> Self:
        program, weights = _program(config, spaces or self.program.spaces, self.start)
        return dataclasses.replace(self, config=config, program=program, weights=weights)

    @property
    def description(self) -> Description:
        return Description.of(
            self.config, self.record, self.seed, self.options, self.start.record if self.start else None
        )

    @property
    def is_compiled(self) -> bool:
        """Whether the environment runs inside the compiled loop. Hindsight needs each rollout outside it."""
        return self.record.backend == "compiled" and not self.program.relabels

    def open_env(self) -> AbstractContextManager[Source]:
        record, options = self.record, self.options
        return open_env(
            self.env,
            record.kwargs,
            cast(Backend, record.backend),
            options.workers,
            options.log_info,
            (self.seed,),
        )

    def untrained(self) -> tuple[Networks, np.ndarray]:
        """The networks that it starts with, and the data of its first random key."""
        weight_seed, key_seed = np.random.SeedSequence(self.seed).spawn(2)
        learner = self.program.algorithm(self.config, self.program.spaces)
        return learner.make_networks(np.random.default_rng(weight_seed)), key_seed.generate_state(2)

    def progress(self, steps: int | np.ndarray) -> np.ndarray:
        """How far the learning rate's schedule has run after so many transitions."""
        share: np.ndarray = np.asarray(steps) / (self.config.schedule_steps or self.config.steps)
        return share.clip(max=1).astype(np.float32)


def _program(config: Config, spaces: Spaces, start: Start | None) -> tuple[Program, int]:
    program = Program.of(config, spaces, start.record if start else None)
    shapes = program.algorithm(config, program.spaces).make_networks(None)
    return program, sum(leaf.size for leaf in jax.tree.leaves(shapes))
