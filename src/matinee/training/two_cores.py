"""Running a learner's critic lane on a thread of its own, beside the actor's.

XLA cannot share small kernels among cores, but each of two threads can run a whole loop of updates.
"""

from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np
from jax import Array
from jaxtyping import PyTree

from matinee.algorithms.lanes import Lanes
from matinee.runtime import devices
from matinee.runtime.devices import Device
from matinee.runtime.packing import Packed, pack
from matinee.training.program import Program, TrainingState
from matinee.training.trainer import MetricsRow, as_row

State = Packed[TrainingState]
Prepared = tuple[Packed[PyTree], Array]  # the lanes' work, and its count of blocks


def lanes_of(program: Program, hyperparameters: Array, state: TrainingState) -> Lanes[PyTree, PyTree]:
    learner = program.learner(hyperparameters, state.horizon)
    assert isinstance(learner, Lanes)
    return learner


def _actor_lane(
    program: Program, hyperparameters: Array, packed: State, work: Packed[PyTree], block: Array
) -> PyTree:
    state = packed.unpack()
    return pack(lanes_of(program, hyperparameters, state).actor_lane(state.algorithm, work.unpack(), block))


def _critic_lane(
    program: Program, hyperparameters: Array, packed: State, work: Packed[PyTree], block: Array
) -> PyTree:
    state = packed.unpack()
    return pack(lanes_of(program, hyperparameters, state).critic_lane(state.algorithm, work.unpack(), block))


def _join(
    program: Program, hyperparameters: Array, packed: State, *parts: Packed[PyTree]
) -> tuple[State, MetricsRow]:
    state = packed.unpack()
    algorithm, metrics = lanes_of(program, hyperparameters, state).join(
        state.algorithm, *(part.unpack() for part in parts)
    )
    return pack(state._replace(algorithm=algorithm)), as_row(program.diagnostics(state, metrics))


class TwoCores:
    """Makes the updates that a learner's `prepare` has laid out."""

    def __init__(
        self, program: Program, hyperparameters: Array, state: State, prepared: Prepared, device: Device
    ) -> None:
        """Only the shapes of `state` and `prepared` count."""
        arguments = hyperparameters, state, prepared[0]
        second = devices.cpu(all_cores=devices.threads_of(device) != 1, user=("critic", device))
        self._critic_lane = program.compile(_critic_lane, (), (*arguments, np.int32(0)), second)
        self._actor_lane = program.compile(_actor_lane, (), (*arguments, np.int32(0)), device)
        results = self._actor_lane.shapes, self._critic_lane.shapes
        self._join = program.compile(_join, (), (*arguments, *results), device, donated=[1])
        self._hyperparameters = hyperparameters
        self._thread = ThreadPoolExecutor(1, "matinee-critic")

    def start(self, state: State, prepared: Prepared) -> None:
        """Make the actor's updates. The critic's last block goes on, so the caller can collect meanwhile."""
        self._work, blocks = prepared
        self._start_block(state, 0)
        for block in range(1, np.asarray(blocks).item()):
            self._start_block(self.finish()[0], block)

    def _start_block(self, state: State, block: int) -> None:
        arguments = self._hyperparameters, state, self._work, np.int32(block)
        self._state = state
        self._critic: Future[PyTree] = self._thread.submit(self._run_critic_lane, *arguments)
        self._actor = self._actor_lane(*arguments)

    def _run_critic_lane(self, *arguments: PyTree) -> PyTree:
        return jax.tree.map(np.asarray, self._critic_lane(*jax.tree.map(np.asarray, arguments)))

    def finish(self) -> tuple[State, MetricsRow]:
        return self._join(self._hyperparameters, self._state, self._work, self._actor, self._critic.result())

    def close(self) -> None:
        self._thread.shutdown(wait=False)
