"""Reading observations inside JAX's transformations, where they have shapes but no values to check."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from matinee.errors import UsageError
from matinee.spaces import Parts, Spaces
from matinee.spaces.observations import wrong_shape


def is_traced(*values: object) -> bool:
    for value in values:
        if value is None or type(value) is np.ndarray:  # the usual ones, which must be quick
            continue
        if isinstance(value, Mapping | tuple):
            if is_traced(*(value.values() if isinstance(value, Mapping) else value)):
                return True
        elif isinstance(value, jax.core.Tracer):
            return True
    return False


def read_in_jax(spaces: Spaces, obs: object) -> tuple[Parts, tuple[int, ...]]:
    """The parts, and their batch shape."""
    layout, parts = spaces.observations, []
    try:
        arrays = [jnp.asarray(array) for array in layout.split(obs)]
    except (LookupError, TypeError) as error:
        raise UsageError(f"The observation {obs!r:.300} does not fit the space {layout.space}.") from error
    batch_shape = arrays[0].shape[: max(arrays[0].ndim - len(layout.parts[0].shape), 0)]
    for array, part in zip(arrays, layout.parts, strict=True):
        if array.shape != batch_shape + part.shape:
            raise wrong_shape(part, array.shape)
        parts.append((array if part.origin is None else array - part.origin).astype(part.dtype))
    return tuple(parts), batch_shape
