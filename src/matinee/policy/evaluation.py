"""Measuring a policy's return."""

import contextlib
import dataclasses
import functools
import inspect
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from matinee.config.options import Options
from matinee.config.settings import COUNT, SEED, STEP_LIMIT
from matinee.envs import generators
from matinee.envs.infos import InfoTally
from matinee.envs.look.observations import is_doubtful
from matinee.envs.source import Backend, EnvLike, Source, open_env
from matinee.envs.vector import VectorEnvironment
from matinee.errors import EnvError, UsageError
from matinee.policy.policy import Policy
from matinee.spaces import Parts, Spaces

MAX_ENVS = 16  # played together, so that one call of the network serves them all
MAX_STEPS = 100_000

# From observations, their masks, and which of them begin an episode, to actions.
Act = Callable[[Parts, np.ndarray | None, np.ndarray], Parts]


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """The undiscounted return and the length of each episode."""

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # by the names in `log_info`

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def info_means(self) -> dict[str, float]:
        """Over the episodes that gave a value. For a flag such as `is_success`, that is its rate."""
        given = {name: values[~np.isnan(values)] for name, values in self.info.items()}
        return {name: float(values.mean()) if len(values) else math.nan for name, values in given.items()}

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
        logged = "".join(f"; mean {name} {mean:.5g}" for name, mean in self.info_means.items())
        return f"mean return {self.mean:.5g}{spread} over {len(self.returns)} episodes{logged}"


def evaluate(
    policy: Callable[[Any], Any],
    env: EnvLike,
    episodes: int = 100,
    seed: int = 0,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    backend: Backend = "gymnasium",
    workers: int = 0,
    max_steps: int = MAX_STEPS,
    sample: bool = False,
    log_info: Sequence[str] = (),
) -> Evaluation:
    """Play `episodes` episodes with a policy, or with any function from an observation to an action.

    An id means Gymnasium's own environment, not its compiled twin, unless `backend` says otherwise.
    An episode that lasts `max_steps` is cut there, with a warning. A function that has a parameter
    `mask` is given the environment's action mask, as one flag for each option. `sample` draws
    the actions, as training does, in place of the most likely ones. `log_info` is as in training.
    """
    if not callable(policy):
        raise UsageError(f"evaluate needs a policy such as run.policy, not a {type(policy).__name__}.")
    episodes, seed = COUNT.check("episodes", episodes), SEED.check("seed", seed)
    max_steps = STEP_LIMIT.check("max_steps", max_steps)
    options = Options(workers=workers, log_info=log_info)  # type: ignore[arg-type]
    if sample and not isinstance(policy, Policy):
        raise UsageError("sample needs a policy such as run.policy. A plain function makes its own draws.")
    with open_env(env, env_kwargs, backend, options.workers, options.log_info, (seed, 1)) as source:
        # A plain function may keep memory between calls, so it gets one episode at a time.
        envs = players(source, episodes if isinstance(policy, Policy) else 1, spaces_for(policy, source))
        rng = np.random.default_rng([seed, 4]) if sample else None
        return play(
            envs, policy, episodes, np.random.SeedSequence([seed, 1]), max_steps, rng, options.log_info
        )


@contextlib.contextmanager
def judging(
    training: Source, env: EnvLike | None, options: Options
) -> Iterator[Callable[[int], Callable[[Policy], float]]]:
    """From a run's seed to a function that scores its policies, always on the same episodes.

    It plays environments of its own: `env`, or more copies of the one that trains.
    """

    def score(seed: int, policy: Policy) -> float:
        # Many simulators draw from the global generators, and so would training afterwards.
        with generators.kept():
            try:
                return play(envs, policy, options.eval_episodes, np.random.SeedSequence([seed, 2])).mean
            except EnvError as error:
                error.add_note("That was in an evaluation, whose environments count their own steps.")
                raise

    with contextlib.ExitStack() as stack:
        if options.eval_every:
            with generators.kept():
                source = stack.enter_context(training.reopened() if env is None else open_env(env))
                source.refuse_sharing(training)
                if not source.declared.fits(training.spaces):
                    raise UsageError("eval_env must have the spaces of the environment that trains.")
                envs = players(source, options.eval_episodes, training.spaces)
        yield lambda seed: functools.partial(score, seed)


def spaces_for(policy: Callable[..., Any], source: Source) -> Spaces:
    """How to read an environment: as a policy's training did, or for a plain function without rounding."""
    theirs = source.declared
    if not isinstance(policy, Policy):
        return (source.spaces if is_doubtful(theirs) else theirs).exact()
    if not policy.spaces.fits(theirs):
        raise UsageError(
            f"The policy maps {policy.observation_space} to {policy.action_space}, but the "
            f"environment has {theirs.observations.space} and {theirs.actions.space}."
        )
    return policy.spaces


def players(source: Source, episodes: int, spaces: Spaces) -> VectorEnvironment:
    """Environments among which so many episodes share out evenly."""
    rounds = math.ceil(episodes / MAX_ENVS)
    size = math.ceil(episodes / rounds)
    return source.vector(source.count_for(1 if size == 1 else None) or size, spaces)


def batched(
    policy: Callable[..., Any], envs: VectorEnvironment, rng: np.random.Generator | None = None
) -> Act:
    """A policy or a plain function, acting for all of `envs`. With `rng`, a policy draws its actions."""
    if not isinstance(policy, Policy):
        return _one_by_one(policy, envs)
    memory = np.zeros((envs.size, policy.memory_size), np.float32) if policy.memory_size else None

    def act(obs: Parts, mask: np.ndarray | None, fresh: np.ndarray) -> Parts:
        nonlocal memory
        if memory is not None:
            memory[fresh] = 0
        actions, memory = policy.act_unchecked(obs if mask is None else (*obs, mask), memory, rng)
        return actions

    return act


def _one_by_one(function: Callable[..., Any], envs: VectorEnvironment) -> Act:
    observations, actions = envs.spaces.observations, envs.spaces.actions
    takes_mask = not inspect.isbuiltin(function) and "mask" in inspect.signature(function).parameters
    anything = np.ones(actions.num_logits, bool) if actions.counts else None

    def act(obs: Parts, mask: np.ndarray | None, fresh: np.ndarray) -> Parts:
        chosen, mask = [], envs.spaces.allowed(obs, mask)
        for slot in range(envs.size):
            extra = {"mask": anything if mask is None else mask[slot]} if takes_mask else {}
            chosen.append(function(observations.join(tuple(part[slot] for part in obs)), **extra))
        try:
            columns = zip(zip(*map(actions.split, chosen), strict=True), actions.parts, strict=True)
            return tuple(
                np.reshape(column, (envs.size, *part.shape)).astype(part.space.dtype, casting="same_kind")
                for column, part in columns
            )
        except (LookupError, TypeError, ValueError) as error:
            raise UsageError(f"The action {chosen[0]!r} does not fit the space {actions.space}.") from error

    return act


def play(
    envs: VectorEnvironment,
    policy: Callable[..., Any],
    episodes: int,
    seed: np.random.SeedSequence,
    max_steps: int = MAX_STEPS,
    rng: np.random.Generator | None = None,
    log_info: Sequence[str] = (),
) -> Evaluation:
    # Each environment's share is fixed beforehand: taking the first to finish would favour short episodes.
    left = (episodes + np.arange(envs.size)[::-1]) // envs.size
    returns, lengths = np.zeros(envs.size), np.zeros(envs.size, int)
    finished: list[tuple[float, int]] = []
    tally, infos = InfoTally(log_info, envs.size), []
    act, (obs, mask), fresh = batched(policy, envs, rng), envs.reset(seed), np.ones(envs.size, bool)
    cut = 0
    while left.any():
        step = envs.step(act(obs, mask, fresh))
        obs, mask, (reward, done) = step.obs, step.mask, step.scored
        fresh = step.terminated | step.truncated | ~step.valid
        returns += reward
        lengths += step.valid | done
        # One environment of a batch cannot be reset alone, so one that is cut waits until all are.
        ending = (done | (lengths == max_steps)) & (lengths <= max_steps) & (left > 0)
        if step.info is not None:
            infos.append(tally.add(step.info, step.valid | done, done | ending)[ending[done | ending]])
        if ending.any():
            finished += zip(returns[ending], lengths[ending], strict=True)
            left -= ending
            cut += int((ending & ~done).sum())
        returns[done], lengths[done] = 0, 0
        if cut and left.any() and (lengths[left > 0] >= max_steps).all():
            (obs, mask), returns[:], lengths[:] = envs.reset(seed.spawn(1)[0]), 0, 0
            tally, fresh = InfoTally(log_info, envs.size), np.ones(envs.size, bool)
    if cut:
        warnings.warn(
            f"{cut} of {episodes} episodes did not end, and were cut at {max_steps:,} steps.", stacklevel=3
        )
    returns, lengths = (np.array(column) for column in zip(*finished, strict=True))
    return Evaluation(
        returns, lengths, dict(zip(log_info, np.concatenate(infos).T, strict=True)) if infos else {}
    )
