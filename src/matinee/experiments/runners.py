"""Sharing the machine among many runs.

Compiled environments run in threads over one executable, or on an accelerator as one `vmap`. Python
environments run in processes, as threads would only fight over the interpreter.
"""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
import queue
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Literal

import jax

from matinee.config.settings import COUNT, Setting
from matinee.envs import generators
from matinee.errors import UsageError, import_extra
from matinee.runtime import devices
from matinee.runtime.compile_cache import MOST_LOADED
from matinee.runtime.devices import Device
from matinee.runtime.processes import POLL_SECONDS, cores, most_open_files
from matinee.runtime.signals import deferred_interrupts
from matinee.storage.checkpoint import Checkpoint
from matinee.storage.files import CHECKPOINT
from matinee.training import loop, resources
from matinee.training.job import Job
from matinee.training.progress import Progress, Show, progress
from matinee.training.run import Result
from matinee.training.run_process import RunProcess
from matinee.training.stacked import train_stacked

Executor = Literal["auto", "local", "vmap", "ray"]

OPEN_SHARE = 0.6  # of the files that a process may have open, for the locks of runs under way
PROCESS_BYTES = 2**29  # JAX and the compiled code
STACKING_MARGIN = 4  # times a run's least memory: `vmap` keeps both sides of every branch


@dataclasses.dataclass(frozen=True)
class Runner:
    executor: Executor = "auto"
    address: str | None = None  # of a Ray cluster
    parallel: int | None = None
    verbose: bool = False

    def __post_init__(self) -> None:
        Setting(type=Executor).check("executor", self.executor)
        if self.parallel is not None:
            COUNT.check("parallel", self.parallel)
        if self.address and self.executor not in ("auto", "ray"):
            raise UsageError("address names a Ray cluster, and so needs the executor 'ray'.")

    def run(self, jobs: Sequence[Job], show: Show | None = None) -> list[Result]:
        """Each job's run, or the error that ended it. `show` is a display that outlasts this call."""
        results: dict[Job, Result] = {}
        if self.executor == "vmap" and any(not job.is_compiled for job in jobs):
            raise UsageError("The executor 'vmap' needs a compiled environment.")
        with (
            generators.kept(),  # threads that each gave them back could do so out of turn
            deferred_interrupts() as stopping,
            progress(jobs, self.verbose, show) as display,
        ):
            with_actors = self.executor == "auto" and any(job.options.actors for job in jobs)
            if jobs and (self.executor == "ray" or self.address or with_actors):
                ray_runner = import_extra("matinee.runtime.ray.runner", "ray")
                return list(ray_runner.run_jobs(jobs, self.address, self.parallel, display, stopping))
            threads = _Threads(results, display, stopping)
            for group in _in_step([job for job in jobs if job.is_compiled and not job.start]):
                if found := self._stacking_devices(group):
                    threads.stacked(group, found, self.parallel)
            left = [job for job in jobs if job not in results]
            for kind in ("compiled", "python", "ready-made"):
                if chosen := [job for job in left if _kind(job) == kind]:
                    count = 1 if kind == "ready-made" else self._side_by_side(chosen)
                    most_threads = MOST_LOADED if kind == "compiled" else 1
                    (threads.in_processes if count > most_threads else threads.here)(chosen, count)
        return [results[job] for job in jobs]

    def _stacking_devices(self, group: Sequence[Job]) -> list[Device]:
        asked = group[0].options.device
        if self.executor == "vmap":
            return devices.gpus(asked) or jax.local_devices(backend="cpu")
        pays = asked == "gpu" or resources.wants_gpu(group[0], runs=len(group))
        return devices.gpus(asked) if self.executor == "auto" and pays else []

    def _side_by_side(self, jobs: Sequence[Job]) -> int:
        largest = max(sum(resources.memory(job).values()) for job in jobs)
        usual = cores() // max(jobs[0].options.workers, 1)
        return max(
            min(
                self.parallel or usual,
                len(jobs),
                devices.memory(devices.cpu()) // (2 * largest + PROCESS_BYTES),
            ),
            1,
        )


def _kind(job: Job) -> str:
    has_teacher = job.start and job.start.named_teacher  # which may keep a memory that threads would share
    return (
        "compiled" if job.is_compiled and not has_teacher else "ready-made" if job.is_ready_made else "python"
    )


def _in_step(jobs: Sequence[Job]) -> list[list[Job]]:
    """Groups that share their compiled code, their budget, and the step that they go on from."""
    groups = collections.defaultdict(list)
    for job in jobs:
        try:
            step = Checkpoint.steps_in(job.out / CHECKPOINT) if job.out else 0
        except UsageError:  # it fails alone, when its turn comes
            continue
        groups[job.record.content, job.program, job.config.steps, step].append(job)
    return list(groups.values())


class _Threads:
    """Threads that each take the next piece of work, until there is none or Ctrl-C comes."""

    def __init__(self, results: dict[Job, Result], display: Progress, stopping: threading.Event) -> None:
        self._results, self._display, self._stopping = results, display, stopping

    def here(self, jobs: Sequence[Job], count: int) -> None:
        workers = [functools.partial(self._alone, turn) for turn in range(count)]
        self._share([[job] for job in jobs], workers)

    def in_processes(self, jobs: Sequence[Job], count: int) -> None:
        with contextlib.ExitStack() as stack:
            made = (RunProcess(self._display, self._stopping) for _ in range(count))
            processes = [stack.enter_context(contextlib.closing(process)) for process in made]
            try:
                self._share([[job] for job in jobs], [process.run for process in processes])
            except KeyboardInterrupt:  # the second, which waits for no step
                for process in processes:
                    process.kill()
                raise

    def stacked(self, jobs: Sequence[Job], found: Sequence[Device], parallel: int | None) -> None:
        fitting = devices.memory(found[0]) // (STACKING_MARGIN * sum(resources.memory(jobs[0]).values()))
        most = min(fitting // (len(found) if found[0].platform == "cpu" else 1), parallel or len(jobs))
        folders = int(OPEN_SHARE * most_open_files())
        most = max(min(most, folders // len(found)) if jobs[0].out else most, 1)
        rounds = math.ceil(len(jobs) / (most * len(found)))
        size = math.ceil(len(jobs) / (rounds * len(found)))
        stacks = [[*stack] for stack in itertools.batched(jobs, size, strict=False)]
        self._share(stacks, [functools.partial(self._together, device) for device in found[: len(stacks)]])

    def _alone(self, turn: int, jobs: Sequence[Job]) -> Sequence[Result]:
        (job,) = jobs
        with job.open_env() as source:
            return [loop.train(job, source, self._display.watch(job), self._stopping, turn)]

    def _together(self, device: Device, jobs: Sequence[Job]) -> Sequence[Result]:
        with jobs[0].open_env() as source:
            return train_stacked(jobs, source, [*map(self._display.watch, jobs)], self._stopping, device)

    def _share(
        self, pieces: Sequence[list[Job]], workers: Sequence[Callable[[list[Job]], Sequence[Result]]]
    ) -> None:
        waiting: queue.SimpleQueue[list[Job] | None] = queue.SimpleQueue()
        for piece in [*pieces, *[None] * len(workers)]:
            waiting.put(piece)

        def work(worker: Callable[[list[Job]], Sequence[Result]]) -> None:
            while jobs := waiting.get():
                try:
                    results = [KeyboardInterrupt()] * len(jobs) if self._stopping.is_set() else worker(jobs)
                except Exception as error:
                    results = [error] * len(jobs)
                for result in results:
                    if isinstance(result, BaseException):
                        traceback.clear_frames(result.__traceback__)  # or they keep its replay buffer alive
                self._results.update(zip(jobs, results, strict=True))

        if len(workers) == 1:  # here, where a debugger can reach it
            work(workers[0])
        else:
            pool = ThreadPoolExecutor(len(workers))
            futures = [pool.submit(work, worker) for worker in workers]
            while wait(futures, POLL_SECONDS).not_done:  # on Windows, Ctrl-C cannot end an endless wait
                pass
            for future in futures:
                future.result()
            pool.shutdown()
