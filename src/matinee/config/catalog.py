"""The algorithms by name, and their presets."""

import functools
import tomllib
from importlib import resources

from matinee.aliases import Json
from matinee.config.base import Config
from matinee.config.off_policy import D4PG, DDPG, SAC, TD3
from matinee.config.on_policy import A2C, PPO, TNPG, TRPO
from matinee.errors import UsageError, suggestion

ALGORITHMS: dict[str, type[Config]] = {
    algorithm.__name__.lower(): algorithm for algorithm in (A2C, PPO, TRPO, TNPG, DDPG, D4PG, TD3, SAC)
}
AUTO = "auto"
NAMES = (AUTO, *ALGORITHMS)


def is_auto(name: object) -> bool:
    return isinstance(name, str) and name.lower() == AUTO


def config_types(*names: object) -> list[type[Config]]:
    """The config classes that any of these names may come to."""
    return [kind for name in names for kind in ((SAC, PPO) if is_auto(name) else (config_type(name),))]


def config_type(name: object) -> type[Config]:
    """The config class that a name such as "ppo" stands for."""
    if isinstance(name, str) and name.lower() in ALGORITHMS:
        return ALGORITHMS[name.lower()]
    if isinstance(name, type) and issubclass(name, Config):
        raise UsageError(f"Pass an instance, {name.__name__}(), in place of the class {name.__name__}.")
    hint = suggestion(str(name), NAMES)
    raise UsageError(
        f"There is no algorithm {name!r}.{hint} The algorithms are {', '.join(ALGORITHMS)} and auto."
    )


@functools.cache
def _presets(algorithm: str) -> list[Json]:
    file = resources.files("matinee.config") / "presets" / f"{algorithm}.toml"
    shared = tomllib.loads(file.read_text(encoding="utf-8"))
    entries = shared.pop("preset")
    return [shared | entry for entry in entries]


def tuned_settings(algorithm: str, *names: str) -> tuple[str | None, Json]:
    """The first of `names` (an id, then its family) that has tuned settings, and those."""
    for name in names:
        for entry in _presets(algorithm.lower()):
            if name in entry["envs"]:
                settings = {field: value for field, value in entry.items() if field != "envs"}
                return name, {field: None if value == "none" else value for field, value in settings.items()}
    return None, {}
