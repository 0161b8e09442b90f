"""The random generators that simulators draw from besides `self.np_random`."""

import contextlib
import random
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

Generator = np.random.Generator | np.random.RandomState | random.Random | ModuleType

GLOBAL = (random, np.random)
KINDS = (np.random.Generator, np.random.RandomState, random.Random)


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002


def held_by(owner: object) -> list[Generator]:
    """The generators among the attributes of an environment, a class or a module."""
    return [value for value in getattr(owner, "__dict__", {}).values() if type(value) in KINDS]


def shared_by(env: object) -> list[Generator]:
    """The generators that all copies of an environment reach: global ones, its module's and its class's."""
    return [*GLOBAL, *held_by(sys.modules.get(type(env).__module__)), *held_by(type(env))]


def states_of(generators: Sequence[Generator]) -> list[object]:
    states: list[object] = []
    for generator in generators:
        if isinstance(generator, np.random.Generator):
            states.append(generator.bit_generator.state)
        else:
            states.append(generator.getstate() if hasattr(generator, "getstate") else generator.get_state())
    return states


def set_states(generators: Sequence[Generator], states: Sequence[Any]) -> None:
    for generator, state in zip(generators, states, strict=True):
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = state
        elif hasattr(generator, "setstate"):
            generator.setstate(state)
        else:
            generator.set_state(state)


@contextlib.contextmanager
def kept(generators: Sequence[Generator] = GLOBAL) -> Iterator[None]:
    """Whatever is drawn in here leaves no trace."""
    states = states_of(generators)
    try:
        yield
    finally:
        set_states(generators, states)


class CallersGenerators:
    """Sets the program's global generators aside while environments use them, and gives them back."""

    def __init__(self) -> None:
        self._states = states_of(GLOBAL)

    def give_back(self) -> None:
        set_states(GLOBAL, self._states)

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """For the program's own code, such as a callback, whose draws must not change the run."""
        with kept():
            self.give_back()
            yield
            self._states = states_of(GLOBAL)
