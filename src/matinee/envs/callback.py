"""Stepping Python environments from inside a compiled scan."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.experimental import io_callback
from jax.experimental.buffer_callback import Buffer, buffer_callback
from jaxtyping import PyTree

from matinee.spaces import Parts

# From the parts of N actions to those of the next observations, any mask, and which of them begin an episode.
# The actions' memory is XLA's, and must be copied. None ends the rollout early.
Step = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray] | None]


class _Caller:
    """One scan's steps. An exception cannot pass through XLA, so it waits here until the scan is over."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self.has_ended = False
        self.error: BaseException | None = None

    def step_into(self, outputs: Sequence[Buffer | np.ndarray], actions: Sequence[Buffer | Array]) -> None:
        if self.has_ended:
            return
        try:
            results = self._step([np.asarray(part) for part in actions])
            self.has_ended = results is None
            for output, result in zip(outputs, results or (), strict=False):
                np.asarray(output)[...] = result
        except BaseException as error:
            self.has_ended, self.error = True, error


_callers: dict[int, _Caller] = {}  # by a number that compiled code passes on, so that it serves any of them
_numbers = itertools.count()


class PythonEnvs(NamedTuple):
    """The compiled side. Its state is the observations."""

    caller: Array
    on_cpu: bool
    tells_restarts: bool  # only an actor with a memory needs them

    def observe(self, state: Parts) -> Parts:
        return state

    def step(self, state: Parts, actions: Parts, drawn: None) -> tuple[Parts, PyTree, None]:
        shapes = [jax.ShapeDtypeStruct(part.shape, part.dtype) for part in state]
        if self.tells_restarts:
            shapes.append(jax.ShapeDtypeStruct(state[0].shape[:1], bool))

        def in_place(_: object, outputs: Sequence[Buffer], caller: Buffer, *actions: Buffer) -> None:
            _callers[np.asarray(caller).item()].step_into(outputs, actions)

        def by_copy(caller: Array, *actions: Array) -> list[np.ndarray]:
            outputs = [np.zeros(each.shape, each.dtype) for each in shapes]
            _callers[int(caller)].step_into(outputs, actions)
            return outputs

        # The first takes 6 µs, and the second over 100. But NumPy cannot reach a GPU's buffers.
        if self.on_cpu:
            results = buffer_callback(in_place, shapes, has_side_effect=True)(self.caller, *actions)
        else:
            results = io_callback(by_copy, shapes, self.caller, *actions)
        return tuple(results[: len(state)]), results[-1] if self.tells_restarts else None, None


def calling[Result](step: Step, scan: Callable[..., Result], *arguments: PyTree) -> Result:
    """Run `scan(caller, *arguments)`, whose `PythonEnvs` call `step`. What that raises is raised here."""
    number = next(_numbers) % 2**31
    caller = _callers[number] = _Caller(step)
    try:
        result = scan(np.int32(number), *arguments)
        jax.block_until_ready(result)
    except jax.errors.JaxRuntimeError as error:
        if "KeyboardInterrupt" not in str(error):
            raise
        raise KeyboardInterrupt from None  # it came while JAX's own code was on its way to `step`
    finally:
        del _callers[number]
    if caller.error:
        raise caller.error
    return result
