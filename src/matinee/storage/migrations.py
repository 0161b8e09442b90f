"""Reading files of format 1 as today's. Their policies act exactly as they did."""

import math
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np

from matinee.algorithms.horizon import Horizon
from matinee.algorithms.scaling import LONGEST_STRETCH, SHORTEST_STRETCH, STRETCHES, Monitors
from matinee.aliases import Json
from matinee.config.off_policy import LOWEST_ENTROPY, SAC
from matinee.ops.extreme_rewards import NO_LIMIT, RewardMonitor
from matinee.ops.outliers import ObservationMonitor
from matinee.spaces import Findings, Spaces
from matinee.storage.arrays import to_arrays

Tensors = dict[str, np.ndarray]


def settings_from_1(settings: Json) -> Json:
    changed = dict(settings)
    if changed.get("layer_norm") and str(changed.get("network")).startswith("custom:"):
        changed["layer_norm"] = False  # it had no effect on a torso of the user's
    if "replay_size" in changed:
        changed["lane_updates"] = 0  # it goes on in the order in which it began
        changed |= {"actor_layer_norm": False, "unit_weights": False, "amplify_actions": False}
    if "target_entropy" in changed:
        changed |= {"soft_values": True, "choice_entropy": SAC.choice_entropy}  # it had no choices
    if isinstance(changed.get("target_entropy"), float):
        changed["target_entropy"] = max(changed["target_entropy"], LOWEST_ENTROPY)
    return changed


def spaces_from_1(data: Json) -> Json:
    """Nothing was looked at, and an action's bound counted as none if it was round and 1e9 or more."""
    spaces = Spaces.from_data({**data, "findings": vars(Findings())})
    boxes = [part.space for part in spaces.actions.parts if not part.categories]
    is_none = np.zeros(spaces.actions.num_amounts, bool)
    for side in ("low", "high"):
        size = np.abs(np.concatenate([[], *(getattr(box, side).ravel() for box in boxes)])).clip(1, 1e30)
        is_round = np.isclose(size, 10 ** np.log10(size).round(), rtol=1e-6)
        is_round |= np.isclose(size, 2 ** np.log2(size).round(), rtol=1e-6)
        is_none |= (size >= 0.99e9) & is_round
    units = dict.fromkeys(np.flatnonzero(is_none).tolist(), 1.0)
    return {**data, "findings": vars(Findings(units=units))}


def normalizers_from_1(tensors: Mapping[str, np.ndarray], prefix: str) -> Tensors:
    """The tensors, of which those under `prefix` are the normalisers'."""
    changed = dict(tensors)
    for name in [name for name in tensors if name.startswith(prefix) and name.endswith(".seen")]:
        moments, (high, low) = name.removesuffix("seen"), changed.pop(name).tolist()
        changed[moments + "size"] = np.full_like(changed[moments + "mean"], high * 2**32 + low)
    if prefix + "observations.mean" in changed:
        # With no extremes, nothing is squeezed, and features are clipped as they were.
        for end in ("lowest", "highest"):
            changed[f"{prefix}observations.{end}"] = changed[prefix + "observations.mean"].copy()
        for field in ("mean", "unit", "variance", "size"):
            changed[f"{prefix}observations.moments.{field}"] = changed.pop(f"{prefix}observations.{field}")
    if prefix + "income.all_steps.mean" in changed:
        for field in ("mean", "unit", "variance", "size"):
            names = f"{prefix}income.all_steps.{field}", f"{prefix}income.inner_steps.{field}"
            changed[f"{prefix}income.moments.{field}"] = np.append(*map(changed.pop, names))
    if prefix + "returns.mean" in changed:
        for field, value in (("threshold", NO_LIMIT), ("cap", NO_LIMIT), ("factor", 1)):
            changed[f"{prefix}tempering.{field}"] = np.array(value, np.float32)
    return changed


def state_from_1(state: Mapping[str, np.ndarray], settings: Json, steps: int) -> Tensors:
    changed = {**state, **_new_monitors(state, settings, steps)}
    if "target_entropy" in settings:  # SAC's temperature was the last of the actor's weights, for Adam too
        learning = "training.algorithm.learning."
        changed[learning + "temperature_moments.count"] = state[learning + "actor_moments.count"]
        for moment in ("mu", "nu"):
            joined = state[f"{learning}actor_moments.{moment}"]
            changed[f"{learning}temperature_moments.{moment}"] = joined[-1:]
            changed[f"{learning}actor_moments.{moment}"] = np.append(joined[:-1], np.float32(0))
    return changed


def _new_monitors(state: Mapping[str, np.ndarray], settings: Json, steps: int) -> Tensors:
    """Monitors of outliers that have seen nothing, at the start of a stretch, and likewise a horizon."""
    mean = state.get("training.normalizers.observations.moments.mean")
    rollout_size = settings["num_envs"] * settings["rollout_steps"]
    before = min(max(steps // rollout_size, 1), STRETCHES * LONGEST_STRETCH)
    monitors = Monitors(
        None if mean is None else ObservationMonitor.empty(len(mean)),
        RewardMonitor.empty() if settings["normalize_rewards"] else None,
        rollout=jnp.int32(0),
        rollouts=jnp.int32(max(before // STRETCHES, math.ceil(SHORTEST_STRETCH / rollout_size))),
        before=jnp.int32(before),
        period=jnp.float32(0),
    )
    return to_arrays({"training": {"watch": monitors, "horizon": Horizon.empty(settings["num_envs"])}})
