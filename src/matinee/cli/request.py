"""What `train`, `sweep` and `tune` share: algorithms, environments and settings, from flags and a file."""

import argparse
import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from matinee.cli.flags import Parser
from matinee.cli.streams import own_stdout
from matinee.config.base import Config
from matinee.config.catalog import NAMES, config_types
from matinee.config.env_record import last_name
from matinee.config.file import ConfigFile
from matinee.config.options import Options
from matinee.config.settings import settings_of
from matinee.errors import NotNamed, UsageError


def declare_request(parser: Parser, many: bool = False) -> None:
    """Declare the shared arguments after the command's own. With `many`, ALGO and ENV may be lists."""
    listed = ", or several with commas" if many else ""
    parser.usage = f"{parser.prog} ALGO ENV [options]"
    parser.add("algorithm", f"One of {', '.join(NAMES)}{listed}.", "ALGO", nargs="?")
    parser.add(
        "env", f"A Gymnasium id, module:Id, suite:ID, file.py:Name or unity:PATH{listed}.", "ENV", nargs="?"
    )
    parser.add("--out", "The folder to write. Default: one under runs/.", "DIR")
    parser.add("--config", "A TOML file of settings, which flags override.", "FILE")
    parser.add("--init", "A run folder or a policy file to start from, which stays as it is.", "DIR")
    parser.add(
        "--demos", "A teacher: a Minari dataset's id or folder, or a function as file.py:name.", "NAME"
    )
    parser.add_env_kwargs()
    parser.add_backend(None)
    parser.add_json()
    parser.add_config("how to run [defaults]", Options())
    # The algorithm decides which flags there are, so it is found before parsing.
    file = _config_file(parser.words)
    word = _algorithm_word(parser.words) or file.algorithm
    if word is None:
        algorithms = []
        parser.epilog = f"`{parser.prog} ALGO --help` lists the settings, such as --steps and --hidden."
    else:
        algorithms = word.split(",") if many and isinstance(word, str) else [word]
    for kind in config_types(*algorithms):
        parser.add_config(f"{kind.__name__}'s settings [defaults, which a preset overrides]", kind())
    parser.set_defaults(prog=parser.prog, file=file, algorithms=algorithms)


def _config_file(words: Sequence[str]) -> ConfigFile:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config", nargs="?")
    known, _ = parser.parse_known_args(words)
    return ConfigFile.read(Path(known.config).expanduser()) if known.config else ConfigFile()


def _algorithm_word(words: Sequence[str]) -> str | None:
    """The first word or, if flags come first, the first that names algorithms."""
    if words and not words[0].startswith("-"):
        return words[0]
    return next((word for word in words if set(word.lower().split(",")) <= set(NAMES)), None)


@dataclasses.dataclass(frozen=True)
class Request:
    algorithms: list[str]
    env: str
    settings: dict[str, object]  # over the preset's
    options: dict[str, Any]  # with the other keywords of `train`
    seed: int

    @classmethod
    def of(cls, arguments: argparse.Namespace) -> Self:
        """Join the arguments of `declare_request` with the file that they name."""
        file: ConfigFile = arguments.file
        algorithms, flags = arguments.algorithms, arguments.settings
        if arguments.algorithm and arguments.algorithm.lower() != ",".join(algorithms).lower():
            config_types(*arguments.algorithm.split(","))  # refuses an unknown name
            raise UsageError(f"Put {arguments.algorithm} first, as a flag's value also names an algorithm.")
        if not algorithms or not (arguments.env or file.env.name):
            raise UsageError(f"ALGO and ENV are required. See `{arguments.prog} --help`.")
        kinds = config_types(*algorithms)
        if file.algorithm is not None and not set(config_types(file.algorithm)) <= set(kinds):
            raise UsageError(f"{file.path} is for {file.algorithm}, not {','.join(algorithms)}.")

        if file.algorithm is not None and len(algorithms) == 1:  # with "auto", the file's algorithm stands
            algorithms, kinds = [str(file.algorithm)], config_types(file.algorithm)
        settings = file.chosen(kinds)
        if settings.get("schedule_steps") and "steps" in settings and "steps" in flags:
            # A schedule as long as the file's budget follows a longer one.
            stored = Config(steps=settings["steps"], schedule_steps=settings["schedule_steps"])
            settings["schedule_steps"] = stored.with_budget(flags["steps"]).schedule_steps
        settings |= flags
        options = {name: settings.pop(name) for name in settings_of(Options) if name in settings}

        try:
            env, options["env_kwargs"] = file.env.again(
                arguments.env, arguments.env_kwargs or {}, arguments.wrapper
            )
        except NotNamed as error:
            if error.flags[0] == "--env":  # here the environment has no flag, and comes after ALGO
                name = error.flags[-1]
                error.flags = [name] if arguments.algorithm else [str(file.algorithm), name]
            raise
        options |= {"wrappers": arguments.wrapper, "init": arguments.init, "demos": arguments.demos}
        options["backend"] = arguments.backend or (file.env.backend if file.env.is_called(env) else "auto")
        if ":" in str(settings.get("network")):
            if "network" not in flags:
                raise NotNamed("network", "network", settings["network"].removeprefix("custom:"))
            settings["network"] = torso(flags["network"])
        seed = getattr(arguments, "seed", None)  # a sweep has no such flag
        if seed is None:
            seed = file.seed or 0
        return cls(algorithms, env, settings, options, seed)


@contextlib.contextmanager
def study_folder(command: str, arguments: argparse.Namespace, envs: Sequence[str]) -> Iterator[Path]:
    """Run a study, and give its folder. The same command finds the same one, and so can be run again."""
    from matinee.storage.files import as_path, slug

    label = "-".join([command, *map(str.lower, arguments.algorithms), *map(last_name, envs)])
    out = Path("runs", slug(label)) if arguments.out is None else as_path("--out", arguments.out)
    try:
        with own_stdout(arguments.json):
            yield out
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"The work so far is in {out}. The same command finishes it.")
        raise


def torso(name: str | None) -> Callable[..., object] | None:
    """The network that `--network file.py:Name` names."""
    from matinee.envs.naming import FileTorso, load_factory
    from matinee.networks.agent import Networks

    if not name:
        return None
    factory = load_factory(name)
    return factory if isinstance(factory, type) and issubclass(factory, Networks) else FileTorso(name)
