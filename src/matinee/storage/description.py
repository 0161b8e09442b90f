"""config.toml: what a run is. Reading one imports and runs nothing that it names."""

import dataclasses
import functools
import platform
import tomllib
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Self

import tomlkit

from matinee.algorithms.registry import learner_type
from matinee.aliases import Json
from matinee.config.base import Config
from matinee.config.catalog import ALGORITHMS
from matinee.config.env_record import EnvRecord
from matinee.config.options import Options
from matinee.config.settings import SEED, settings_of
from matinee.config.start_record import StartRecord
from matinee.envs.identity import content_of
from matinee.envs.naming import FileTorso, load_factory
from matinee.errors import UsageError
from matinee.storage import migrations
from matinee.storage.files import CONFIG, reading, with_tuples
from matinee.storage.policy_file import named_network, network_name
from matinee.version import FORMAT_VERSION, __version__, refuse_newer


@dataclasses.dataclass(frozen=True)
class Description:
    """As plain data. A setting that is None is left out."""

    algorithm: str
    seed: int
    env: EnvRecord  # with only the arguments that TOML can hold
    settings: Json
    options: Json
    code: str | None = None  # a hash of any torso and learner of the user's
    start: StartRecord | None = None  # with `init` or `demos`

    @classmethod
    def of(
        cls, config: Config, env: EnvRecord, seed: int, options: Options, start: StartRecord | None = None
    ) -> Self:
        settings, chosen = (
            {name: value for name, value in vars(fields).items() if value is not None}
            for fields in (config, options.replace(address=None))
        )
        settings["network"] = network_name(config.network)
        return cls(config.name, seed, env.stored(), settings, chosen, _own_code(config), start)

    def data(self) -> Json:
        return {
            "format_version": FORMAT_VERSION,
            "algorithm": self.algorithm,
            "seed": self.seed,
            **({"code": self.code} if self.code else {}),
            "env": self.env.table(),
            **({"start": self.start.table()} if self.start else {}),
            "settings": self.settings,
            "options": self.options,
            "versions": _versions(),
        }

    def toml(self) -> str:
        return tomlkit.dumps(self.data())

    @classmethod
    def from_data(cls, data: Json) -> Self:
        record = EnvRecord.from_table(data["env"])
        settings, options = with_tuples(data["settings"]), with_tuples(data["options"])
        if "matinee" not in data["versions"] or "steps" not in settings:  # the first comes last in the file
            raise ValueError("it is cut short")
        if data["format_version"] == 1:
            settings = migrations.settings_from_1(settings)
        algorithm, seed = str(data["algorithm"]), SEED.check("seed", data["seed"])
        start = StartRecord.from_table(data["start"]) if "start" in data else None
        return cls(algorithm, seed, record, settings, options, data.get("code"), start)

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (file := folder / CONFIG).is_file():
            raise UsageError(f"There is no run in {folder}: it has no {CONFIG}.")
        with reading(file, "run's config"):
            data = tomllib.loads(file.read_text(encoding="utf-8-sig"))
            refuse_newer(file, data["format_version"])
            return cls.from_data(data)

    def config(
        self, folder: Path, algorithm: Config | type[Config] | None, network: Callable[..., object] | None
    ) -> Config:
        """The run's config. A class or a torso of the user's must be named again."""
        given = type(algorithm) if isinstance(algorithm, Config) else algorithm
        kind, settings = given or ALGORITHMS.get(self.algorithm), dict(self.settings)
        if not isinstance(kind, type) or kind.__name__.lower() != self.algorithm:
            raise UsageError(
                f"This run's algorithm is {self.algorithm!r}. Name its config class again: "
                f"mt.resume({str(folder)!r}, algorithm=...)"
            )
        settings["network"] = named_network(str(settings.get("network")), network)
        absent: Json = {name: None for name, setting in settings_of(kind).items() if setting.optional}
        return kind(**absent | settings)


def _own_code(config: Config) -> str | None:
    torso = load_factory(config.network.name) if isinstance(config.network, FileTorso) else config.network
    own = [torso] if callable(torso) else []
    if not (learner := learner_type(config)).__module__.startswith("matinee."):
        own.append(learner)
    return content_of(*own) if own else None


@functools.cache
def _versions() -> dict[str, str]:
    libraries = ("jax", "jaxlib", "equinox", "optax", "gymnasium", "numpy")
    found = {library: version(library) for library in libraries}
    return {"matinee": __version__, "python": platform.python_version()} | found
