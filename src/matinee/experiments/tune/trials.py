"""A search's trials: how they are proposed, scored and pruned."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np

from matinee.aliases import Json
from matinee.config.base import Config
from matinee.errors import import_extra
from matinee.experiments.tune.search_spaces import Choice, SearchSpace
from matinee.storage.logs import FINAL_SHARE
from matinee.training.run import Run

RUNGS = (0.25, 0.5)  # as in successive halving: the shares of the budget at which a trial may be pruned
RANDOM_TRIALS = 8  # before the sampler trusts its model
MIN_EARLIER_TRIALS = 3  # whose median may prune a trial


@dataclasses.dataclass(frozen=True)
class Trial:
    number: int  # 0 is the starting config
    seed: int
    settings: dict[str, Any]  # over the starting config's
    status: Literal["finished", "pruned", "failed"]
    score: float | None = None  # at the end, if it finished
    rungs: list[float | None] = dataclasses.field(default_factory=list)  # its scores at those it reached
    failure: str | None = None


def best_of(trials: Sequence[Trial]) -> Trial | None:
    """Among equals the earliest wins, and so the start wins a tie."""
    finished = [trial for trial in trials if trial.status == "finished"]
    return max(finished, key=lambda trial: trial.score or 0.0, default=None)


def score(run: Run, evaluated: bool, until: float = math.inf) -> float:
    """A report's final return, of only the returns that came by the step `until`. NaN if none did.

    The returns are the evaluations' if `evaluated`, and else the training episodes'.
    """
    episodes = run.log.episodes if until == math.inf else run.episodes
    steps, returns = episodes.step, episodes.returns
    if not evaluated and until < math.inf and _is_stale(run, until):
        return math.nan
    if evaluated:
        steps, returns = (run.evaluations.get(name, np.zeros(0)) for name in ("step", "mean"))
    steps, returns = steps[steps <= until], returns[steps <= until]
    if not len(steps):
        return math.nan
    whole = run.steps if until == math.inf else run.config.steps  # the first is rounded up to rollouts
    return float(returns[steps > steps[-1] - FINAL_SHARE * whole].mean())


def _is_stale(run: Run, until: float) -> bool:
    """Whether most episodes under way at that step had outlasted the last ones. No log has their returns."""
    episodes, num_envs = run.episodes, run.config.rollout_shape[1]
    ended = episodes.step <= until
    if not ended.any():
        return False
    began = np.zeros(max(num_envs, episodes.env_index.max() + 1))
    np.maximum.at(began, episodes.env_index[ended], episodes.step[ended])
    recent = ended & (episodes.step > episodes.step[ended][-1] - FINAL_SHARE * run.config.steps)
    return bool((until - np.median(began)) / len(began) > 1.5 * episodes.length[recent].max())


@dataclasses.dataclass(frozen=True)
class Pruner:
    """A run's callback, which stops it if it is below the median of earlier trials at a rung.

    It travels with the job to any process, and reads only what came before a rung, so where the chunks
    fall never changes its answer.
    """

    medians: tuple[float, ...]
    evaluated: bool

    @classmethod
    def after(cls, earlier: Sequence[Trial], evaluated: bool) -> Self:
        medians = []
        for rung in range(len(RUNGS)):
            others = [each for trial in earlier for each in trial.rungs[rung : rung + 1] if each is not None]
            medians.append(float(np.median(others)) if len(others) >= MIN_EARLIER_TRIALS else -math.inf)
        return cls(tuple(medians), evaluated)

    def __call__(self, run: Run) -> bool:
        return self._scores_at_rungs(run)[1]

    def ending(self, result: Run | BaseException) -> Json:
        """The fields of a trial that say how it went. One chunk may carry a pruned run to its end."""
        if isinstance(result, BaseException):
            return {"status": "failed", "failure": str(result)}
        rungs, pruned = self._scores_at_rungs(result)
        if pruned:
            return {"status": "pruned", "rungs": rungs}
        return {"status": "finished", "rungs": rungs, "score": score(result, self.evaluated)}

    def _scores_at_rungs(self, run: Run) -> tuple[list[float | None], bool]:
        """The run's scores at the rungs, as far as any that prunes it, and whether one does."""
        scores: list[float | None] = []
        for share, median in zip(RUNGS, self.medians, strict=True):
            if run.steps < share * run.config.steps:
                break
            reached = score(run, self.evaluated, share * run.config.steps)
            scores.append(None if math.isnan(reached) else reached)
            if reached < median:
                return scores, True
        return scores, False


def propose(space: SearchSpace, start: Config, earlier: Sequence[Trial], count: int, seed: int) -> list[Json]:
    """Settings for the next trials, from Optuna's TPE. The same arguments give the same ones.

    Optuna is told the history anew each time, so there is no state of its own to keep.
    """
    optuna = import_extra("optuna", "tune")
    kinds, states = optuna.distributions, optuna.trial.TrialState
    distributions = {
        name: kinds.CategoricalDistribution(range(len(each.values)))
        if isinstance(each, Choice)
        else kinds.FloatDistribution(0, 1)
        for name, each in space.items()
    }
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(
                seed=int(np.random.SeedSequence([seed, len(earlier)]).generate_state(1)[0]),
                n_startup_trials=RANDOM_TRIALS - 1,  # the start may lie outside the space
                multivariate=True,
                constant_liar=True,  # which keeps the trials of a round apart
            )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in earlier:
            values = vars(start) | trial.settings
            positions = {name: each.position(values[name]) for name, each in space.items()}
            if None in positions.values():
                continue
            # Optuna ignores a failed trial, but ranks one that was pruned before any score below all others.
            told = optuna.trial.create_trial(
                state=states.COMPLETE if trial.status == "finished" else states.PRUNED,
                value=trial.score,
                params=positions,
                distributions=distributions,
                intermediate_values={rung: each for rung, each in enumerate(trial.rungs) if each is not None},
            )
            study.add_trial(told)
        asked = [study.ask(distributions).params for _ in range(count)]
    finally:
        optuna.logging.set_verbosity(verbosity)
    return [{name: each.value(positions[name]) for name, each in space.items()} for positions in asked]
