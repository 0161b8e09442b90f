"""Settings from a TOML file: a run's config.toml, or one that a person typed."""

import dataclasses
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from matinee.aliases import Json
from matinee.config.base import Config
from matinee.config.env_record import EnvRecord
from matinee.config.off_policy import OffPolicy
from matinee.config.options import Options
from matinee.config.other_names import field_hint
from matinee.config.settings import SEED, Setting, settings_of_all
from matinee.errors import UsageError
from matinee.version import refuse_newer

MAX_BYTES = 2**20
TABLES = ("settings", "options")  # their keys may also stand at the top
RECORD_KEYS = ("format_version", "versions", "code", "start")  # which only a run writes
OWN_KEYS = ("algorithm", "seed", "env", "env_kwargs", "backend", *RECORD_KEYS, *TABLES)


@dataclasses.dataclass(frozen=True)
class ConfigFile:
    path: Path = Path()
    algorithm: str | None = None
    seed: int | None = None
    env: EnvRecord = dataclasses.field(default_factory=EnvRecord)
    values: Json = dataclasses.field(default_factory=dict)
    is_whole: bool = False  # a run wrote it, and so what it leaves out is None, whatever a preset says

    @classmethod
    def read(cls, path: Path) -> Self:
        path = path / "config.toml" if path.is_dir() else path
        try:
            if path.stat().st_size > MAX_BYTES:
                raise UsageError(f"{path} is too large for a config: the most is {MAX_BYTES:,} bytes.")
            top = _merged(path, tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
        except UnicodeDecodeError as error:
            raise UsageError(f"{path} is not in UTF-8, as TOML must be. Save it as UTF-8.") from error
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise UsageError(f"{path} is not valid TOML: {error}.") from error
        refuse_newer(path, top.get("format_version"))
        named = top.get("env", {})
        table = {"name": named} if isinstance(named, str) else _table(path, top, "env")
        moved = {"env_kwargs": "kwargs", "backend": "backend"}  # from the top into [env]
        table = _merged(path, table, {inner: top[outer] for outer, inner in moved.items() if outer in top})
        try:
            env = EnvRecord.from_table(table)
        except (TypeError, ValueError) as error:
            raise UsageError(f"In {path}, the environment is wrong: {error}.") from error
        loose = {key: value for key, value in top.items() if key not in OWN_KEYS}
        values = _merged(path, loose, *(_table(path, top, name) for name in TABLES))
        seed = _value(path, "seed", SEED, values.pop("seed", top.get("seed", 0)))
        return cls(path, top.get("algorithm"), seed, env, values, "versions" in top)

    def chosen(self, kinds: Sequence[type[Config]]) -> Json:
        """Its settings of these algorithms, and its options, checked."""
        known = settings_of_all(Options, *kinds)
        if "address" in self.values:  # a cluster's answers are pickles, which run code
            raise UsageError(f"{self.path} has an address, but no file may choose a cluster. Use --address.")
        for name in self.values:
            if name not in known:
                owners = " or ".join(kind.__name__ for kind in kinds)
                hint = field_hint(name, [*known, *OWN_KEYS])
                raise UsageError(f"{self.path} has the key {name!r}, which is no setting of {owners}.{hint}")
        absent: Json = {name: None for name, setting in known.items() if setting.optional and self.is_whole}
        for kind in kinds:
            if self.is_whole and issubclass(kind, OffPolicy):  # a run of format 1 had none of these parts
                absent |= {name: value for name, value in kind.PLAIN.items() if isinstance(value, bool)}
        given = {name: _value(self.path, name, known[name], value) for name, value in self.values.items()}
        return absent | given


def _table(path: Path, parent: Json, name: str) -> Json:
    if not isinstance(table := parent.get(name, {}), dict):
        raise UsageError(f"In {path}, {name} must be a table, not {table!r}.")
    return table


def _merged(path: Path, *tables: Json) -> Json:
    """The tables as one, with `Rollout-Steps` spelt `rollout_steps`."""
    joined = {}
    for key, value in (item for table in tables for item in table.items()):
        if (name := key.strip().lower().replace("-", "_")) in joined:
            raise UsageError(f"{path} gives {name} twice.")
        joined[name] = value
    return joined


def _value(path: Path, name: str, setting: Setting, value: object) -> Any:
    if isinstance(value, str) or (isinstance(value, int) and setting.kind == tuple[int, ...]):
        value = setting.parse(str(value).strip())
    try:
        return setting.check(name, value)
    except UsageError as error:
        raise UsageError(f"In {path}, {error}") from error
