"""Runs as Ray tasks. Each works in a temporary folder on its node, whose files come back with the result."""

import collections
import contextlib
import dataclasses
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import ray

from matinee.envs import naming
from matinee.errors import MatineeError, RunError, UsageError
from matinee.runtime.ray import cluster
from matinee.runtime.ray.parcel import Parcel, kept_warnings
from matinee.storage.files import CHECKPOINT, CONFIG, OUTCOME, replacing
from matinee.storage.folder import FILES, locked
from matinee.storage.logs import Outcome
from matinee.training import resources
from matinee.training.job import Job
from matinee.training.progress import Progress, Tick
from matinee.training.run import Result, Run
from matinee.training.run_process import pack_job, run_packed

QUEUED_PER_CORE = 2  # tasks that Ray holds at once: enough to keep it busy, and to make an autoscaler grow
MEMORY_MARGIN = 2  # times a run's least memory

Files = Mapping[str, bytes]  # by their paths in a run's folder


class Delivery(NamedTuple):
    result: bytes  # pickled
    files: Files
    folder: str  # where they were, which an error may mention
    warnings: list[str]


def _files_in(folder: Path) -> dict[str, bytes]:
    paths = [*(folder / name for name in FILES), *folder.glob("tensorboard/events.*")]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.is_file()}


def _store(folder: Path, files: Files, before: Sequence[str] = ()) -> None:
    """All are written before any takes its place. The outcome, which marks a run as done, comes last."""
    order = {CONFIG: 0, CHECKPOINT: 1, OUTCOME: 3}
    with contextlib.ExitStack() as stack:
        for name in sorted(files, key=lambda name: order.get(name, 2), reverse=True):
            (folder / name).parent.mkdir(exist_ok=True)
            stack.enter_context(replacing(folder / name)).write_bytes(files[name])
        (folder / OUTCOME).unlink(missing_ok=True)
    for name in {*before} - files.keys():
        (folder / name).unlink(missing_ok=True)


@contextlib.contextmanager
def _reporting(board: Any, number: int) -> Iterator[tuple[Callable[[Tick], None], threading.Event]]:
    """A way to tell of progress, and an event that says to stop. Training never waits for the board."""
    stopping, over = threading.Event(), threading.Event()
    latest: list[Any] = [None]

    def tell(tick: Tick) -> None:
        # A plain tuple, so that the board need not import JAX. Only its result says that a run is done.
        latest[0] = tuple(tick._replace(done=False))

    def report() -> None:
        with contextlib.suppress(ray.exceptions.RayError):  # without a board, nobody is waiting
            while not ray.get(board.post.remote(number, latest[0])) and not over.wait(cluster.POLL_SECONDS):
                pass
        stopping.set()

    threading.Thread(target=report, daemon=True).start()
    try:
        yield tell, stopping
    finally:
        over.set()


def _carry_out(parcel: Parcel, packed: bytes, files: Files, board: Any, number: int) -> Delivery:
    """On a worker, which keeps its compiled code for the next task."""
    with (
        _reporting(board, number) as (tell, stopping),
        tempfile.TemporaryDirectory(dir=cluster.session_folder()) as folder,
        kept_warnings() as warned,
    ):
        parcel.unpack()
        job = cloudpickle.loads(packed)
        if isinstance(torso := job.config.network, naming.FileTorso):  # its module's name depends on its path
            cloudpickle.register_pickle_by_value(sys.modules[naming.load_factory(torso.name).__module__])
        _store(Path(folder), files)
        job = dataclasses.replace(job, out=job.out and Path(folder))
        result = run_packed(cloudpickle.dumps(job), tell, stopping)
        files = _files_in(Path(folder))
    return Delivery(result, files, folder, warned)


# Without max_calls, Ray would end a worker after each task on a GPU. Retries are counted here: with any of
# its own, Ray would repeat for ever a task that it killed for its memory.
_remote: Any = ray.remote(max_retries=0, max_calls=0)(_carry_out)


def needs(job: Job, nodes: Sequence[Mapping[str, float]], can_grow: bool) -> dict[str, float]:
    """What to ask Ray for. Some one node must have all of it, or Ray would wait for ever."""
    options = job.options
    nodes = [node for node in nodes if node["CPU"]] or nodes
    pays = options.device == "auto" and resources.wants_gpu(job)
    with_gpu = [node for node in nodes if node["GPU"]] if pays or options.device == "gpu" else []
    cpus, memory = max(options.workers, 1), MEMORY_MARGIN * sum(resources.memory(job).values())
    if options.device == "gpu" and not with_gpu and can_grow:
        return {"num_cpus": 1, "num_gpus": 1}  # which tells an autoscaler to start such a node
    best = max(
        with_gpu or nodes, key=lambda node: (min(0.9 * node["memory"], memory), min(node["CPU"], cpus))
    )
    return {
        "num_cpus": min(cpus, max(best["CPU"], 1)),
        "num_gpus": int(bool(with_gpu)),
        "memory": int(min(memory, 0.9 * best["memory"])),
    }


class _Sent(NamedTuple):
    number: int
    files: list[str]
    lock: contextlib.ExitStack


class _Batch:
    def __init__(self, jobs: Sequence[Job], display: Progress) -> None:
        self._jobs, self._display = jobs, display
        self._packed = [pack_job(job) for job in jobs]
        self._parcel = Parcel.of(jobs)
        self._stored_parcel = ray.put(self._parcel)
        home = cluster.on_node(self._parcel.node, soft=False)
        self._board: Any = ray.remote(num_cpus=0, scheduling_strategy=home)(cluster.Board).remote()
        self._begun: set[int] = set()
        self._losses = collections.Counter[int]()
        self.waiting = collections.deque(range(len(jobs)))
        self.sent: dict[Any, _Sent] = {}
        self.results: list[Result] = [KeyboardInterrupt() for _ in jobs]

    def send(self, parallel: int | None) -> None:
        nodes = [*cluster.nodes().values()]
        limit = parallel or QUEUED_PER_CORE * max(sum(node["CPU"] for node in nodes), 1)
        while self.waiting and len(self.sent) < limit:
            number = self.waiting.popleft()
            job, files = self._jobs[number], {}
            with contextlib.ExitStack() as lock:
                try:
                    if job.out:
                        lock.enter_context(locked(job.out))
                        files = _files_in(job.out)
                except (UsageError, OSError) as error:
                    self.results[number] = error
                    continue
                asked = needs(job, nodes, can_grow=not cluster.is_local())
                if asked["num_gpus"] and not any(node["GPU"] for node in nodes):
                    warnings.warn(
                        "No node has a GPU, so the runs wait for the cluster to add one.", stacklevel=1
                    )
                runtime_env = self._parcel.runtime_env(bool(asked["num_gpus"]))
                reference = _remote.options(**asked, runtime_env=runtime_env).remote(
                    self._stored_parcel, self._packed[number], files, self._board, number
                )
                self.sent[reference] = _Sent(number, [*files], lock.pop_all())

    def watch(self, stopping: bool) -> None:
        """Show progress. When stopping, runs under way save and come back, and the others never begin."""
        news = ray.get(self._board.take.remote(stopping))
        self._begun |= news.keys()
        for reference, (number, _, _) in self.sent.items():
            if news.get(number):
                self._display.tick(self._jobs[number], Tick(*news[number]))
            if stopping and number not in self._begun:
                ray.cancel(reference, force=True)

    def receive(self, reference: Any, stopping: bool) -> None:
        number, files, lock = self.sent.pop(reference)
        job = self._jobs[number]
        with lock:
            try:
                self.results[number] = result = _accepted(ray.get(reference), job.out, files)
                if isinstance(result, Run):
                    self._display.watch(job)(result)
            except ray.exceptions.RayError as error:
                self._losses[number] += 1
                if not stopping and cluster.is_loss(error) and self._losses[number] <= cluster.RETRIES:
                    self._begun.discard(number)
                    self.waiting.appendleft(number)
                elif not stopping:
                    cause = getattr(error, "cause", None)
                    failure = cause if isinstance(cause, MatineeError) else RunError(cluster.cause_of(error))
                    self.results[number] = failure
                    if job.out:
                        with contextlib.suppress(OSError):
                            Outcome("failed", failure=str(failure)).write(job.out)

    def close(self) -> None:
        for reference, sent in self.sent.items():
            ray.cancel(reference, force=True)
            sent.lock.close()
        ray.kill(self._board)


def _accepted(delivery: Delivery, out: Path | None, before: Sequence[str]) -> Result:
    for message in delivery.warnings:
        warnings.warn(message.replace(delivery.folder, str(out)), stacklevel=1)
    result: Result = cloudpickle.loads(delivery.result)
    if isinstance(result, Run):
        result = dataclasses.replace(result, out=out)
    elif isinstance(result, MatineeError):
        result.args = (str(result).replace(delivery.folder, str(out)),)
        result.run = result.run and dataclasses.replace(result.run, out=out)
    if out:
        try:
            _store(out, delivery.files, before)
        except OSError as error:
            failure = RunError(f"Could not save the run in {out} ({error}). Any earlier checkpoint is whole.")
            failure.run = result if isinstance(result, Run) else None
            return failure
    return result


def run_jobs(
    jobs: Sequence[Job],
    address: str | None,
    parallel: int | None,
    display: Progress,
    stopping: threading.Event,
) -> list[Run | BaseException]:
    """Each job's run, or the error that ended it."""
    cluster.connect(address)
    with contextlib.closing(_Batch(jobs, display)) as batch:
        while batch.sent or (batch.waiting and not stopping.is_set()):
            if batch.waiting and not stopping.is_set():
                batch.send(parallel)
            batch.watch(stopping.is_set())
            for reference in ray.wait([*batch.sent], timeout=cluster.POLL_SECONDS)[0]:
                batch.receive(reference, stopping.is_set())
    return batch.results
