"""Which settings a search varies, and among which values. docs/settings.md lists the usual ones."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from matinee.config.base import Config
from matinee.config.off_policy import SAC, TD3, Deterministic, OffPolicy
from matinee.config.on_policy import A2C, PPO, NaturalGradient, OnPolicy
from matinee.config.settings import Setting, setting_named
from matinee.errors import UsageError
from matinee.experiments.report.groups import spell
from matinee.spaces import Spaces

# A tuple is a range, and a list holds choices. Each combination of choices compiles, so there are few.
USUAL: dict[type[Config], dict[str, tuple[float, float] | list[object]]] = {
    Config: {"gamma": (0.9, 0.999), "lr_decay": (0, 1)},
    OnPolicy: {
        "lr": (1e-4, 1e-2),
        "lam": (0.7, 0.99),
        "entropy_coef": (1e-5, 0.05),
        "initial_std": (0.2, 2),
        "activation": ["tanh", "relu"],
    },
    PPO: {"clip": (0.1, 0.4), "epochs": [4, 10]},
    NaturalGradient: {"max_kl": (0.002, 0.1), "damping": (0.003, 0.3)},
    OffPolicy: {
        "actor_lr": (1e-4, 5e-3),
        "critic_lr": (1e-4, 1e-2),
        "tau": (0.002, 0.1),
        "n_step": [1, 3, 5],
    },
    Deterministic: {"noise_scale": (0.05, 0.5)},
    TD3: {"target_noise": (0.05, 0.4)},
    SAC: {"initial_temperature": (1e-3, 0.3), "target_entropy": (-2, 0)},
}
HORIZONS = ("gamma", "lam")  # what matters in these is the distance from 1
DIGITS = 3


@dataclasses.dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, which a sampler sees as positions from 0 to 1."""

    low: float
    high: float
    whole: bool = False
    horizon: bool = False

    def _scaled(self, value: float) -> float:
        if self.horizon:
            return float(np.log(1 - value))
        return float(np.log(value)) if self._logarithmic else value

    @property
    def _logarithmic(self) -> bool:
        return 0 < 10 * self.low <= self.high

    def position(self, value: float | None) -> float | None:
        """A value outside the range counts as its nearer end."""
        if value is None:
            return None
        low, high = self._scaled(self.low), self._scaled(self.high)
        return (self._scaled(min(max(value, self.low), self.high)) - low) / (high - low)

    def value(self, position: float) -> float:
        """Rounded to a thousandth of the range or so, which keeps the winner readable."""
        low, high = self._scaled(self.low), self._scaled(self.high)
        scaled = low + position * (high - low)
        if self.horizon:
            distance = float(np.exp(scaled))
            value, size = 1 - distance, min(distance, self.high - self.low)
        else:
            value = float(np.exp(scaled)) if self._logarithmic else scaled
            size = value if self._logarithmic else self.high - self.low
        decimals = None if self.whole else DIGITS - int(np.ceil(np.log10(size)))
        return min(max(round(value, decimals), self.low), self.high)

    def __str__(self) -> str:
        return f"{spell(self.low)}..{spell(self.high)}"


@dataclasses.dataclass(frozen=True)
class Choice:
    """Listed values, which a sampler sees by their indices."""

    values: tuple[object, ...]

    def position(self, value: object) -> int | None:
        return self.values.index(value) if value in self.values else None

    def value(self, position: int) -> object:
        return self.values[position]

    def __str__(self) -> str:
        return ",".join(map(spell, self.values))


SearchSpace = dict[str, Range | Choice]


def search_space(
    start: Config,
    spaces: Spaces,
    search: Mapping[str, object] | None = None,
    only: Sequence[str] | None = None,
    keep: Sequence[str] = (),
) -> SearchSpace:
    """The usual space of a resolved config, cut down to `only`, less `keep`, and with `search` over it."""
    if not isinstance(search, Mapping | None):
        raise UsageError(f"search must be a dictionary such as {{'lr': (1e-4, 1e-2)}}, not {search!r}.")
    given, usual = dict(search or {}), _usual(start, spaces)
    names = Setting(type=tuple[str, ...])
    wanted, kept = [*usual] if only is None else names.check("only", only), names.check("keep", keep)
    for name in [*given, *wanted, *kept]:
        setting_named(name, type(start))
        if name in kept and (name in given or (only is not None and name in wanted)):
            raise UsageError(f"{name} cannot be both searched and kept.")
        if name in wanted and name not in usual | given:
            raise UsageError(f"{name} has no usual values here. Give some with --search or search=.")
    if "steps" in given:
        raise UsageError("steps cannot be searched: trials are compared at one budget.")
    chosen = {name: usual[name] for name in usual if name in wanted and name not in kept} | given
    if not chosen:
        raise UsageError("No setting is left to search.")
    return {name: _dimension(name, type(start), values) for name, values in chosen.items()}


def _usual(start: Config, spaces: Spaces) -> dict[str, object]:
    kinds = [kind for kind in USUAL if isinstance(start, kind)]
    usual = {name: values for kind in kinds for name, values in USUAL[kind].items()}
    if isinstance(start, A2C):  # with one update a rollout, this sets how many it makes
        steps = start.rollout_shape[0]
        usual["rollout_steps"] = [max(steps // 2, 1), steps, 2 * steps]
    if not spaces.actions.num_amounts:
        usual.pop("initial_std", None)
    if callable(start.network):
        usual.pop("activation", None)
    choices = {name: values for name, values in usual.items() if isinstance(values, list)}
    return usual | {name: [*values, getattr(start, name)] for name, values in choices.items()}


def _dimension(name: str, algorithm: type[Config], given: object) -> Range | Choice:
    setting = setting_named(name, algorithm)
    if isinstance(given, str):
        is_range = ".." in given
        parsed = [setting.parse(text.strip()) for text in given.split(".." if is_range else ",")]
        given = tuple(parsed) if is_range else parsed
    if not isinstance(given, Sequence | np.ndarray) or not len(given):
        raise UsageError(f"Search {name} in a list of choices or a range (low, high), not {given!r}.")
    if isinstance(given, tuple) and setting.kind not in (int, float):
        raise UsageError(f"{name} is no number, so it has no range. Give a list of choices.")
    values = [setting.check(name, value) for value in given]
    if any(map(callable, values)):
        raise UsageError(f"{name} can be searched among names only. Tune each torso of your own by itself.")
    if not isinstance(given, tuple):
        return Choice(tuple(dict.fromkeys(values)))
    if len(values) != 2 or None in values or not values[0] < values[1] < np.inf:
        spelt = "..".join(map(spell, values))
        raise UsageError(f"A range of {name} is a number and a higher one, not {spelt}.")
    low, high = values
    return Range(low, high, whole=setting.kind is int, horizon=name in HORIZONS and high < 1)
