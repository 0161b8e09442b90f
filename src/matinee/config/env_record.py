"""What a run remembers of its environment: the [env] table of a config file."""

import ast
import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Self

import numpy as np

from matinee.aliases import Json
from matinee.config.criterion import Criterion
from matinee.errors import NotNamed, UsageError

JAX_SUITES = ("gymnax", "brax", "playground", "jumanji", "navix")  # whose ids are written `suite:ID`


@dataclasses.dataclass(frozen=True)
class EnvRecord:
    name: str = ""
    kwargs: Mapping[str, object] = dataclasses.field(default_factory=dict)
    registered: bool = True  # the name is a plain id, so making it again runs none of the user's code
    backend: str = "auto"  # a run records what that turned out to be
    reward_threshold: float | None = None  # the registration's
    unstored_kwargs: tuple[str, ...] = ()  # the arguments that no file could hold
    eval_name: str | None = None  # of the run's `eval_env`
    content: str | None = None  # a hash of its code and its arguments' whole values. Format 1 has none.
    eval_content: str | None = None
    wrappers: tuple[str, ...] = ()  # their names
    criterion: Criterion | None = None

    def stored(self) -> Self:
        """With only the arguments that a file can give back exactly."""
        given = {name: _in_python(value) for name, value in self.kwargs.items()}
        kept = {name: value for name, value in given.items() if _fits_toml(value) or _is_literal(value)}
        lost = {*self.unstored_kwargs, *self.kwargs.keys() - kept.keys()}
        return dataclasses.replace(self, kwargs=kept, unstored_kwargs=tuple(sorted(lost)))

    def table(self) -> Json:
        """TOML has no None and no tuples, so arguments with those are written as Python literals."""
        stored = self.stored()
        fields = {name: value for name, value in vars(stored).items() if value is not None}
        if not self.wrappers:
            del fields["wrappers"]
        if self.criterion:
            fields["criterion"] = dataclasses.asdict(self.criterion)
        plain = {name: value for name, value in stored.kwargs.items() if _fits_toml(value)}
        literals = {name: repr(value) for name, value in stored.kwargs.items() if name not in plain}
        return fields | {"kwargs": plain} | ({"literal_kwargs": literals} if literals else {})

    @classmethod
    def from_table(cls, table: Json) -> Self:
        """Raises a `ValueError` or a `TypeError` if it is no such table."""
        fields = dict(table)
        texts = {**fields.pop("literal_kwargs", {})}
        try:
            literals = {name: ast.literal_eval(text) for name, text in texts.items()}
        except (SyntaxError, MemoryError, RecursionError) as error:
            raise ValueError("literal_kwargs must hold Python literals") from error
        if unknown := fields.keys() - {field.name for field in dataclasses.fields(cls)}:
            key = min(unknown)
            raise ValueError(f"[env] has the unknown key {key!r}, and its arguments belong in [env.kwargs]")
        fields["name"] = str(fields.get("name", ""))
        fields["kwargs"] = {**fields.get("kwargs", {}), **literals}
        fields["unstored_kwargs"] = tuple(map(str, fields.get("unstored_kwargs", ())))
        if not isinstance(fields.get("wrappers", []), list | tuple):
            raise ValueError("wrappers must be a list of names")
        fields["wrappers"] = tuple(map(str, fields.get("wrappers", ())))
        if "criterion" in fields:
            fields["criterion"] = Criterion(**fields["criterion"])
        return cls(**fields)

    def is_the_same(self, other: EnvRecord) -> bool:
        if self.content and other.content:
            return self.content == other.content
        return (last_name(self.name), self.kwargs) == (last_name(other.name), other.kwargs)

    def is_called(self, name: str) -> bool:
        return not self.name or last_name(name) == last_name(self.name)

    def again[Env](
        self, named: Env | None, given: Mapping[str, object], wrappers: object
    ) -> tuple[Env | str, dict[str, object]]:
        """The environment, `named` or this one, and its arguments: those `given`, over this one's.

        If this one had wrappers, `wrappers` must not be None.
        """
        if named is None:
            if not self.registered or not is_plain_id(self.name):
                raise NotNamed("environment", "env", self.name)
        elif not self.is_called(named if isinstance(named, str) else callable_name(named)):
            return named, dict(given)
        if self.wrappers and wrappers is None:
            error = NotNamed("wrapper", "wrappers", ", ".join(self.wrappers))
            named_flags = (NotNamed("wrapper", "wrapper", name).flags for name in self.wrappers)
            error.flags = [word for flags in named_flags for word in flags]
            raise error
        if missing := set(self.unstored_kwargs) - given.keys():
            raise UsageError(
                f"No file could hold the environment's arguments {', '.join(sorted(missing))}. "
                "Give them again, with --env-kwargs or env_kwargs=."
            )
        return self.name if named is None else named, {**self.kwargs, **given}


def is_plain_id(name: str) -> bool:
    """Whether a name can be made again without importing anything that it chooses."""
    return name.count(":") == name.startswith(
        tuple(f"{suite}:" for suite in JAX_SUITES)
    ) and not name.endswith(".py")


def last_name(name: str) -> str:
    """What `Plant`, `plant.py:Plant` and `./plant.py:Plant` have in common."""
    return name if "(" in name else name.rpartition(":")[2]


def callable_name(function: object) -> str:
    """A class's or a function's name, with any arguments that are bound to it. An object has none."""
    if not isinstance(function, functools.partial):
        return str(getattr(function, "__name__", ""))
    bound = [*map(_short, function.args), *(f"{key}={_short(x)}" for key, x in function.keywords.items())]
    return f"{callable_name(function.func)}({', '.join(bound)})"


def steady_repr(value: object) -> str:
    """Without the addresses, which differ in each process."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _short(value: object) -> str:
    return callable_name(value) or steady_repr(value)[:200]


def _in_python(value: object) -> object:
    """With NumPy's numbers as Python's."""
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_in_python, value))
    if type(value) is dict:
        return {key: _in_python(item) for key, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def _fits_toml(value: object) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _fits_toml(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_fits_toml, value))
    return type(value) in (str, int, bool) or isinstance(value, float)


def _is_literal(value: object) -> bool:
    try:
        parsed = ast.literal_eval(repr(value))
        return type(parsed) is type(value) and bool(parsed == value)
    except ValueError, TypeError, SyntaxError:
        return False
