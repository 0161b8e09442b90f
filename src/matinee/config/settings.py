"""How a config field is declared, checked and read from text."""

import dataclasses
import functools
import math
import numbers
import re
import typing
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, Literal, Self

from matinee.config.other_names import field_hint
from matinee.errors import UsageError, suggestion

MAX_LAYERS = 64
FLOAT32_MAX = 3.4e38


@dataclasses.dataclass(frozen=True)
class Setting:
    """What is known of one field: its meaning, its range and its annotated type."""

    help: str = ""
    low: float = -math.inf
    high: float = math.inf
    positive: bool = False
    unlimited: bool = False  # None and infinity both mean "no limit"
    type: object = None

    @property
    def optional(self) -> bool:
        return type(None) in typing.get_args(self.type)

    @property
    def kind(self) -> object:
        """The type without `| None`."""
        return typing.get_args(self.type)[0] if self.optional else self.type

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.kind) if typing.get_origin(self.kind) is Literal else ()

    def check(self, name: str, value: object) -> Any:
        """The value in its plain Python form, or a `UsageError` that says what is allowed."""
        if value is None and self.unlimited:
            return math.inf
        if value is None and self.optional:
            return None
        if self.kind in (int, float):
            return self._check_number(name, value, whole=self.kind is int)
        if self.kind is bool:
            if value not in (True, False):
                raise UsageError(f"{name} must be True or False, not {value!r}.")
            return bool(value)
        if self.kind == tuple[int, ...]:
            if isinstance(value, str) or not isinstance(value, Sequence) or len(value) > MAX_LAYERS:
                raise UsageError(
                    f"{name} must be a tuple of up to {MAX_LAYERS} widths such as (64, 64), not {value!r}."
                )
            return tuple(self._check_number(f"each width in {name}", width, whole=True) for width in value)
        if self.kind == tuple[str, ...]:
            names = (value,) if isinstance(value, str) else value
            if not isinstance(names, Sequence) or not all(name and isinstance(name, str) for name in names):
                raise UsageError(f"{name} must be a list of names, not {value!r}.")
            return tuple(dict.fromkeys(names))
        if self.choices and value not in self.choices:
            hint = suggestion(str(value), self.choices)
            raise UsageError(f"{name} must be one of {', '.join(self.choices)}, not {value!r}.{hint}")
        return value

    def _check_number(self, name: str, value: Any, whole: bool) -> float:
        if getattr(value, "shape", None) == ():
            value = value.item()
        if self.unlimited and value == math.inf:
            return math.inf
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if (
            not is_number
            or not max(self.low, -FLOAT32_MAX) <= value <= min(self.high, FLOAT32_MAX)
            or (self.positive and value <= 0)
            or (whole and int(value) != value)
        ):
            noun = "a whole number" if whole else "a number"
            raise UsageError(f"{name} must be {noun}{self._range()}, not {value!r}.")
        return int(value) if whole else float(value)

    def _range(self) -> str:
        limits = ["above 0"] if self.positive else []
        limits += [f"at least {self.low:,}"] if math.isfinite(self.low) else []
        limits += [f"at most {self.high:,}"] if math.isfinite(self.high) else []
        return f" that is {' and '.join(limits)}" if limits else ""

    def parse(self, text: str) -> object:
        """The value that a person means by `text`. Text that means none is left for `check` to refuse."""
        if self.optional and text.lower() == "none":
            return None
        if self.kind is bool:
            return {"true": True, "false": False}.get(text.lower(), text)
        if self.kind == tuple[int, ...]:
            return tuple(parse_number(width) for width in re.findall(r"[^x,\s()\[\]]+", text))
        if self.kind == tuple[str, ...]:
            return tuple(name.strip() for name in text.split(","))
        return parse_number(text) if self.kind in (int, float) else text


def parse_number(text: str) -> int | float | str:
    """Read `200000`, `200_000`, `2e5`, `200k` or `0.2M`; return other text unchanged."""
    scale = {"k": 10**3, "m": 10**6}.get(text[-1:].lower())
    try:
        number = float(Decimal(text[:-1]) * scale if scale else Decimal(text))
    except ArithmeticError, ValueError:
        return text
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def setting[T](default: T, help: str, **limits: Any) -> T:
    """Declare a config field. A subclass may change the default alone, with a plain assignment."""
    return dataclasses.field(default=default, metadata={"setting": Setting(help, **limits)})


def _settings_of(config_type: type) -> dict[str, Setting]:
    """Every field of a config class, in order."""
    declared = {
        field.name: field.metadata["setting"]
        for base in reversed(config_type.__mro__)
        if dataclasses.is_dataclass(base)
        for field in dataclasses.fields(base)
        if "setting" in field.metadata
    }
    types = typing.get_type_hints(config_type)
    return {
        field.name: dataclasses.replace(declared.get(field.name, Setting()), type=types[field.name])
        for field in dataclasses.fields(config_type)
    }


settings_of: Callable[[type], dict[str, Setting]] = functools.cache(_settings_of)


def may_change(config_type: type, name: str) -> bool:
    """Whether a resumed run may give a setting another value."""
    return settings_of(config_type)[name].kind is float or name == "schedule_steps"


def settings_of_all(*kinds: type) -> dict[str, Setting]:
    return {name: setting for kind in kinds for name, setting in settings_of(kind).items()}


def setting_named(name: str, *kinds: type) -> Setting:
    """The field that a user names, in any of these config classes."""
    known = settings_of_all(*kinds)
    if name not in known:
        owners = " or ".join(kind.__name__ for kind in kinds)
        raise UsageError(f"{name!r} is no setting of {owners}.{field_hint(str(name), known)}")
    return known[name]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Frozen fields that are checked as they are given."""

    def __new__(cls, *args: object, **fields: object) -> Self:
        if args:
            raise UsageError(f"{cls.__name__} takes its settings by name, as in {cls.__name__}(gamma=0.99).")
        known = settings_of(cls)
        for name in fields:
            if name not in known:
                raise UsageError(f"{cls.__name__} has no setting {name!r}.{field_hint(name, known)}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, declared in settings_of(type(self)).items():
            object.__setattr__(self, name, declared.check(name, getattr(self, name)))

    def replace(self, **changes: object) -> Self:
        """A copy with some settings changed."""
        return dataclasses.replace(self, **changes)


SEED = Setting("Seed of all randomness.", low=0, high=2**32 - 1, type=int)
COUNT = Setting(low=1, high=10**6, type=int)
STEP_LIMIT = Setting(low=1, type=int)
