"""One launch of a build, and the conversation with it."""

import contextlib
import queue
import subprocess
import time
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from matinee.envs.unity import messages, process
from matinee.envs.unity.messages import Agent, Message
from matinee.envs.unity.server import Server
from matinee.errors import EnvError, UsageError

POLL_SECONDS = 0.05  # between looks at whether the build still runs
SUSPENDED_SECONDS = 1.0  # a longer look means that Python was asleep, which is not the build's fault
QUIT_SECONDS = 2.0  # that it gets to quit by itself
NEEDED = f"Matinee needs a build made with ML-Agents 0.4, whose protocol is {messages.VERSION}."


class Build:
    """A running build, whose scene `academy` describes. Anything that goes wrong also closes it."""

    def __init__(self, program: Path, seed: int, graphics: bool, timeout: float) -> None:
        self._name, self._timeout = f"The Unity build {program.name}", timeout
        resources = contextlib.ExitStack()
        self._release = weakref.finalize(self, resources.close)  # also if nobody calls `close`
        with self._released_on_error():
            self._server = resources.enter_context(contextlib.closing(Server()))
            window = [] if graphics else ["-nographics", "-batchmode"]
            arguments = [*window, "--port", str(self._server.port)]
            self._process = resources.enter_context(process.running(program, arguments))
            self.academy = self._receive(self._polls(), starting=True).academy
            if self.academy.version != messages.VERSION:
                raise UsageError(f"{self._name} speaks the protocol {self.academy.version!r}. {NEEDED}")
            self._send({"start": {"seed": seed}})
            self._receive(self._polls())  # an empty call, whose reply will be the first order

    @property
    def is_open(self) -> bool:
        return self._release.alive

    def exchange(self, order: Mapping[str, object], brain: str) -> tuple[list[Agent], bool]:
        """Give an order. Return the brain's agents when they next report, and whether the scene is done."""
        with self._released_on_error():
            polls = self._polls()
            while True:
                self._send({"order": order})
                report = self._receive(polls).report
                agents = list(report.brains[brain].agents)
                if agents or report.all_done:
                    return agents, report.all_done
                order = {"command": messages.STEP}  # only brains that Unity drives itself had news

    def close(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired), self._released_on_error():
            if self.is_open:
                self._server.replies.put(Message(header={"status": messages.CLOSE}).SerializeToString())
                self._process.child.wait(QUIT_SECONDS)
        self._release()

    def _send(self, content: Mapping[str, object]) -> None:
        self._server.replies.put(Message(header={"status": messages.OK}, input=content).SerializeToString())

    def _polls(self) -> Iterator[None]:
        """Yields once for each look at the build, until the time limit is spent."""
        left = self._timeout
        while left > 0:
            before = time.monotonic()
            yield
            left -= min(time.monotonic() - before, SUSPENDED_SECONDS)

    def _receive(self, polls: Iterator[None], starting: bool = False) -> Any:
        when = " as it started" if starting else ""
        for _ in polls:
            try:
                message = Message.FromString(self._server.calls.get(timeout=POLL_SECONDS))
            except queue.Empty:
                if ending := self._process.ending():
                    raise self._failure(f"{ending}{when}.") from None
            except DecodeError:
                raise self._failure(f"sent a message that cannot be read. {NEEDED}") from None
            else:
                if message.header.status != messages.OK:
                    raise self._failure(f"quit{when}.")
                return message.output
        silence = f"did not answer within {self._timeout:g} s{when}. If it is only slow, raise its timeout."
        raise self._failure(f"{silence} {NEEDED}" if starting else silence)

    def _failure(self, what: str) -> EnvError:
        return EnvError(f"{self._name} {what}{self._process.last_output()}")

    @contextlib.contextmanager
    def _released_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:  # Ctrl-C too, after which calls and replies would be out of step
            self._release()
            raise
