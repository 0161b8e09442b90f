"""The rules by which "auto" picks an algorithm and its settings.

They read the spaces, the budget and a seeded look at the environment, and never its name or a clock. The
budget stands for what a step costs: whoever asks for few steps gets more learning from each.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from matinee.aliases import Json
from matinee.config.base import Config
from matinee.config.off_policy import SAC
from matinee.config.on_policy import PPO
from matinee.config.settings import setting_named, settings_of
from matinee.envs.goals import has_goals
from matinee.envs.source import Source
from matinee.errors import UsageError
from matinee.networks.encoder import Encoder
from matinee.spaces import Spaces

USUAL_BUDGET = 100_000
CHEAP_STEPS = 2_000_000  # a budget so large that steps must be cheap
CHEAP_IMAGES = 200_000  # the same where each update has convolutions
MANY_ENVS = 256
ONE_UPDATE_A_STEP = 20_000  # at this budget. Updates grow with the square root of the budget.
MOST_REPLAY_RATIO = 4.0
FASTEST_RATE, FEW_UPDATES = 2e-3, 20_000
TAU_PER_STEP, LEAST_TAU, MOST_TAU = 0.01, 0.005, 0.03
PPO_ROLLOUTS = 100  # that a small budget is cut into, within these limits:
SMALLEST_ROLLOUT, FEWEST_ROLLOUT_STEPS = 256, 16
REPLAY_BYTES = 2**30
WIDTHS = ((8, 64), (512, 128), (math.inf, 256))  # up to so many inputs and outputs, layers this wide


class Picked(NamedTuple):
    config: Config
    reasons: list[str]


def pick(source: Source, own_count: int | None, given: Mapping[str, Any]) -> Picked:
    """`given` are the user's settings, which stand. `own_count` is the environment's count, if it has one."""
    given = {name: setting_named(name, SAC, PPO).check(name, value) for name, value in given.items()}
    steps, num_envs = given.get("steps", USUAL_BUDGET), own_count or given.get("num_envs")
    spaces = source.spaces.seen_by(
        given.get("network", "auto"), given.get("critic_only"), given.get("frames")
    )
    kind, why = _algorithm(source, spaces, steps, num_envs, given)
    settings: Json = {"steps": steps}
    reasons = [f"{kind.__name__}, as {why}"]
    if "hidden" not in given:
        size = Encoder(None, spaces.observations.shared_view).size + spaces.actions.size
        width = next(width for most, width in WIDTHS if size <= most)
        settings["hidden"] = width, width
        reasons.append(f"layers {width} wide, for {size:,} inputs and outputs")
    if kind is SAC:
        settings |= _for_sac(source, spaces, steps, given, reasons)
    else:
        settings |= _for_ppo(source, steps, num_envs or PPO.USUAL_ENVS, given, reasons)
    return Picked(kind(**settings | given), reasons)


def _algorithm(
    source: Source, spaces: Spaces, steps: int, num_envs: int | None, given: Mapping[str, Any]
) -> tuple[type[PPO] | type[SAC], str]:
    only_ppo = [name for name in given if name not in settings_of(SAC)]
    only_sac = [name for name in given if name not in settings_of(PPO)]
    if only_ppo and only_sac:
        raise UsageError(
            f"auto picks one algorithm, but {only_ppo[0]} is a setting of PPO and {only_sac[0]} of SAC."
        )
    if only_sac or only_ppo:
        return SAC if only_sac else PPO, f"only it has the setting {[*only_sac, *only_ppo][0]}"
    if not spaces.actions.bounded.all():
        return PPO, "the actions have no real bounds"
    if given.get("network") == "gru" or source.signals.is_blind:
        return PPO, "only it can have a memory"
    if (num_envs or 0) >= MANY_ENVS:
        return PPO, f"{num_envs:,} environments make steps cheap"
    if steps >= (CHEAP_IMAGES if spaces.observations.images else CHEAP_STEPS):
        return PPO, f"{steps:,} steps are too many to be worth replaying"
    return SAC, f"replay gets the most from {steps:,} steps"


def _for_ppo(source: Source, steps: int, num_envs: int, given: Mapping[str, Any], reasons: list[str]) -> Json:
    """`reasons` gains those for these settings, here and in `_for_sac`."""
    settings: Json = {"lr_decay": 0.9}
    if source.signals.is_blind and "network" not in given:
        settings["network"] = "gru"
        reasons.append("a GRU, as the observation never changed")
    size = max(steps // PPO_ROLLOUTS, SMALLEST_ROLLOUT)
    if size < PPO.USUAL_ROLLOUT and not given.keys() & {"batch_size", "rollout_steps"}:
        settings |= {"rollout_steps": max(size // num_envs, FEWEST_ROLLOUT_STEPS), "batch_size": 64}
        reasons.append("short rollouts, as the budget is small")
    return settings


def _for_sac(
    source: Source, spaces: Spaces, steps: int, given: Mapping[str, Any], reasons: list[str]
) -> Json:
    relabels = has_goals(source.first, spaces) and given.get("hindsight") != 0
    # Each step then stands for many, one for each goal.
    replay_ratio = min(math.sqrt(ONE_UPDATE_A_STEP / steps) * (2 if relabels else 1), MOST_REPLAY_RATIO)
    replay_ratio = max(round(replay_ratio / (4 if spaces.observations.images else 1), 2), 0.01)
    if "replay_ratio" not in given:
        reasons.append(f"{replay_ratio:g} updates a step, for this budget")
    most_rows = max(REPLAY_BYTES // (2 * spaces.observations.nbytes), 10_000)
    # As usual in stochastic optimisation, the rate falls with the square root of the number of updates.
    critic_lr = round(FASTEST_RATE * min(math.sqrt(FEW_UPDATES / (replay_ratio * steps)), 1), 5)
    settings: Json = {
        "replay_ratio": replay_ratio,
        "replay_size": min(SAC.replay_size, most_rows),
        "warmup_steps": min(steps // 15, 2000),
        # Many updates a step carry values back by themselves, and longer sums would only add noise.
        "n_step": 1 if steps <= ONE_UPDATE_A_STEP else 3,
        "actor_delay": 2,
        "actor_lr": critic_lr / 2,
        "critic_lr": critic_lr,
        "lr_decay": 0.9,
        # Targets that moved as far with each of many updates would follow the noise of few steps.
        "tau": min(max(round(TAU_PER_STEP / replay_ratio, 3), LEAST_TAU), MOST_TAU),
        "target_entropy": -0.5,
    }
    if relabels:
        # Old steps serve other goals as well as new ones do, and an agent must first chance to move things.
        settings |= {"n_step": 1, "recency": None, "target_entropy": 0.2, "batch_size": 256}
        settings["warmup_steps"] = max(settings["warmup_steps"], min(steps // 40, 10_000))
        reasons.append("hindsight, even replay and wide exploration, as the environment has goals")
    elif source.signals.is_sparse:
        settings |= {"noise": "ou", "ou_theta": 0.05, "n_step": 5, "warmup_steps": min(steps // 6, 20_000)}
        reasons.append("correlated noise and a long warm-up, as the rewards gave nothing to follow")
    return settings
