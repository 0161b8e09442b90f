"""When updates are due: `replay_ratio` for each transition after the warm-up."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

LOG_EVERY = 100  # transitions at least between rows of diagnostics, however short the rollouts


class Schedule(NamedTuple):
    warmup_left: Array
    credit: Array  # the fraction of an update that is still owed
    until_log: Array

    @classmethod
    def start(cls, warmup_steps: int) -> Self:
        return cls(jnp.int32(warmup_steps), jnp.float32(0), jnp.int32(0))

    def after(self, transitions: Array, replay_ratio: float) -> tuple[Schedule, Array, Array]:
        """Also returns how many updates these transitions earn, and whether to log their diagnostics."""
        credit = self.credit + replay_ratio * jnp.maximum(transitions - self.warmup_left, 0)
        due = (credit + 1e-3).astype(jnp.int32)  # 400 × 0.025 must be 10, however float32 rounds it
        logged = (due > 0) & (self.until_log <= transitions)
        until_log = jnp.where(logged, LOG_EVERY, jnp.maximum(self.until_log - transitions, 0))
        return Schedule(jnp.maximum(self.warmup_left - transitions, 0), credit - due, until_log), due, logged
