"""Measuring a policy's return."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from matinee.config.settings import COUNT, SEED, Setting
from matinee.envs.batch import Batch
from matinee.envs.source import Backend, EnvLike, open_env
from matinee.errors import UsageError
from matinee.networks.observations import Parts
from matinee.training.policy import Policy

MAX_ENVS = 16  # played together, so that one call of the network serves them all


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """The undiscounted return and the length of each episode."""

    returns: np.ndarray
    lengths: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% confidence interval of the mean. One episode bounds nothing."""
        from scipy.special import stdtrit  # slow to import

        count = len(self.returns)
        if count == 1:
            return -math.inf, math.inf
        margin = float(stdtrit(count - 1, 0.975) * self.returns.std(ddof=1) / math.sqrt(count))
        return self.mean - margin, self.mean + margin

    def __repr__(self) -> str:
        low, high = self.interval
        spread = f" (95% interval {low:.5g} to {high:.5g})" if math.isfinite(low) else ""
        return f"mean return {self.mean:.5g}{spread} over {len(self.returns)} episodes"


def evaluate(
    policy: Callable[[Any], Any],
    env: EnvLike,
    episodes: int = 100,
    seed: int = 0,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    backend: Backend = "gymnasium",
    max_steps: int = 100_000,
) -> Evaluation:
    """Play `episodes` episodes with a policy, or with any function from an observation to an action.

    An id means Gymnasium's own environment, not its compiled twin, unless `backend` says otherwise.
    An episode that lasts `max_steps` is cut there, with a warning.
    """
    if not callable(policy):
        raise UsageError(f"evaluate needs a policy such as run.policy, not a {type(policy).__name__}.")
    episodes, seed = COUNT.check("episodes", episodes), SEED.check("seed", seed)
    max_steps = Setting(low=1, type=int).check("max_steps", max_steps)
    with open_env(env, env_kwargs, backend) as source:
        # A plain function may keep memory between calls, so it gets one episode at a time.
        width = -(-episodes // -(-episodes // MAX_ENVS)) if isinstance(policy, Policy) else 1
        envs = source.batch(source.own_count or width)
        return _play(envs, _batched(policy, envs), episodes, np.random.SeedSequence([seed, 1]), max_steps)


def _batched(policy: Callable[[Any], Any], envs: Batch) -> Callable[[Parts], np.ndarray]:
    observations, actions = envs.spaces.observations, envs.spaces.actions
    if isinstance(policy, Policy):
        if not policy.spaces.fits(envs.spaces):
            raise UsageError(
                f"The policy maps {policy.observation_space} to {policy.action_space}, but the "
                f"environment has {observations.space} and {actions.space}."
            )
        return lambda parts: np.asarray(policy(observations.join(parts)))

    def act(parts: Parts) -> np.ndarray:
        chosen = [policy(observations.join(tuple(part[slot] for part in parts))) for slot in range(envs.size)]
        try:
            shaped = np.array(chosen).reshape(envs.size, *actions.space.shape or ())
            return shaped.astype(actions.space.dtype, casting="same_kind")
        except (TypeError, ValueError) as error:
            raise UsageError(f"The action {chosen[0]!r} does not fit the space {actions.space}.") from error

    return act


def _play(
    envs: Batch,
    act: Callable[[Parts], np.ndarray],
    episodes: int,
    seed: np.random.SeedSequence,
    max_steps: int,
) -> Evaluation:
    # Each environment's share is fixed beforehand: taking the first to finish would favour short episodes.
    left = (episodes + np.arange(envs.size)[::-1]) // envs.size
    returns, lengths = np.zeros(envs.size), np.zeros(envs.size, int)
    finished: list[tuple[float, int]] = []
    obs = envs.reset(seed)
    cut = 0
    while left.any():
        step = envs.step(act(obs))
        obs = step.obs
        returns += step.reward
        lengths += step.valid
        done = step.terminated | step.truncated
        # One environment of a batch cannot be reset alone, so one that is cut waits until all are.
        ending = (done | (lengths == max_steps)) & (lengths <= max_steps) & (left > 0)
        if ending.any():
            finished += zip(returns[ending], lengths[ending], strict=True)
            left -= ending
            cut += int((ending & ~done).sum())
        returns[done], lengths[done] = 0, 0
        if cut and (lengths[left > 0] >= max_steps).all():
            obs, returns[:], lengths[:] = envs.reset(seed.spawn(1)[0]), 0, 0
    if cut:
        warnings.warn(
            f"{cut} of {episodes} episodes did not end, and were cut at {max_steps:,} steps.", stacklevel=3
        )
    return Evaluation(*(np.array(column) for column in zip(*finished, strict=True)))
