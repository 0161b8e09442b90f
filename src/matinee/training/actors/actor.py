"""One actor: environments of its own, played with the weights that it is sent."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import jax
import numpy as np
from jax import Array

from matinee.algorithms.learner import Learner
from matinee.config.base import Config
from matinee.envs.source import Source
from matinee.errors import MatineeError, RunError, import_extra
from matinee.runtime import devices
from matinee.runtime.packing import Layout
from matinee.runtime.ray.parcel import kept_warnings
from matinee.spaces import Spaces
from matinee.training.host_collector import acting_cpu, acting_setup
from matinee.training.plan import Plan
from matinee.training.program import Program
from matinee.training.stepper import Collected, Packed, Stepper

Opener = Callable[[], contextlib.AbstractContextManager[Source]]


class Recipe(NamedTuple):
    config: Config
    learner: type[Learner[Any, Any]]
    open_env: Opener
    spaces: Spaces  # the learner's, so that every actor reads observations alike


class Order(NamedTuple):
    acting: Packed  # the learner's latest
    steps: int  # that the run has made
    rollouts: int
    seed: np.random.SeedSequence  # for an actor that is only starting


class Segment(NamedTuple):
    """Rollouts that follow one another."""

    rollouts: list[Collected]
    is_first: bool  # since a reset, and so it goes on from nothing
    warnings: list[str]


@functools.partial(devices.jit, static_argnums=(0, 1))
def _with_new_noise(program: Program, layout: Layout, numbers: Array, acting: Packed, seed: Array) -> Packed:
    noise = program.learner(numbers).draw_noise(jax.random.wrap_key_data(seed, impl="philox4x32"))
    return layout.pack(layout.unpack(acting)._replace(noise=noise))


class Actor:
    """It starts with its first order, so that a replacement needs no other treatment."""

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._stepper: Stepper | None = None

    def collect(self, luggage: list[Any], order: Order, afresh: bool) -> Segment | MatineeError:
        """`luggage` refers to a parcel and a pickled recipe. Being in a list, they are fetched only once."""
        if afresh:
            self.close()
        is_first = self._stepper is None
        try:
            with kept_warnings() as warned:
                stepper = self._stepper = self._stepper or self._start(luggage, order.seed)
                weights, never = devices.put(order.acting, self._device), threading.Event()
                seeds = self._rng.integers(2**32, size=(order.rollouts, 2), dtype=np.uint32)
                rollouts = [stepper.collect(self._noisy(weights, seed), order.steps, never) for seed in seeds]
        except MatineeError as error:
            return error
        except Exception as error:
            return RunError(f"{type(error).__name__}: {error}")
        return Segment(rollouts, is_first, warned)

    def _start(self, luggage: list[Any], seed: np.random.SeedSequence) -> Stepper:
        parcel, recipe = import_extra("ray", "ray").get(luggage)
        parcel.unpack()
        config, Learner.REGISTRY[type(config)], open_env, spaces = cloudpickle.loads(recipe)
        source = self._stack.enter_context(open_env())
        source.spaces = spaces
        plan, (env_seed, noise_seed) = Plan.of(config, spaces), seed.spawn(2)
        (layout, cursor), self._device = acting_setup(plan), acting_cpu(plan)
        numbers, cursor = devices.put((plan.numbers, cursor), self._device)
        self._noisy = functools.partial(_with_new_noise, plan.program, layout, numbers)
        self._rng = np.random.default_rng(noise_seed)
        envs = source.vector(config.rollout_shape[1])
        return Stepper(plan.program, layout, numbers, cursor, envs, source.log_info, env_seed)

    def answer(self) -> None:
        """Shows that the actor can be reached again."""

    def close(self) -> None:
        self._stepper = None
        self._stack.close()
