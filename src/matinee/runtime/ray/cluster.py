"""Starting or joining Ray.

Left to itself, Ray listens on every interface. It also starts a dashboard process even when told not to,
and that asks the clouds' metadata services where it is, even with usage statistics off. `confined` stops
both, through internals of Ray's for which there is no argument.
"""

import atexit
import collections
import concurrent.futures
import contextlib
import logging
import os
import shutil
import socket
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

from matinee.errors import RunError, UsageError, import_extra

LOCAL = "local"
OBJECT_STORE_BYTES = 2**28  # what does not fit goes to disk
ANSWER_SECONDS = 10
POLL_SECONDS = 0.2
RETRIES = 3  # of a run, or of an actor's segment, whose process or node is lost

SWITCHES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # for Ray's processes
CONSTANTS = {  # for this one, which may have imported Ray already
    "ENABLE_RAY_CLUSTER": False,  # bind to the loopback address
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": False,  # or `uv run` makes Ray upload the whole current folder
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": True,  # which would take over SIGTERM
}


class _Connection(NamedTuple):
    address: str
    folder: Path
    job: str


_ours: _Connection | None = None
_connecting = threading.Lock()


def connect(address: str | None) -> ModuleType:
    """The module `ray`, connected until the program ends.

    A Ray that the program has initialised itself is used as it is. Otherwise no address means
    $RAY_ADDRESS, or without that a Ray of this machine alone.
    """
    global _ours
    ray: ModuleType = import_extra("ray", "ray")
    with _connecting:
        if ray.is_initialized() and not _is_ours(ray):
            _refuse_another(address, ray.get_runtime_context().gcs_address)
            return ray
        address = address or os.environ.get("RAY_ADDRESS") or LOCAL
        if not (_ours and _is_ours(ray) and _ours.address == address):
            if address not in (LOCAL, "auto"):
                _check_reachable(address)
            disconnect()
            _in_lasting_thread(lambda: _init(ray, address))
            _ours = _Connection(address, session_folder(), ray.get_runtime_context().get_job_id())
            atexit.register(disconnect)
    return ray


def disconnect() -> None:
    """Undo `connect`. A Ray that it started ends, and leaves no files."""
    global _ours
    if _ours:
        ray = import_extra("ray", "ray")
        if _is_ours(ray):
            ray.shutdown(wait_for_processes=True)
        if _ours.address == LOCAL:
            shutil.rmtree(_ours.folder, ignore_errors=True)
            if not (latest := _ours.folder.with_name("session_latest")).exists():  # a link to it
                latest.unlink(missing_ok=True)
        _ours = None


def _is_ours(ray: ModuleType) -> bool:
    if not (_ours and ray.is_initialized()):
        return False
    return (_ours.folder, _ours.job) == (session_folder(), ray.get_runtime_context().get_job_id())


@contextlib.contextmanager
def confined() -> Iterator[None]:
    """A node that starts in here can be reached from this machine alone, and reaches out to nobody."""
    before = {name: os.environ[name] for name in SWITCHES if name in os.environ}
    os.environ.update(SWITCHES)
    try:
        with (
            mock.patch.multiple("ray._private.ray_constants", **CONSTANTS),  # type: ignore[call-overload]
            mock.patch("ray._private.node.Node.start_api_server"),
            mock.patch("ray._private.node.Node.start_monitor"),  # the autoscaler, with nothing to scale
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", r"os\.fork")  # JAX's warning, though an exec follows at once
            yield
    finally:
        for name in SWITCHES:
            del os.environ[name]
        os.environ.update(before)


def _init(ray: ModuleType, address: str) -> None:
    prints = os.environ.get("RAY_LOG_TO_DRIVER") == "1"
    local_options = {"include_dashboard": False, "object_store_memory": OBJECT_STORE_BYTES}
    options = local_options if address == LOCAL else {}
    quiet = mock.patch("ray._private.worker.listen_error_messages")  # which prints on stdout, unasked
    try:
        with confined(), contextlib.nullcontext() if prints else quiet:
            ray.init(address, log_to_driver=prints, logging_level=logging.ERROR, **options)
    except Exception as error:
        if address == LOCAL:
            raise RunError(f"Could not start Ray. {error}") from error
        raise UsageError(
            f"Could not join the Ray cluster at {address}, of which this machine must be a node. {error}"
        ) from error


def _in_lasting_thread(work: Callable[[], None]) -> None:
    """Ray's processes die with the thread that starts them. On the main one, it would also take SIGTERM."""
    done: concurrent.futures.Future[None] = concurrent.futures.Future()

    def live() -> None:
        try:
            work()
        except BaseException as error:
            done.set_exception(error)
        else:
            done.set_result(None)
            threading.Event().wait()

    threading.Thread(target=live, daemon=True).start()
    done.result()


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) >= 2**16:
        raise UsageError(
            f"address must be HOST:PORT of a Ray cluster's head, or auto, not {address!r}. "
            "Run Matinee on one of the cluster's nodes."
        )
    return host.strip("[]"), int(port)


def _check_reachable(address: str) -> None:
    """Fail at once if nothing listens there. Ray would go on trying for minutes."""
    try:
        socket.create_connection(_host_and_port(address), ANSWER_SECONDS).close()
    except OSError as error:
        raise UsageError(f"No Ray cluster answers at {address}: {error.strerror or error}.") from error


def _refuse_another(address: str | None, current: str) -> None:
    if address not in (None, "auto", current):
        raise UsageError(
            f"This program has initialised Ray itself, at {current}, and not at {address}. "
            "Leave address out, or call ray.shutdown() first."
        )


def session_folder() -> Path:
    """Where this node keeps the temporary files of the running Ray."""
    context = import_extra("ray", "ray").get_runtime_context()
    return Path(context.get_temp_dir(), context.get_session_name())


def nodes() -> dict[str, collections.Counter[str]]:
    """The resources of each living node, by its id."""
    listed = import_extra("ray", "ray").nodes()
    return {node["NodeID"]: collections.Counter(node["Resources"]) for node in listed if node["Alive"]}


def on_node(node: str, soft: bool) -> Any:
    """A scheduling strategy. With `soft`, another node stands in if that one is lost."""
    strategies = import_extra("ray.util.scheduling_strategies", "ray")
    return strategies.NodeAffinitySchedulingStrategy(node, soft=soft)


def is_local() -> bool:
    """Whether Ray is one that Matinee started on this machine, to which no node will be added."""
    return _ours is not None and _ours.address == LOCAL


def is_loss(error: Exception) -> bool:
    """Whether a process or its node went away, so that trying again may help."""
    errors = import_extra("ray.exceptions", "ray")
    lost = errors.WorkerCrashedError | errors.ActorUnavailableError | errors.NodeDiedError
    lost |= errors.ActorDiedError | errors.ObjectLostError | errors.LocalRayletDiedError
    return isinstance(error, lost) and not getattr(error, "actor_init_failed", False)


def cause_of(error: Exception) -> str:
    """One of Ray's errors in a sentence. Its own words are mostly guesses and ids."""
    errors = import_extra("ray.exceptions", "ray")
    if is_loss(error):
        return f"Its process died, or its node was lost, {RETRIES + 1} times in a row."
    if isinstance(error, errors.OutOfMemoryError):
        return "Its node ran out of memory."
    return f"Ray says: {str(error).strip().splitlines()[-1]}"


class Board:
    """An actor at which runs leave their progress, and learn whether to stop."""

    def __init__(self) -> None:
        self._news: dict[int, object] = {}
        self._stopping = False

    def post(self, run: int, news: object) -> bool:
        self._news[run] = news
        return self._stopping

    def take(self, stopping: bool) -> dict[int, object]:
        news, self._news, self._stopping = self._news, {}, stopping
        return news
