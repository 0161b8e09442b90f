"""Finding where numbers first stopped being finite, and whose fault that was."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from matinee.algorithms.learner import Rollout
from matinee.errors import Diverged, EnvError
from matinee.spaces import Spaces
from matinee.storage.policy_file import weights_by_name
from matinee.training.trainer import Trace

ADVICE = "Try a lower learning rate."


def find(spaces: Spaces, rollout: Rollout) -> Array:
    """The first bad row of a compiled environment's rollout, and its column in `explain`, or (−1, −1)."""
    obs, masks = rollout.obs[: len(rollout.next_obs)], rollout.obs[len(rollout.next_obs) :]
    columns = [*obs, rollout.action, *rollout.next_obs, rollout.reward]
    rows = rollout.reward.size
    edges = np.cumsum(spaces.actions.counts)[:-1]
    stuck = [
        ~jnp.stack([each.any(-1) for each in jnp.split(mask, edges, -1)]).all(0).ravel() for mask in masks
    ]

    def locate() -> Array:
        bad = jnp.stack([*(~jnp.isfinite(x).reshape(rows, -1).all(1) for x in columns), *stuck], axis=1)
        return jnp.where(bad.any(), jnp.stack(jnp.divmod(bad.argmax(), bad.shape[1])), -1).astype(jnp.int32)

    # One sum tells that all is well, which it nearly always is.
    total = sum(x.sum() for x in columns if jnp.issubdtype(x.dtype, jnp.floating))
    well = jnp.isfinite(total) & ~jnp.array([each.any() for each in stuck], bool).any()
    found: Array = jax.lax.cond(well, lambda: jnp.full(2, -1, jnp.int32), locate)
    return found


def explain(
    found: np.ndarray, spaces: Spaces, shape: tuple[int, ...], steps: int
) -> tuple[int, Exception] | None:
    """The first rollout in which `find` found something, and the error. They follow `steps` transitions."""
    if found[:, 0].max() < 0:
        return None
    rollout = int((found[:, 0] >= 0).argmax())
    (row, column), (length, num_envs) = found[rollout].tolist(), shape
    step, slot = divmod(steps + rollout * length * num_envs + row, num_envs)
    obs = [f"observation{part.label} is not finite" for part in spaces.observations.parts]
    cause = [*obs, None, *obs, "reward is not finite", "action mask allows nothing"][column]
    if cause is None:
        return rollout, Diverged(
            f"Training diverged: an action is not finite at step {step * num_envs:,}. {ADVICE}"
        )
    return rollout, EnvError(f"Environment {slot} failed at its step {step + 1:,}. The {cause}.")


def check(trace: Trace, steps: np.ndarray) -> None:
    """Raise the earliest fault of a trace, whose rollouts end at these `steps`."""
    earliest = [] if trace.fault is None else [trace.fault]
    for name, column in trace.metrics.items():
        if not (finite := np.isfinite(column)).all():
            earliest.append((int(finite.argmin()), _diverged(name, steps[finite.argmin()])))
    if earliest:
        raise min(earliest, key=lambda fault: fault[0])[1]
    if not np.isfinite(np.concatenate([leaf.ravel() for leaf in trace.policy.leaves])).all():
        weights = weights_by_name(*trace.policy.weights)
        raise _diverged(
            next(name for name, leaf in weights.items() if not np.isfinite(leaf).all()), steps[-1]
        )


def _diverged(name: str, step: int) -> Diverged:
    return Diverged(f"Training diverged: {name} is not finite at step {step:,}. {ADVICE}")
