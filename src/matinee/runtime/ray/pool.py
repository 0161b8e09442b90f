"""The actors of one run, on Ray.

Each has one order at a time, and gets the next when its segment is taken. So at most one segment of each
actor waits. They are taken as they come, and so a slow or lost actor holds up no other.
"""

import collections
import functools
import threading
from collections.abc import Callable

from matinee.errors import EnvError
from matinee.runtime.processes import CLOSING_SECONDS, pack
from matinee.runtime.ray import cluster
from matinee.runtime.ray.parcel import Parcel


class ActorPool[Order, Segment]:
    """Each actor is a `kind`, with the methods `collect`, `answer` and `close`."""

    def __init__(
        self, kind: type, job: object, count: int, address: str | None, stopping: threading.Event
    ) -> None:
        packed = pack("The environment or algorithm", job)
        self._ray = ray = cluster.connect(address)
        parcel = Parcel.of(job)
        self._references, self._stopping = [ray.put(parcel), ray.put(packed)], stopping
        remote = ray.remote(
            num_cpus=0,  # an actor may only be waiting for its simulator, so there can be more than cores
            memory=2**20,  # a token, as Ray places at random an actor that asks for nothing
            max_restarts=-1,
            runtime_env=parcel.runtime_env(gpu=False),
        )(kind)
        self._actors = [
            remote.options(scheduling_strategy=cluster.on_node(node, soft=True)).remote()
            for node in _spread(count)
        ]
        self._calls: dict[object, int] = {}  # each one's actor, the oldest first
        self._losses = [0] * count  # since its last segment

    def take(self, order_for: Callable[[int], Order]) -> tuple[int, Segment]:
        """The next segment, and whose it is."""
        for actor in () if self._calls else range(len(self._actors)):
            self._send(actor, order_for(actor))
        while not self._stopping.is_set():
            for call in self._ready():
                actor = self._calls.pop(call)
                try:
                    answer = self._ray.get(call)
                except self._ray.exceptions.RayError as error:
                    self._await_replacement(actor, error)
                    continue
                if isinstance(answer, Exception):
                    answer.args = (f"In actor {actor}: {answer}",)
                    raise answer
                # After a loss, even a process that survived starts afresh, as one of its segments is missing.
                self._send(actor, order_for(actor), afresh=answer is None)
                if answer is not None:
                    self._losses[actor] = 0
                    return actor, answer
        raise KeyboardInterrupt

    def _ready(self) -> list[object]:
        """The calls that have ended, the oldest first. Asked for one, Ray may pass another over for ever."""
        wait = functools.partial(self._ray.wait, [*self._calls], fetch_local=False)
        wait(timeout=cluster.POLL_SECONDS)
        return list(wait(num_returns=len(self._calls), timeout=0)[0])

    def _send(self, actor: int, order: Order, afresh: bool = False) -> None:
        self._calls[self._actors[actor].collect.remote(self._references, order, afresh)] = actor

    def _await_replacement(self, actor: int, error: Exception) -> None:
        """Ray's own count of retries would run out before it had noticed that a node is gone."""
        self._losses[actor] += 1
        if self._losses[actor] > cluster.RETRIES:
            raise EnvError(f"Actor {actor} failed. {cluster.cause_of(error)}") from None
        self._calls[self._actors[actor].answer.options(max_task_retries=-1).remote()] = actor

    def close(self) -> None:
        """Let each close its simulators, if it can in time."""
        try:
            closing = [actor.close.remote() for actor in self._actors]
            self._ray.wait(closing, num_returns=len(closing), timeout=CLOSING_SECONDS)
        finally:
            for actor in self._actors:
                self._ray.kill(actor)


def _spread(count: int) -> list[str]:
    """A node for each actor, in proportion to their cores."""
    nodes, chosen = cluster.nodes(), collections.Counter[str]()
    for _ in range(count):
        chosen[max(nodes, key=lambda node: nodes[node]["CPU"] / (chosen[node] + 1))] += 1
    return [*chosen.elements()]
