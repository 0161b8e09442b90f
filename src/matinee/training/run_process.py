"""Carrying out jobs in another process."""

import contextlib
import queue
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection

import cloudpickle
import jax

from matinee.errors import MatineeError, RunError
from matinee.runtime.devices import SHARED_SETTINGS
from matinee.runtime.processes import Worker, WorkerDied, pack
from matinee.storage.logs import Outcome
from matinee.training import loop
from matinee.training.job import Job
from matinee.training.progress import Progress, Tick
from matinee.training.run import Run


def pack_job(job: Job) -> bytes:
    return pack("The environment or algorithm", job)


def run_packed(packed: bytes, tell: Callable[[Tick], None], stopping: threading.Event) -> bytes:
    """The pickled run of what `pack_job` made, or the error that ended it."""
    result: Run | BaseException
    try:
        job: Job = cloudpickle.loads(packed)
        with job.open_env() as source:
            result = loop.train(job, source, lambda run: tell(Tick.of(run)), stopping)
        if isinstance(result, Exception):
            raise result
    except (MatineeError, KeyboardInterrupt) as error:
        result = error
    except Exception as error:
        result = RunError(f"{type(error).__name__}: {error}")
    return bytes(cloudpickle.dumps(result))


def _serve(pipe: Connection, settings: dict[str, object]) -> None:
    for name, value in settings.items():
        jax.config.update(name, value)
    stopping, jobs = threading.Event(), queue.SimpleQueue[bytes | None]()

    def listen() -> None:
        """Also during a run, which None stops."""
        with contextlib.suppress(EOFError, OSError):
            while packed := pipe.recv():
                jobs.put(packed)
        stopping.set()
        jobs.put(None)

    threading.Thread(target=listen, daemon=True).start()
    while packed := jobs.get():
        pipe.send(run_packed(packed, pipe.send, stopping))


class RunProcess:
    """Serves one job after another, so that it compiles once. If it dies, only that job fails."""

    def __init__(self, display: Progress, stopping: threading.Event) -> None:
        self._display, self._stopping = display, stopping
        self._worker: Worker | None = None

    def run(self, jobs: Sequence[Job]) -> list[Run | BaseException]:
        (job,) = jobs
        packed, settings = pack_job(job), {name: jax.config.values[name] for name in SHARED_SETTINGS}
        # JAX would give the first process three quarters of a GPU.
        self._worker = self._worker or Worker(
            _serve, settings, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        )
        worker = self._worker
        worker.send(packed)

        def pass_on_stop() -> None:
            if self._stopping.is_set():
                worker.send(None)

        try:
            while isinstance(message := worker.receive(pass_on_stop), Tick):
                self._display.tick(job, message)
                pass_on_stop()
        except WorkerDied as how:
            self._worker = None
            if self._stopping.is_set():
                return [KeyboardInterrupt()]
            error = RunError(f"Its process died ({how}).")
            if job.out:
                with contextlib.suppress(OSError):
                    Outcome("failed", failure=str(error)).write(job.out)
            return [error]
        return [cloudpickle.loads(message)]

    def kill(self) -> None:
        if self._worker:
            self._worker.kill()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
