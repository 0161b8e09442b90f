"""Sharing the machine among many runs.

Compiled environments run in threads over one executable, or on an accelerator as one `vmap`. Python
environments run in processes, as threads would only fight over the interpreter.
"""

import collections
import contextlib
import dataclasses
import functools
import queue
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Literal, NamedTuple

import jax

from matinee.config.env_record import EnvRecord
from matinee.config.settings import COUNT, Setting
from matinee.envs import generators
from matinee.errors import UsageError, import_extra
from matinee.runtime import devices
from matinee.runtime.processes import POLL_SECONDS, cores, most_open_files
from matinee.runtime.signals import deferred_interrupts
from matinee.storage.checkpoint import Checkpoint
from matinee.storage.files import CHECKPOINT
from matinee.training.driver import execute_together, open_job
from matinee.training.plan import Plan
from matinee.training.progress import Progress, Show, progress
from matinee.training.run import Job, Run
from matinee.training.run_process import RunProcess

Executor = Literal["auto", "local", "vmap", "ray"]
Result = Run | BaseException

OPEN_SHARE = 0.6  # of the files that a process may have open, for the locks of runs under way
LANE_BYTES = 2**29  # JAX and the compiled code
STACKING_MARGIN = 4  # times a run's least memory: `vmap` keeps both sides of every branch


class Task(NamedTuple):
    job: Job
    plan: Plan
    env: EnvRecord
    is_ready_made: bool  # its environment is an object of the user's, which only one run can step at a time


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

    def run(self, tasks: Sequence[Task], show: Show | None = None) -> list[Result]:
        """Each task's run, or the error that ended it. `show` is a display that outlasts this call."""
        results: dict[Job, Result] = {}
        if self.executor == "vmap" and any(task.env.backend != "compiled" for task in tasks):
            raise UsageError("The executor 'vmap' needs a compiled environment.")
        with (
            generators.kept(),  # threads that each gave them back could do so out of turn
            deferred_interrupts() as stopping,
            progress([task.job for task in tasks], self.verbose, show) as display,
        ):
            with_actors = self.executor == "auto" and any(task.job.options.actors for task in tasks)
            if tasks and (self.executor == "ray" or self.address or with_actors):
                ray_runner = import_extra("matinee.runtime.ray.runner", "ray")
                return list(ray_runner.run_tasks(tasks, self.address, self.parallel, display, stopping))
            lanes = _Lanes(results, display, stopping)
            for group in _in_step([task for task in tasks if task.env.backend == "compiled"]):
                if found := self._stacking_devices(group):
                    lanes.stacked(group, found, self.parallel)
            left = [task for task in tasks if task.job not in results]
            for kind in ("compiled", "python", "ready-made"):
                if chosen := [task for task in left if _kind(task) == kind]:
                    count = 1 if kind == "ready-made" else self._lane_count(chosen)
                    most_threads = devices.MOST_LOADED if kind == "compiled" else 1
                    (lanes.processes if count > most_threads else lanes.threads)(chosen, count)
        return [results[task.job] for task in tasks]

    def _stacking_devices(self, group: Sequence[Task]) -> list[Any]:
        asked = group[0].job.options.device
        if self.executor == "vmap":
            return devices.gpus(asked) or jax.local_devices(backend="cpu")
        pays = asked == "gpu" or group[0].plan.wants_gpu(compiled=True, runs=len(group))
        return devices.gpus(asked) if self.executor == "auto" and pays else []

    def _lane_count(self, tasks: Sequence[Task]) -> int:
        largest = max(sum(task.plan.memory().values()) for task in tasks)
        usual = cores() // max(tasks[0].job.options.workers, 1)
        return max(
            min(
                self.parallel or usual,
                len(tasks),
                devices.memory(devices.cpu()) // (2 * largest + LANE_BYTES),
            ),
            1,
        )


def _kind(task: Task) -> str:
    return "compiled" if task.env.backend == "compiled" else "ready-made" if task.is_ready_made else "python"


def _in_step(tasks: Sequence[Task]) -> list[list[Task]]:
    """Groups that share their compiled code, their budget, and the step that they go on from."""
    groups = collections.defaultdict(list)
    for task in tasks:
        job = task.job
        try:
            step = Checkpoint.steps_in(job.out / CHECKPOINT) if job.out else 0
        except UsageError:  # it fails alone, when its turn comes
            continue
        groups[task.env.content, task.plan.program, job.config.steps, step].append(task)
    return list(groups.values())


class _Lanes:
    """Threads that each take the next piece of work, until there is none or Ctrl-C comes."""

    def __init__(self, results: dict[Job, Result], display: Progress, stopping: threading.Event) -> None:
        self._results, self._display, self._stopping = results, display, stopping

    def threads(self, tasks: Sequence[Task], count: int) -> None:
        lanes = [functools.partial(self._here, lane=lane) for lane in range(count)]
        self._share([[task.job] for task in tasks], lanes)

    def processes(self, tasks: Sequence[Task], count: int) -> None:
        with contextlib.ExitStack() as stack:
            made = (RunProcess(self._display, self._stopping) for _ in range(count))
            processes = [stack.enter_context(contextlib.closing(process)) for process in made]
            try:
                self._share([[task.job] for task in tasks], [process.run for process in processes])
            except KeyboardInterrupt:  # the second, which waits for no step
                for process in processes:
                    process.kill()
                raise

    def stacked(self, tasks: Sequence[Task], found: Sequence[Any], parallel: int | None) -> None:
        fitting = devices.memory(found[0]) // (STACKING_MARGIN * sum(tasks[0].plan.memory().values()))
        most = min(fitting // (len(found) if found[0].platform == "cpu" else 1), parallel or len(tasks))
        folders = int(OPEN_SHARE * most_open_files())
        most = max(min(most, folders // len(found)) if tasks[0].job.out else most, 1)
        rounds = -(-len(tasks) // (most * len(found)))
        size = -(-len(tasks) // (rounds * len(found)))
        stacks = [[task.job for task in tasks[start : start + size]] for start in range(0, len(tasks), size)]
        self._share(stacks, [functools.partial(self._here, device=device) for device in found[: len(stacks)]])

    def _here(self, jobs: Sequence[Job], lane: int = 0, device: Any = None) -> Sequence[Result]:
        with open_job(jobs[0]) as source:
            return execute_together(jobs, source, self._display.watch, self._stopping, lane, device)

    def _share(
        self, pieces: Sequence[list[Job]], lanes: Sequence[Callable[[list[Job]], Sequence[Result]]]
    ) -> None:
        waiting: queue.SimpleQueue[list[Job] | None] = queue.SimpleQueue()
        for piece in [*pieces, *[None] * len(lanes)]:
            waiting.put(piece)

        def work(lane: Callable[[list[Job]], Sequence[Result]]) -> None:
            while jobs := waiting.get():
                try:
                    results = [KeyboardInterrupt()] * len(jobs) if self._stopping.is_set() else lane(jobs)
                except Exception as error:
                    results = [error] * len(jobs)
                for result in results:
                    if isinstance(result, BaseException):
                        traceback.clear_frames(result.__traceback__)  # or they keep its replay buffer alive
                self._results.update(zip(jobs, results, strict=True))

        if len(lanes) == 1:  # here, where a debugger can reach it
            work(lanes[0])
        else:
            pool = ThreadPoolExecutor(len(lanes))
            futures = [pool.submit(work, lane) for lane in lanes]
            while wait(futures, POLL_SECONDS).not_done:  # on Windows, Ctrl-C cannot end an endless wait
                pass
            for future in futures:
                future.result()
            pool.shutdown()
