"""One actor: environments of its own, played with the weights that it is sent."""

import contextlib
import threading
from typing import NamedTuple

import cloudpickle
import jax
import numpy as np
from jaxtyping import PyTree

from matinee.envs.callback import scan_device
from matinee.errors import MatineeError, RunError, import_extra
from matinee.runtime.ray.parcel import kept_warnings
from matinee.training import python_trainer
from matinee.training.collector import Collected, Collector, Snapshot
from matinee.training.job import Job
from matinee.training.program import blank_carry


class Order(NamedTuple):
    snapshot: list[np.ndarray]  # the arrays of the learner's latest
    steps: int  # that the run has made
    rollouts: int
    seed: np.random.SeedSequence  # for an actor that is only starting


class Segment(NamedTuple):
    """Rollouts that follow one another."""

    rollouts: list[Collected]
    is_first: bool  # since a reset, and so it goes on from nothing
    warnings: list[str]


class Actor:
    """It starts with its first order, so that a replacement needs no other treatment."""

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._collector: Collector | None = None

    def collect(self, references: list[object], order: Order, afresh: bool) -> Segment | MatineeError:
        """`references` lead to a parcel and a pickled job. Being in a list, they are fetched only once."""
        if afresh:
            self.close()
        is_first = self._collector is None
        try:
            with kept_warnings() as warned:
                collector = self._collector = self._collector or self._start(references, order.seed)
                snapshot = jax.tree.unflatten(jax.tree.structure(self._snapshot), order.snapshot)
                keys = self._rng.integers(2**32, size=(order.rollouts, 2), dtype=np.uint32)
                rollouts = [collector.collect(snapshot, key, order.steps, threading.Event()) for key in keys]
        except MatineeError as error:
            return error
        except Exception as error:
            return RunError(f"{type(error).__name__}: {error}")
        return Segment(rollouts, is_first, warned)

    def _start(self, references: list[object], seed: np.random.SeedSequence) -> Collector:
        parcel, packed = import_extra("ray", "ray").get(references)
        parcel.unpack()
        job: Job = cloudpickle.loads(packed)
        source = self._stack.enter_context(job.open_env())
        source.spaces = job.program.spaces  # the learner's, so that every actor reads observations alike
        self._snapshot, carry = _shapes(job)
        collector = Collector(
            job, source.vector(job.config.rollout_shape[1]), self._snapshot, carry, scan_device()
        )
        env_seed, noise_seed = seed.spawn(2)
        collector.reset(
            env_seed,
            jax.tree.map(np.asarray, blank_carry(job.program.algorithm(job.config, source.spaces))),
        )
        self._rng = np.random.default_rng(noise_seed)
        return collector

    def answer(self) -> None:
        """Shows that the actor can be reached again."""

    def close(self) -> None:
        self._collector = None
        self._stack.close()


def _shapes(job: Job) -> tuple[Snapshot, PyTree]:
    """Those of a snapshot, and of the actor's carry."""

    def first(hyperparameters: jax.Array) -> tuple[Snapshot, PyTree]:
        state, _, carry = python_trainer.start(job.program, hyperparameters, *job.untrained())  # type: ignore[arg-type]
        return python_trainer.snapshot(job.program, hyperparameters, state), carry

    shapes: tuple[Snapshot, PyTree] = jax.eval_shape(first, job.program.hyperparameters(job.config))
    return shapes
