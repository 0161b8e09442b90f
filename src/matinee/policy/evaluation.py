"""Measuring a policy's return."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from matinee.config.options import SUCCESS, Options
from matinee.config.settings import COUNT, SEED, STEP_LIMIT
from matinee.envs import generators
from matinee.envs.callback import PythonEnvs, calling, scan_device
from matinee.envs.infos import InfoTally
from matinee.envs.look.observations import is_doubtful
from matinee.envs.opening import is_atari, open_env
from matinee.envs.rollout import roll_out
from matinee.envs.source import Backend, EnvLike, Source
from matinee.envs.vector import VectorEnvironment
from matinee.envs.wrapping import Wrapper, wrapped
from matinee.errors import EnvError, UsageError
from matinee.policy.functions import asking
from matinee.policy.policy import Policy, Weights, choose
from matinee.spaces import Parts, Spaces

MAX_ENVS = 16  # played together, so that one call of the network serves them all
MAX_STEPS = 100_000
SCAN_STEPS = 128  # in one call of the compiled rollout loop

Player = Callable[..., object]  # a policy, or any function from an observation to an action


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """The undiscounted return and the length of each episode."""

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # by the names in `log_info`

    @classmethod
    def of_returns(cls, returns: ArrayLike) -> Self:
        """Where the lengths were not kept."""
        return cls(np.array(returns, np.float64), np.zeros(0, int))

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

    def versus(self, teacher: Evaluation) -> str:
        """One line on whether it beats the teacher, with Welch's 95% interval of the difference."""
        from scipy.special import stdtrit

        difference, counts = self.mean - teacher.mean, np.array([len(self.returns), len(teacher.returns)])
        means = f"Mean return {self.mean:.5g} against the teacher's {teacher.mean:.5g}"
        if counts.min() < 2:
            return f"{means}: too few episodes to compare"
        errors = np.array([self.returns.var(ddof=1), teacher.returns.var(ddof=1)]) / counts
        shares = errors / errors.sum() if errors.any() else np.ones(2)
        margin = stdtrit(1 / (shares**2 / (counts - 1)).sum(), 0.975) * math.sqrt(errors.sum())
        verdict = "not told apart" if abs(difference) <= margin else "better" if difference > 0 else "worse"
        interval = f"95% interval {difference - margin:+.4g} to {difference + margin:+.4g}"
        return f"{means}: {verdict}, with a difference of {difference:+.4g} ({interval})"

    def __repr__(self) -> str:
        low, high = self.interval
        spread = f" (95% interval {low:.5g} to {high:.5g})" if math.isfinite(low) else ""
        logged = "".join(f"; mean {name} {mean:.5g}" for name, mean in self.info_means.items())
        return f"mean return {self.mean:.5g}{spread} over {len(self.returns)} episodes{logged}"


def evaluate(
    policy: Player,
    env: EnvLike,
    episodes: int = 100,
    seed: int = 0,
    *,
    env_kwargs: Mapping[str, object] | None = None,
    wrappers: Sequence[Wrapper] | None = None,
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
    env = wrapped(env, wrappers)
    backend = backend_of_play(policy, env, env_kwargs, backend)
    with open_env(env, env_kwargs, backend, options.workers, options.log_info, (seed, 1)) as source:
        # A plain function may keep memory between calls, so it gets one episode at a time.
        envs = players(source, episodes if isinstance(policy, Policy) else 1, spaces_for(policy, source))
        rng = np.random.default_rng([seed, 4]) if sample else None
        return play(
            envs, policy, episodes, np.random.SeedSequence([seed, 1]), max_steps, rng, options.log_info
        )


@contextlib.contextmanager
def evaluator(
    training: Source, env: EnvLike | None, options: Options, critic_only: tuple[str, ...] | None
) -> Iterator[Callable[[int, Policy], float]]:
    """A function that scores a policy, on episodes that depend only on the run's seed.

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
                spaces = training.spaces.without(critic_only or ())
                if not source.declared.without(critic_only or ()).fits(spaces):
                    raise UsageError("eval_env must have the spaces of the environment that trains.")
                envs = players(source, options.eval_episodes, spaces)
        yield score


def backend_of_play(
    policy: Player, env: EnvLike, env_kwargs: Mapping[str, object] | None, asked: Backend
) -> Backend:
    """An Atari game is preprocessed for a policy that reads stacks of frames, and not the plain screen."""
    reads_stacks = isinstance(policy, Policy) and (policy.observation_space.shape or ())[2:] != (3,)
    return "atari" if asked == "gymnasium" and reads_stacks and is_atari(env, env_kwargs) else asked


def spaces_for(policy: Player, source: Source) -> Spaces:
    """How to read an environment: as a policy's training did, or for a plain function without rounding."""
    theirs = source.declared
    if not isinstance(policy, Policy):
        return (source.spaces if is_doubtful(theirs) else theirs).exact()
    if not policy.acting_spaces.fits(theirs.without(policy.spaces.critic_only)):
        raise UsageError(
            f"The policy maps {policy.observation_space} to {policy.action_space}, but the "
            f"environment has {theirs.observations.space} and {theirs.actions.space}."
        )
    return policy.acting_spaces


def players(source: Source, episodes: int, spaces: Spaces) -> VectorEnvironment:
    """Environments among which so many episodes share out evenly."""
    rounds = math.ceil(episodes / MAX_ENVS)
    size = math.ceil(episodes / rounds)
    return source.vector(source.count_for(1 if size == 1 else None) or size, spaces)


def play(
    envs: VectorEnvironment,
    policy: Player,
    episodes: int,
    seed: np.random.SeedSequence,
    max_steps: int = MAX_STEPS,
    rng: np.random.Generator | None = None,
    log_info: Sequence[str] = (),
) -> Evaluation:
    """With `rng`, a policy draws its actions."""
    playing = _Episodes(envs, episodes, seed, max_steps, log_info)
    if isinstance(policy, Policy):
        _play_compiled(policy, playing, rng)
    else:
        ask = asking(policy, envs.spaces)
        while playing.left.any():
            playing.step(ask(playing.obs, playing.mask, playing.restarted))
    if playing.cut:
        warnings.warn(
            f"{playing.cut} of {episodes} episodes did not end, and were cut at {max_steps:,} steps.",
            stacklevel=3,
        )
    returns, lengths = (np.array(column) for column in zip(*playing.finished, strict=True))
    infos = dict(zip(log_info, np.concatenate(playing.infos).T, strict=True)) if playing.infos else {}
    if not set(SUCCESS) & set(log_info) and not np.isnan(playing.successes).all():
        infos[SUCCESS[0]] = np.nan_to_num(playing.successes)  # some environments mention only successes
    return Evaluation(returns, lengths, infos)


class _Episodes:
    """Steps the environments, and keeps the score."""

    def __init__(
        self,
        envs: VectorEnvironment,
        count: int,
        seed: np.random.SeedSequence,
        max_steps: int,
        log_info: Sequence[str],
    ) -> None:
        self.envs, self._seed, self._max_steps, self._log_info = envs, seed, max_steps, log_info
        # Each one's share is fixed beforehand, as taking the first to finish would favour short episodes.
        self.left = (count + np.arange(envs.size)[::-1]) // envs.size
        self.finished: list[tuple[float, int]] = []
        self.infos: list[np.ndarray] = []
        self.successes: list[float] = []
        self.cut = 0
        self._reset(seed)

    def _reset(self, seed: np.random.SeedSequence) -> None:
        size = self.envs.size
        self.obs, self.mask = self.envs.reset(seed)
        self.restarted, self._tally = np.ones(size, bool), InfoTally(self._log_info, size)
        self._returns, self._lengths = np.zeros(size), np.zeros(size, int)

    def step(self, actions: Parts) -> None:
        step, returns, lengths = self.envs.step(actions), self._returns, self._lengths
        self.obs, self.mask, (reward, done) = step.obs, step.mask, step.scored
        self.restarted = step.terminated | step.truncated | ~step.valid
        returns += reward
        lengths += step.valid | done
        # One environment of a batch cannot be reset alone, so one that is cut waits until all are.
        ending = (done | (lengths == self._max_steps)) & (lengths <= self._max_steps) & (self.left > 0)
        if step.info is not None:
            self.infos.append(
                self._tally.add(step.info, step.valid | done, done | ending)[ending[done | ending]]
            )
        if ending.any():
            self.finished += zip(returns[ending], lengths[ending], strict=True)
            self.successes += [
                *(np.full(len(done), np.nan) if step.success is None else step.success)[ending]
            ]
            self.left -= ending
            self.cut += int((ending & ~done).sum())
        returns[done], lengths[done] = 0, 0
        if (sat_out := self.envs.sat_out) is not None:  # an agent that may never come hands on its share
            self.left[done.argmax()] += self.left[sat_out].sum()
            self.left[sat_out] = 0
        if self.cut and self.left.any() and (lengths[self.left > 0] >= self._max_steps).all():
            self._reset(self._seed.spawn(1)[0])


def _scan(caller: Array, weights: Weights, obs: Parts, memory: Array | None, noise: Array | None) -> PyTree:
    envs = PythonEnvs(caller, on_cpu=True, tells_restarts=True)

    def act(obs: Parts, memory: Array | None, noise: Array | None) -> tuple[Parts, Array | None, None]:
        return *choose(weights, obs, memory, noise), None

    blank = jax.tree.map(jnp.zeros_like, memory)
    return roll_out(act, envs, (obs, memory), blank, (noise, None), SCAN_STEPS)[0]


def _play_compiled(policy: Policy, playing: _Episodes, rng: np.random.Generator | None) -> None:
    size, actions = playing.envs.size, playing.envs.spaces.actions
    anything = np.ones((size, actions.num_logits), bool)

    def inputs() -> Parts:
        """A mask may come at any step, so one is always passed where it could."""
        return (
            (*playing.obs, anything if playing.mask is None else playing.mask)
            if actions.counts
            else playing.obs
        )

    def step(chosen: Sequence[np.ndarray]) -> Parts | None:
        playing.step(actions.to_numpy(chosen))
        return (*inputs(), playing.restarted) if playing.left.any() else None

    running = inputs(), np.zeros((size, policy.memory_size), np.float32) if policy.memory_size else None
    scan, weights = None, jax.tree.map(np.asarray, policy.packed.unpack_on_host())
    while playing.left.any():
        noise = rng and np.stack([policy.draw_noise(rng, (size,)) for _ in range(SCAN_STEPS)])
        arguments = weights, *running, noise
        scan = scan or policy.compile(_scan, (), (np.int32(0), *arguments), scan_device())
        running = calling(step, scan, *arguments)
