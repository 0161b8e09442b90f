"""Looking an environment over before training on it."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import jax
import numpy as np

from matinee.api import explained
from matinee.config.catalog import ALGORITHMS
from matinee.envs.adapters.env_list import EnvList
from matinee.envs.goals import has_goals
from matinee.envs.opening import is_atari, open_env
from matinee.envs.random_play import random_steps
from matinee.envs.source import Backend, EnvLike, Source
from matinee.envs.vector import VectorEnvironment
from matinee.envs.wrapping import Wrapper, wrapped
from matinee.errors import EnvError, UsageError
from matinee.policy.evaluation import MAX_STEPS
from matinee.spaces import Parts, Spaces
from matinee.training.introduction import introduction
from matinee.training.program import Program

EPISODES, LEAST_STEPS = 20, 2000  # random play lasts for both of these
SECONDS = 10  # or else this long
SEEDED_STEPS = 50
# A second episode counts as stuck once it is this many times as long as the first, and has so many steps.
STUCK_FACTOR, STUCK_STEPS = 20, 1000


@dataclasses.dataclass
class Checkup:
    """What `check` found. Printing it gives a table."""

    name: str
    observation_space: gym.Space[Any]
    action_space: gym.Space[Any]
    algorithms: list[str]  # that fit
    images: int = 0  # parts of the observation that are read as images
    masked: bool = False  # whether it gave action masks
    introduction: list[str] = dataclasses.field(default_factory=list)  # what `train("ppo", env)` would say
    problems: dict[str, str | None] = dataclasses.field(default_factory=dict)  # by check; None if it passed
    advice: list[str] = dataclasses.field(default_factory=list)  # notes that fail no check
    steps_per_second: float | None = None
    random_returns: list[float] = dataclasses.field(default_factory=list)  # of episodes played at random
    random_lengths: list[int] = dataclasses.field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not any(self.problems.values())

    def __repr__(self) -> str:
        rows = {name: f"FAILED. {problem}" if problem else "ok" for name, problem in self.problems.items()}
        reader = ", read by a convolutional network" if self.images else ""
        rows["observations"] = f"{self.observation_space}{reader}"
        rows["actions"] = f"{self.action_space}" + ", with masks" * self.masked
        if self.steps_per_second:
            rows["step rate"] = f"{self.steps_per_second:,.0f} a second"
        if returns := self.random_returns:
            rows["random policy"] = (
                f"mean return {np.mean(returns):.5g}, from {min(returns):.5g} to {max(returns):.5g}, over "
                f"{len(returns)} episodes of {np.mean(self.random_lengths):,.0f} steps"
            )
        rows["algorithms"] = ", ".join(self.algorithms)
        lines = [f"{name:<21}{text}" for name, text in rows.items()]
        lines += [f"Note: {note}" for note in self.advice]
        return "\n".join([self.name, *lines, "", "As an example, PPO would begin so:", *self.introduction])


def check(
    env: EnvLike,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
    backend: Backend = "gymnasium",
) -> Checkup:
    """Say what training would make of an environment, and play it at random for up to 10 seconds.

    Only what would harm training fails a check. Anything else that is amiss gets a note.
    """
    env = wrapped(env, wrappers)
    backend = "atari" if backend == "gymnasium" and is_atari(env, env_kwargs) else backend
    with open_env(env, env_kwargs, backend) as source:
        spaces = source.spaces.seen_by("auto")
        fitting = [name for name in ALGORITHMS if _fits(name, source)]
        checkup = Checkup(source.record.name, spaces.observations.space, spaces.actions.space, fitting)
        checkup.images = len(spaces.observations.images)
        checkup.introduction = introduction(explained("ppo", env, source, None), source)
        if has_goals(source.first, spaces):
            checkup.advice.append("It has goals, so DDPG, D4PG, TD3 and SAC relabel them in hindsight.")
        envs = source.vector(source.own_count or 1)
        try:
            running = _play(envs, checkup)
        except EnvError as error:
            checkup.problems = {"sound steps": _described(error)}
        else:
            checkup.problems = {
                "sound steps": None,
                "episodes end": _endless(checkup.random_lengths, running),
                "seeding": _seeding(envs),
            }
            if isinstance(envs, EnvList):
                checkup.advice += _reused_arrays(envs.envs[0], envs.spaces)
    return checkup


def _fits(name: str, source: Source) -> bool:
    try:
        config = ALGORITHMS[name]().resolve(None)
        program = Program.of(config, source.spaces)
        program.algorithm(config, program.spaces).make_networks(None)
    except UsageError:
        return False
    return True


def _described(error: EnvError) -> str:
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


def _outside_bounds(spaces: Spaces, obs: Parts) -> Iterator[tuple[int, str]]:
    for position, (part, values) in enumerate(zip(spaces.observations.parts, obs, strict=True)):
        if isinstance(part.space, gym.spaces.Box):
            values = values if part.origin is None else values + part.origin
            with np.errstate(over="ignore"):  # bounds are rounded as the values were
                lows, highs = part.space.low.astype(values.dtype), part.space.high.astype(values.dtype)
            if (outside := (values < lows) | (values > highs)).any():
                slot, *entry = np.argwhere(outside)[0].tolist()
                low, high = part.space.low[*entry], part.space.high[*entry]
                found = f"The observation{part.label}{entry or ''} was {values[slot, *entry]:g}"
                yield position, f"{found}, outside its bounds of {low:g} to {high:g}. That does no harm."


class _KeepArrays(gym.Wrapper[Any, Any, Any, Any]):
    """Holds on to the very arrays that an environment returns."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        self.arrays: list[np.ndarray] = []

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.arrays += [leaf for leaf in jax.tree.leaves(result[0]) if isinstance(leaf, np.ndarray)]
        return result


def _reused_arrays(env: gym.Env[Any, Any], spaces: Spaces) -> list[str]:
    keeping = _KeepArrays(env)
    with contextlib.suppress(EnvError):
        list(itertools.islice(random_steps(EnvList([keeping], spaces), 0), 2))
    if not any(np.shares_memory(*pair) for pair in itertools.combinations(keeping.arrays, 2)):
        return []
    return [
        "It returns one array again and again. Matinee copies it in time, but a vector environment "
        "in same-step autoreset would lose the final observation."
    ]


def _play(envs: VectorEnvironment, checkup: Checkup) -> np.ndarray:
    """Note what random play shows in `checkup`, and give the length of each copy's unfinished episode."""
    returns, lengths = np.zeros(envs.size), np.zeros(envs.size, int)
    deadline, spent = time.perf_counter() + SECONDS, list[float]()
    noted: set[int] = set()
    for count, step in enumerate(random_steps(envs, 0, spent.append), 1):
        reward, done = step.scored
        returns, lengths = returns + reward, lengths + (step.valid | done)
        checkup.random_returns += returns[done].tolist()
        checkup.random_lengths += lengths[done].tolist()
        checkup.masked |= step.mask is not None or bool(envs.spaces.findings.mask)
        for position, note in _outside_bounds(envs.spaces, step.next_obs):
            if position not in noted:
                noted.add(position)
                checkup.advice.append(note)
        returns[done], lengths[done] = 0, 0
        enough = len(checkup.random_returns) >= EPISODES and count >= LEAST_STEPS
        if enough or count >= MAX_STEPS or time.perf_counter() > deadline:
            break
    checkup.steps_per_second = envs.size / float(np.mean(spent[1:] or spent))  # the first may compile
    return lengths


def _endless(ended: Sequence[int], running: np.ndarray) -> str | None:
    """From the lengths of the episodes that ended, and of each copy's last."""
    if not ended:
        return "None did under random play. Return truncated=True at a time limit."
    if len(ended) <= len(running) and running.min() >= max(STUCK_FACTOR * max(ended), STUCK_STEPS):
        return (
            f"The first ended after {ended[0]:,} steps, but the next had not after {running.min():,}. "
            "Does reset set the count of steps back to 0?"
        )
    return None


def _seeding(envs: VectorEnvironment) -> str | None:
    def played() -> list[Any]:
        steps = itertools.islice(random_steps(envs, 1), SEEDED_STEPS)
        return [array for step in steps for array in (*step.next_obs, *step.obs, step.reward)]

    try:
        if all(map(np.array_equal, played(), played(), strict=False)):
            return None
    except EnvError as error:
        return _described(error)
    return (
        "The same seed and actions gave different steps. Either reset leaves some state as it was, or it "
        "does not call super().reset(seed=seed), or something draws from elsewhere than self.np_random."
    )
