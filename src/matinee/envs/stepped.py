"""Compiled environments stepped from Python, for evaluation."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array

from matinee.envs import compiled
from matinee.envs.batch import Batch, Step
from matinee.envs.compiled import CompiledEnv, Outcome, Slots
from matinee.networks.observations import Parts
from matinee.networks.spaces import Spaces


@eqx.filter_jit
def _start(env: CompiledEnv, seeds: np.ndarray) -> tuple[tuple[Slots, Array], Any]:
    keys = jax.vmap(jax.random.key)(seeds)
    slots = compiled.start(env, keys)
    return (slots, jax.random.fold_in(keys[0], 1)), jax.vmap(env.observe)(slots.state)


@eqx.filter_jit
def _step(
    env: CompiledEnv, running: tuple[Slots, Array], actions: Array
) -> tuple[tuple[Slots, Array], Outcome, Any]:
    slots, key = running
    next_keys, step_keys, reset_keys = jax.random.split(key, (3, len(actions)))
    slots, outcome = compiled.advance(env, slots, actions, step_keys)
    slots = compiled.restart(outcome.terminated | outcome.truncated, compiled.start(env, reset_keys), slots)
    return (slots, next_keys[0]), outcome, jax.vmap(env.observe)(slots.state)


class CompiledBatch(Batch):
    def __init__(self, env: CompiledEnv, size: int) -> None:
        super().__init__(Spaces(env.observation_space, env.action_space), size)
        self.env = env

    def _reset(self, seeds: list[int]) -> Parts:
        self._running, obs = _start(self.env, np.array(seeds, np.uint32))
        return self._read(obs, (self.size,))

    def _step(self, actions: np.ndarray) -> Step:
        self._running, outcome, obs = _step(self.env, self._running, actions)
        return Step(
            self._read(outcome.next_obs, (self.size,)),
            np.array(outcome.reward, np.float64),
            np.array(outcome.terminated),
            np.array(outcome.truncated),
            np.ones(self.size, bool),
            self._read(obs, (self.size,)),
        )
