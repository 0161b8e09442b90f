"""Rollouts from Python environments: a host loop around a compiled `act`."""

import functools
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from matinee.algorithms.learner import Learner, Rollout
from matinee.envs.compiled import restart
from matinee.envs.infos import InfoTally
from matinee.envs.vector import VectorEnvironment
from matinee.errors import Diverged
from matinee.networks.normalizers import Normalizers
from matinee.runtime import devices
from matinee.runtime.packing import Layout
from matinee.spaces import Parts
from matinee.training.collector import write_row
from matinee.training.program import Program, TrainingState

TELL_EVERY_SECONDS = 1

Packed = list[Any]


class Acting(NamedTuple):
    """What stays the same through one rollout."""

    actor: Any
    normalizers: Normalizers
    noise: Any

    @classmethod
    def of(cls, learner: Learner[Any, Any], state: TrainingState, key: Array) -> "Acting":
        return cls(learner.actor(state.algorithm), state.normalizers, learner.draw_noise(key))


class Cursor(NamedTuple):
    """What changes from step to step."""

    row: Array
    carry: Any
    chosen: Any  # the rollout's actions and extras, which only learning needs, so they are fetched at its end


class Collected(NamedTuple):
    rollout: Rollout
    infos: list[np.ndarray]  # for each step, a row for each episode that it ended, if `log_info` asks
    scored: tuple[Any, Any]  # what adds to the logged returns, and where their episodes end


@functools.lru_cache(maxsize=devices.MOST_LOADED)
def _compile(program: Program, layout: Layout) -> Callable[..., Any]:
    def act(numbers: Array, acting: Packed, cursor: Cursor, obs: Parts, restarted: Array) -> tuple[Any, ...]:
        learner, (actor, normalizers, noise) = program.learner(numbers), layout.unpack(acting)
        carry = restart(restarted, learner.initial_carry(), cursor.carry)
        noise = jax.tree.map(lambda rows: rows[cursor.row], noise)
        action, carry, extras = learner.act(actor, carry, normalizers.features(obs), noise)
        row = (cursor.row + 1) % program.config.rollout_shape[0]
        cursor = Cursor(row, carry, write_row(cursor.chosen, cursor.row, (action, extras)))
        return program.spaces.actions.decode(action), cursor

    return devices.jit(act, donate_argnums=2)


def stack(rows: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *column: np.array(column), *rows)


class Stepper:
    """Plays N environments from their first reset on. `numbers` and `cursor` are on the device that acts."""

    def __init__(
        self,
        program: Program,
        layout: Layout,
        numbers: Array,
        cursor: Cursor,
        envs: VectorEnvironment,
        log_info: Sequence[str],
        seed: np.random.SeedSequence,
    ) -> None:
        self._act, self._length = _compile(program, layout), program.config.rollout_shape[0]
        self._numbers, self._cursor, self._envs = numbers, cursor, envs
        self._restarted = np.ones(envs.size, bool)
        self._tally = InfoTally(log_info, envs.size) if log_info else None
        # A mask may come at any step, so one is always passed where it could.
        maskable = program.algorithm.USES_MASKS and envs.spaces.actions.counts
        self._no_mask = (np.ones((envs.size, envs.spaces.actions.num_logits), bool),) if maskable else ()
        self.masked = False  # whether one has come
        self._see(*envs.reset(seed))

    def _see(self, obs: Parts, mask: np.ndarray | None) -> None:
        if mask is None or not self._no_mask:
            self._obs = obs + self._no_mask
        else:
            self._obs, self.masked = (*obs, mask), True

    def collect(
        self,
        acting: Packed,
        steps: int,
        stopping: threading.Event,
        meanwhile: Callable[[int], None] = lambda steps: None,
    ) -> Collected:
        """The rollout that follows the run's first `steps` transitions."""
        envs, rows, infos, games = self._envs, [], [], []
        tell_at = time.monotonic() + TELL_EVERY_SECONDS
        for row in range(self._length):
            if time.monotonic() > tell_at:
                meanwhile(steps + row * envs.size)
                tell_at = time.monotonic() + TELL_EVERY_SECONDS
            if stopping.is_set():  # a slow simulator's rollout may take minutes
                raise KeyboardInterrupt
            sent, self._cursor = self._act(self._numbers, acting, self._cursor, self._obs, self._restarted)
            actions = envs.spaces.actions.to_numpy(sent)
            for part in actions:
                if part.dtype.kind == "f" and math.isnan(np.vdot(part, part)):
                    raise Diverged(f"Training diverged: an action is NaN after step {steps:,}.")
            next_obs, reward, terminated, truncated, valid, obs, mask, info, game = envs.step(actions)
            rows.append((self._obs, reward, terminated, truncated, next_obs, valid))
            done = terminated | truncated
            if game:
                games.append(game)
            if self._tally and info is not None:
                infos.append(self._tally.add(info, valid | done, game[1] if game else done))
            self._see(obs, mask)
            self._restarted = done | ~valid
        obs, *outcomes = stack(rows)
        rollout = Rollout(obs, *jax.tree.map(np.array, self._cursor.chosen), *outcomes)
        return Collected(rollout, infos, stack(games) if games else (rollout.reward, rollout.done))
