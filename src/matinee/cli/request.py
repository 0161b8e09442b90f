"""What `train`, `sweep` and `tune` share: algorithms, environments and settings, from flags and a file."""

import argparse
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from matinee.cli.cache import use_compilation_cache
from matinee.cli.flags import Parser, given_settings, own_stdout
from matinee.config.base import Config
from matinee.config.catalog import ALGORITHMS, config_type
from matinee.config.env_record import last_name
from matinee.config.file import ConfigFile
from matinee.config.options import Options
from matinee.config.settings import settings_of
from matinee.errors import NotNamed, UsageError


@dataclasses.dataclass(frozen=True)
class Request:
    arguments: argparse.Namespace
    algorithms: list[str]
    envs: list[str]
    settings: dict[str, Any]  # over the preset's
    options: dict[str, Any]  # with `env_kwargs` and `backend`
    seed: int

    @classmethod
    def read(
        cls,
        command: Callable[..., None],
        words: list[str],
        declare: Callable[[Parser], None],
        many: bool = False,
    ) -> Self:
        """`declare` adds the command's own flags. With `many`, ALGO and ENV may be lists."""
        parser, listed = Parser(command.__name__, command.__doc__), ", or several with commas" * many
        parser.usage = f"{parser.prog} ALGO ENV [options]"
        parser.add_argument(
            "algorithm", nargs="?", metavar="ALGO", help=f"One of {', '.join(ALGORITHMS)}{listed}."
        )
        parser.add_argument(
            "env",
            nargs="?",
            metavar="ENV",
            help=f"A Gymnasium id, module:Id, file.py:Name or unity:PATH{listed}.",
        )
        declare(parser)
        parser.add_argument("--out", metavar="DIR", help="The folder to write. Default: one under runs/.")
        parser.add_argument("--config", metavar="FILE", help="A TOML file of settings, which flags override.")
        parser.add_env_options(None)
        parser.add_json()
        parser.add_settings(Options(), "options")
        # The algorithm decides which flags there are, so it is found before parsing.
        path = parser.peek(words, "--config")
        file = ConfigFile.read(Path(path).expanduser()) if path else ConfigFile()
        names = _algorithms(words, many) or ([] if file.algorithm is None else [file.algorithm])
        kinds = [config_type(name) for name in names]
        for kind in kinds:
            parser.add_settings(kind(), f"{kind.__name__}'s settings [defaults, which a preset overrides]")
        parser.epilog = None if kinds else f"`{parser.prog} ALGO --help` lists an algorithm's settings."
        arguments = parser.read(words)
        if arguments.algorithm and arguments.algorithm.lower().split(",") != [name.lower() for name in names]:
            config_type(arguments.algorithm)
        if not kinds or not (arguments.env or file.env.name):
            parser.error("ALGO and ENV are required")
        if file.algorithm is not None and config_type(file.algorithm) not in kinds:
            raise UsageError(f"{file.path} is for {file.algorithm}, not {','.join(names)}.")
        flags = given_settings(arguments, Options, *kinds)
        settings = _over(file.chosen(kinds), flags)
        options = {name: settings.pop(name) for name in settings_of(Options) if name in settings}
        env, env_options = _environment(arguments, file)
        if ":" in str(settings.get("network")):
            if "network" not in flags:
                raise NotNamed("network", "network", settings["network"].removeprefix("custom:"))
            settings["network"] = torso(flags["network"])
        seed = next(each for each in (getattr(arguments, "seed", None), file.seed, 0) if each is not None)
        return cls(arguments, names, env.split(",") if many else [env], settings, options | env_options, seed)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        use_compilation_cache()
        with own_stdout(self.arguments.json):
            yield

    @contextlib.contextmanager
    def resumable(self, command: str) -> Iterator[Path]:
        """Run a study, and give its folder. The same command finds the same one, and so can be run again."""
        with self.running():
            from matinee.storage.files import as_path, slug

            label = "-".join([command, *map(str.lower, self.algorithms), *map(last_name, self.envs)])
            given = self.arguments.out
            out = Path("runs", slug(label)) if given is None else as_path("--out", given)
            try:
                yield out
            except KeyboardInterrupt as interrupt:
                interrupt.add_note(f"The work so far is in {out}. The same command finishes it.")
                raise


def torso(name: str | None) -> Any:
    """The network that `--network file.py:Name` names."""
    from matinee.envs.naming import FileTorso, load_factory
    from matinee.networks.agent import Networks

    made = name and load_factory(name)
    return made if isinstance(made, type) and issubclass(made, Networks) else name and FileTorso(name)


def _algorithms(words: list[str], many: bool) -> list[str]:
    named = [word for word in words if all(name in ALGORITHMS for name in word.lower().split(","))]
    word = words[0] if words and not words[0].startswith("-") else next(iter(named), None)
    return [] if word is None else word.split(",") if many else [word]


def _over(stored: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """Flags over a file's settings. A schedule as long as the file's budget follows a longer one."""
    if stored.get("schedule_steps") and "steps" in stored and "steps" in flags:
        base = Config(steps=stored["steps"], schedule_steps=stored["schedule_steps"])
        stored["schedule_steps"] = base.with_budget(flags["steps"]).schedule_steps
    return stored | flags


def _environment(arguments: argparse.Namespace, file: ConfigFile) -> tuple[str, dict[str, Any]]:
    try:
        env, kwargs = file.env.again(arguments.env, arguments.env_kwargs or {})
    except NotNamed as error:
        error.flags[:1] = [] if arguments.algorithm else [str(file.algorithm)]  # here it is no flag
        raise
    backend = arguments.backend or (file.env.backend if file.env.is_called(env) else "auto")
    return env, {"env_kwargs": kwargs, "backend": backend}
