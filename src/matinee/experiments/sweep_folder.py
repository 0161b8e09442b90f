"""A sweep's folder: one for each setting, and in that an ordinary run folder for each seed."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from matinee.config.base import Config
from matinee.config.env_record import EnvRecord, last_name
from matinee.config.options import Options
from matinee.envs.source import Source
from matinee.experiments import format_1
from matinee.storage.description import Description
from matinee.storage.files import SWEEP, reading, slug, write_text
from matinee.storage.folder import locked, refuse_occupied
from matinee.training.start import Start
from matinee.version import FORMAT_VERSION, refuse_newer

SHAPING = ("log_info", "eval_every", "eval_episodes", "stop_at")  # the options that change what a run leaves


class SweepFolder:
    def __init__(self, path: Path) -> None:
        refuse_occupied(path)
        self.path = path
        self._taken = {child.name.rpartition("-")[2]: child for child in path.glob("*-*")}
        # Only a folder of format 1 has these. `adopted` has the content that each old name was found to mean.
        self._samples: dict[str, Any] | None = None
        self._adopted: dict[str, str | None] = {}
        if (path / SWEEP).exists():
            with reading(path / SWEEP, "sweep's index"):
                index = json.loads((path / SWEEP).read_bytes())
                refuse_newer(path / SWEEP, index.get("format_version"))
                if "samples" in index:
                    self._samples = {name: [*map(float, sample)] for name, sample in index["samples"].items()}
                self._adopted = dict(index.get("adopted", {}))

    def adopts(self, source: Source) -> bool:
        """Whether runs of format 1 in this folder may be this environment's."""
        name = format_1.old_identity(source.record)
        is_new = name not in self._adopted
        if is_new and self._samples is not None and format_1.is_the_same(source, self._samples):
            self._adopted[name] = source.record.content
        return self._adopted.get(name) == source.record.content

    def place(
        self, config: Config, env: EnvRecord, options: Options, varied: Iterable[str], start: Start | None
    ) -> tuple[Path, Config]:
        """A setting's folder, and the config of the runs in it.

        Its name says what the grid varies, and ends in a hash of all settings, by which it is found.
        """
        name, old = format_1.old_identity(env), format_1.old_config(config)
        found = self._taken.get(_digest(Description.of(old, env, 0, options), name, options))
        if found and not start and self._adopted.get(name) == env.content:
            return found, old
        stored = Description.of(config, env, 0, options)
        content = [env.content, env.backend, stored.code, *([start.record.content] if start else [])]
        digest = _digest(stored, content, options)
        shown = [name for name in varied if name in stored.settings]
        values = [f"{name}={stored.settings[name]}".replace(", ", "x") for name in shown]
        label = re.sub(r"[(),]", "", "-".join([config.name, last_name(env.name), *values]))
        return self._taken.get(digest, self.path / f"{slug(label)}-{digest}"), config

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        index: dict[str, Any] = {"format_version": FORMAT_VERSION}
        if self._samples is not None:
            index |= {"samples": self._samples, "adopted": self._adopted}
        with locked(self.path):
            write_text(self.path / SWEEP, json.dumps(index) + "\n")
            yield


def _digest(stored: Description, content: object, options: Options) -> str:
    identity = [stored.algorithm, content, stored.settings, [getattr(options, name) for name in SHAPING]]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
