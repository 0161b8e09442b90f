"""Checking that copies of a simulator leave each other alone. A wrapped C or Fortran model often does not."""

import contextlib
import itertools
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Literal

import cloudpickle
import numpy as np

from matinee.aliases import GymEnv
from matinee.envs import generators
from matinee.envs.adapters.env_list import EnvList, refuse_shared
from matinee.envs.adapters.old_gym import simulator_in
from matinee.envs.random_play import random_steps
from matinee.errors import EnvError, UsageError
from matinee.runtime.processes import Worker, WorkerDied
from matinee.spaces import Spaces

FEWEST_STEPS, MOST_STEPS = 16, 256  # between these, it plays to the end of an episode

# "unknown" is a simulator that never repeats itself, so that no test can tell.
Copies = Literal["independent", "shared", "unknown"]


def look_at_copies(make: Callable[[], Any], spaces: Spaces) -> Copies:
    """Play one seed alone, and again in turns with another copy. The copies are closed afterwards."""
    with contextlib.ExitStack() as stack:

        def copy() -> GymEnv:
            env: GymEnv = make()
            stack.callback(_close, env)
            return env

        first = copy()
        try:
            neighbour = copy()
        except UsageError:  # the first holds a port, a licence or a lock
            return "shared"
        refuse_shared([first, neighbour])
        try:
            start = generators.states_of(_generators(first))
            alone = _play(first, spaces, start)
        except EnvError:
            return "independent"
        with contextlib.suppress(EnvError):
            if _play(first, spaces, start, neighbour) == alone:
                return "independent"
        with contextlib.suppress(EnvError, UsageError):
            if _play(first, spaces, start) == alone:
                return "shared"
            # It carries something over from one episode to the next, such as its place in a data set.
            # New copies may still start alike.
            second, third = copy(), copy()
            start = generators.states_of(_generators(second))
            if _play(second, spaces, start) == _play(third, spaces, start, neighbour):
                return "independent"
        return "unknown"


def _close(env: GymEnv) -> None:
    with contextlib.suppress(Exception):  # the copies that train will report it
        env.close()


def _generators(env: GymEnv) -> list[generators.Generator]:
    """Those that `reset(seed=...)` may not reach. It sets `_np_random` anew, which is therefore left out."""
    simulator = simulator_in(env)
    reseeded = getattr(simulator, "_np_random", None)
    own = [each for each in generators.held_by(simulator) if each is not reseeded]
    return [*generators.shared_by(simulator), *own]


def _play(env: GymEnv, spaces: Spaces, start: list[object], neighbour: GymEnv | None = None) -> list[bytes]:
    """What some steps give, with the neighbour's steps between them."""
    if len(_generators(env)) == len(start):
        generators.set_states(_generators(env), start)
    others = itertools.repeat(None) if neighbour is None else random_steps(EnvList([neighbour], spaces), 1)
    steps = itertools.islice(random_steps(EnvList([env], spaces), 0), MOST_STEPS)
    shown, has_ended = [], False
    for count, step in enumerate(steps, 1):
        arrays = *step.obs, step.reward, step.terminated, step.truncated
        shown += [np.asarray(array).tobytes() for array in arrays]
        with generators.kept(generators.shared_by(simulator_in(env))):  # sharing these does no harm
            next(others)
        has_ended |= bool(step.terminated[0] or step.truncated[0])
        if has_ended and count >= FEWEST_STEPS:
            break
    return shown


def look_in_worker(make: Callable[[], Any], spaces: Spaces) -> Copies:
    """The same in another process, which is all that a simulator that crashes can take with it."""
    try:
        pickled = cloudpickle.dumps((make, spaces))
    except Exception:  # then it can only ever run here
        return look_at_copies(make, spaces)
    with contextlib.closing(Worker(_serve, pickled)) as worker:
        try:
            verdict: Copies = worker.receive()
        except WorkerDied:
            return "independent"
    return verdict


def _serve(pipe: Connection, pickled: bytes) -> None:
    with contextlib.suppress(Exception):
        pipe.send(look_at_copies(*cloudpickle.loads(pickled)))
