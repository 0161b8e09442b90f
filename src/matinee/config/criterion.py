"""When an environment counts as solved."""

import dataclasses

from matinee.config.settings import COUNT, Setting


@dataclasses.dataclass(frozen=True)
class Criterion:
    """As an environment's `criterion`: it is solved once the mean of `episodes` in a row reaches `score`.

    With `together`, the copies' first episodes count as one, whose score is their mean return, and so on.
    """

    score: float
    episodes: int = 100
    together: bool = False

    def __post_init__(self) -> None:
        checks = {"score": Setting(type=float), "episodes": COUNT, "together": Setting(type=bool)}
        for name, setting in checks.items():
            object.__setattr__(self, name, setting.check(name, getattr(self, name)))


def declared_by(env: object) -> Criterion | None:
    """An attribute of that name may well be something else, such as a loss function."""
    attributes = (getattr(each, "criterion", None) for each in (env, getattr(env, "unwrapped", None)))
    return next((each for each in attributes if isinstance(each, Criterion)), None)


UDACITY_REACHER = Criterion(30, episodes=100, together=True)
