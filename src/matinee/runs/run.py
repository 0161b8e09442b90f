"""The result of training."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from matinee.config.base import Config
from matinee.envs.source import EnvRecord
from matinee.training.episodes import Episodes
from matinee.training.policy import Policy

RECENT_EPISODES = 20


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    config: Config  # as resolved
    env: EnvRecord
    seed: int
    steps: int  # real transitions, over all environments
    seconds: float
    episodes: Episodes
    metrics: dict[str, np.ndarray]  # diagnostics by name, beside metrics["step"]
    policy: Policy
    out: Path | None

    def __repr__(self) -> str:
        recent = self.episodes.returns[-RECENT_EPISODES:]
        score = f"mean return {recent.mean():.5g} in the last {len(recent)} episodes" if len(recent) else None
        return (
            f"{type(self.config).__name__} on {self.env.name}, seed {self.seed}: {self.steps:,} steps "
            f"in {self.seconds:.1f} s, {score or 'no episode finished'}"
        )


def join_metrics(pieces: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
