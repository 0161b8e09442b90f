"""Stepping Python environments from inside a compiled scan, on the thread that asked for it.

Windows, OpenGL contexts, signals and debuggers all need that thread, but XLA may move a scan to one of its
own. Such a scan is stopped and run again, with its steps passed back at 100 µs each. XLA moves one when ten
kernels can start at once, so scans take their weights unpacked: each slice would be a kernel.
"""

import itertools
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.experimental import io_callback
from jax.experimental.buffer_callback import Buffer, buffer_callback
from jaxtyping import PyTree

from matinee.runtime import devices
from matinee.runtime.devices import Device
from matinee.spaces import Parts

MOVED = "The scan has moved to another thread."

# From the parts of N actions to those of the next observations, any mask, and which of them begin an episode.
# The actions' memory is XLA's, and must be copied. The reply must stay as it is. None ends the rollout early.
Step = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray] | None]


class _Caller:
    """One scan's steps. Each is taken once: a scan that is run again gets the replies that it had before."""

    def __init__(self, step: Step) -> None:
        self._step, self.thread = step, threading.get_ident()
        self._replies: list[Sequence[np.ndarray]] = []
        self._row, self._has_ended = 0, False
        self._pass_back: Callable[[Sequence[np.ndarray]], None] | None = None
        self.error: BaseException | None = None  # it cannot pass through XLA, so it waits here

    def _take_step(self, actions: Sequence[np.ndarray]) -> None:
        try:
            if (reply := self._step(actions)) is None:
                self._has_ended = True
            else:
                self._replies.append(reply)
        except BaseException as error:
            self._has_ended, self.error = True, error

    def step_into(self, outputs: Sequence[Buffer | np.ndarray], actions: Sequence[Buffer | Array]) -> None:
        if self._row == len(self._replies) and not self._has_ended:
            take_step = self._take_step if threading.get_ident() == self.thread else self._pass_back
            if take_step is None:
                raise RuntimeError(MOVED)
            take_step([np.asarray(part) for part in actions])
        if self._row < len(self._replies):
            for output, part in zip(outputs, self._replies[self._row], strict=False):
                np.asarray(output)[...] = part
        self._row += 1

    def run_here[Result](self, scan: Callable[[], Result]) -> Result:
        try:
            return scan()
        except (jax.errors.JaxRuntimeError, ValueError) as error:  # JAX has raised both
            if "KeyboardInterrupt" in str(error):  # it came while JAX was on its way to `step`
                raise KeyboardInterrupt from None
            if MOVED not in str(error):
                raise
        return self.run_elsewhere(scan)

    def run_elsewhere[Result](self, scan: Callable[[], Result]) -> Result:
        """Leave the scan to another thread, and take each step that it asks for."""
        asked: queue.SimpleQueue[Sequence[np.ndarray] | None] = queue.SimpleQueue()
        taken = threading.Semaphore(0)

        def pass_back(actions: Sequence[np.ndarray]) -> None:
            asked.put([part.copy() for part in actions])
            taken.acquire()

        self._pass_back, self._row = pass_back, 0
        with ThreadPoolExecutor(1, "matinee-scan") as thread:
            running = thread.submit(scan)
            running.add_done_callback(lambda _: asked.put(None))
            try:
                while (actions := asked.get()) is not None:
                    self._take_step(actions)
                    taken.release()
            finally:  # after Ctrl-C too, the scan must run out
                self._has_ended = True
                taken.release()
        return running.result()


_callers: dict[int, _Caller] = {}  # by a number that compiled code passes on, so that it serves any of them
_numbers = itertools.count()


class PythonEnvs(NamedTuple):
    """The compiled side. Its state is the observations. A scan must return them, or it may be dropped."""

    caller: Array
    on_cpu: bool
    tells_restarts: bool  # only an actor with a memory needs them

    def observe(self, state: Parts) -> Parts:
        return state

    def step(self, state: Parts, actions: Parts, drawn: None) -> tuple[Parts, PyTree, None]:
        shapes = [jax.ShapeDtypeStruct(part.shape, part.dtype) for part in state]
        if self.tells_restarts:
            shapes.append(jax.ShapeDtypeStruct(state[0].shape[:1], bool))

        def in_place(
            _: object, outputs: Sequence[Buffer], caller: Buffer, last: Buffer, *actions: Buffer
        ) -> None:
            _callers[np.asarray(caller).item()].step_into(outputs, actions)

        def by_copy(caller: Array, *actions: Array) -> list[np.ndarray]:
            outputs = [np.zeros(each.shape, each.dtype) for each in shapes]
            _callers[int(caller)].step_into(outputs, actions)
            return outputs

        # The first takes 6 µs, and the second over 100. But NumPy cannot reach a GPU's buffers.
        # A declared side effect would slow each scan's start. The last observation keeps the steps in order.
        if self.on_cpu:
            results = buffer_callback(in_place, shapes)(self.caller, state[0], *actions)
        else:
            results = io_callback(by_copy, shapes, self.caller, *actions)
        return tuple(results[: len(state)]), results[-1] if self.tells_restarts else None, None


def scan_device() -> Device:
    """A CPU device for such scans alone. Its thread may be waiting for a step, so steps must not need it."""
    depth = sum(caller.thread == threading.get_ident() for caller in list(_callers.values()))
    return devices.cpu(user=("scan", depth))


def calling[Result](
    step: Step, scan: Callable[..., Result], *arguments: PyTree, on_cpu: bool = True
) -> Result:
    """Run `scan(caller, *arguments)`, whose `PythonEnvs` call `step`. What that raises is raised here."""
    number = next(_numbers) % 2**31
    caller = _callers[number] = _Caller(step)
    try:
        run = caller.run_here if on_cpu else caller.run_elsewhere
        result: Result = run(lambda: jax.block_until_ready(scan(np.int32(number), *arguments)))
    finally:
        del _callers[number]
    if caller.error:
        raise caller.error
    return result
