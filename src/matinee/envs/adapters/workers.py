"""Environments spread over worker processes, several to each."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np

from matinee.envs.adapters.env_list import EnvList
from matinee.envs.vector import StepLog, VectorEnvironment
from matinee.errors import EnvError, MatineeError
from matinee.runtime.processes import Worker, WorkerDied, pack, stay_awake
from matinee.spaces import Parts, Spaces


def _serve(pipe: Any, recipe: bytes, slots: range, info_keys: Sequence[str]) -> None:
    """Answer each (method, argument) with the result or the error."""
    with contextlib.ExitStack() as stack:
        batch = None
        while True:
            stay_awake(pipe.poll)
            method, argument = pipe.recv()
            try:
                if batch is None:
                    make, spaces = cloudpickle.loads(recipe)
                    envs = [stack.enter_context(contextlib.closing(make(slot))) for slot in slots]
                    batch = EnvList(envs, spaces, info_keys, slots.start)
                result = getattr(batch, method)(argument)
            except MatineeError as error:
                result = error
            except Exception as error:
                result = EnvError(f"A worker could not make the environment. {type(error).__name__}: {error}")
            pipe.send(result)


class WorkerEnvs(VectorEnvironment):
    """Gives exactly what one `EnvList` of all the environments would."""

    def __init__(
        self, make: Callable[[int], Any], spaces: Spaces, size: int, workers: int, info_keys: Sequence[str]
    ) -> None:
        super().__init__(spaces, size, info_keys)
        recipe = pack("The environment", (make, spaces))
        edges = [size * n // workers for n in range(workers + 1)]
        self._shares = [range(*pair) for pair in itertools.pairwise(edges)]
        self._workers = [Worker(_serve, recipe, share, info_keys) for share in self._shares]
        self._steps = 0

    def reset(self, seed: np.random.SeedSequence) -> tuple[Parts, np.ndarray | None]:
        self._steps = 0
        obs, masks = zip(*self._call("reset", [seed] * len(self._shares)), strict=True)
        return tuple(map(np.concatenate, zip(*obs, strict=True))), self._masks(masks)

    def step_into(self, actions: Parts, log: StepLog, row: int) -> None:
        self._steps += 1
        shares = [slice(share.start, share.stop) for share in self._shares]
        steps = self._call("step", [tuple(part[share] for part in actions) for share in shares])
        for share, step in zip(shares, steps, strict=True):
            log.write(row, step, share)

    def _masks(self, masks: Sequence[np.ndarray | None]) -> np.ndarray | None:
        if all(mask is None for mask in masks):
            return None
        width, pairs = self.spaces.actions.num_logits, zip(masks, self._shares, strict=True)
        return np.concatenate([np.ones((len(share), width), bool) if m is None else m for m, share in pairs])

    def _call(self, method: str, arguments: Sequence[Any]) -> list[Any]:
        for worker, argument in zip(self._workers, arguments, strict=True):
            worker.send((method, argument))
        results = []
        for worker, share in zip(self._workers, self._shares, strict=True):
            try:
                results.append(worker.receive())
            except WorkerDied as how:
                raise EnvError(
                    f"The worker with environments {share[0]} to {share[-1]} died at their step "
                    f"{self._steps:,} ({how})."
                ) from None
            if isinstance(results[-1], MatineeError):
                raise results[-1]
        return results

    def close(self) -> None:
        for worker in self._workers:
            worker.hang_up()
        for worker in self._workers:
            worker.close()
