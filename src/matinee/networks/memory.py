"""The gated recurrent unit (Cho et al. 2014), which gives a policy memory."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.networks.layers import Linear, Rng, orthogonal

LONGEST_START = 100  # steps; the units start out forgetting at rates from 1 down to 1 in this many


class Past(NamedTuple):
    """What the acting policy remembered as each step of some sequences began. Time is the first axis."""

    memory: Array
    fresh: Array  # True where a step does not follow the one before, and so starts from its own `memory`


Memory = Array | Past | None


class GRU(eqx.Module):
    from_input: Linear
    from_memory: Linear

    def __init__(self, rng: Rng, inputs: int, size: int) -> None:
        # Spread over so many gates, a few inputs would barely move the memory, and a policy would settle
        # before it counted. This gain drives each gate about as hard as one feature varies.
        gain = max(3 * size / inputs, 1) ** 0.5
        self.from_input = Linear(rng, inputs, 3 * size, orthogonal(gain))
        self.from_memory = Linear(rng, size, 3 * size, orthogonal(1.0))
        # With gates half open, a cue would fade before any reward could show its worth
        # (Tallec and Ollivier 2018).
        np.asarray(self.from_input.bias)[:size] = np.linspace(0, np.log(LONGEST_START), size)

    @property
    def size(self) -> int:
        return int(self.from_memory.weight.shape[0])

    def __call__(self, x: Array, memory: Memory) -> Array:
        """The memory after a step, or after each step of the sequences that have this `Past`."""
        driven = self.from_input(x)  # for all steps at once
        if not isinstance(memory, Past):
            return self._step(driven, jnp.zeros_like(driven[..., : self.size]) if memory is None else memory)

        def step(running: Array, row: tuple[Array, Past]) -> tuple[Array, Array]:
            driven, (stored, fresh) = row
            running = self._step(driven, jnp.where(fresh[..., None], stored, running))
            return running, running

        return jax.lax.scan(step, memory.memory[0], (driven, memory))[1]

    def _step(self, driven: Array, memory: Array) -> Array:
        (keep_x, reset_x, new_x), (keep_m, reset_m, new_m) = (
            jnp.split(gates, 3, axis=-1) for gates in (driven, self.from_memory(memory))
        )
        keep, reset = jax.nn.sigmoid(keep_x + keep_m), jax.nn.sigmoid(reset_x + reset_m)
        return keep * memory + (1 - keep) * jnp.tanh(new_x + reset * new_m)
