"""`matinee train` and `matinee eval`."""

import contextlib
import json
import sys
from pathlib import Path

from matinee.cli.cache import use_compilation_cache
from matinee.cli.flags import Parser, checked, given_settings
from matinee.config.catalog import ALGORITHMS, config_type
from matinee.config.settings import COUNT, SEED
from matinee.errors import UsageError


def train(words: list[str]) -> None:
    """Train an algorithm on an environment, and keep the run in a folder."""
    parser = Parser("train", train.__doc__)
    parser.usage = "matinee train ALGO ENV [options]"
    parser.add_argument("algorithm", metavar="ALGO", help=f"One of {', '.join(ALGORITHMS)}.")
    parser.add_argument("env", metavar="ENV", help="A Gymnasium id, module:Id, or file.py:ClassOrFactory.")
    parser.add_argument("--seed", type=checked("seed", SEED), default=0, help=f"{SEED.help} Default: 0.")
    parser.add_argument("--out", metavar="DIR", help="The run's folder. Default: a new one under runs/.")
    parser.add_env_options("auto")
    parser.add_json()
    # The algorithm decides which flags there are, so it is found before parsing.
    name = next((word for word in words if word.lower() in ALGORITHMS), None)
    if words and not words[0].startswith("-"):
        name = words[0]
    if name is None:
        parser.epilog = "`matinee train ALGO --help` lists an algorithm's settings."
    else:
        parser.add_settings(
            config_type(name)(), "settings [defaults, which an environment's preset overrides]"
        )
    arguments = parser.read(words)
    overrides = given_settings(arguments, config_type(arguments.algorithm))

    use_compilation_cache()
    from matinee import api
    from matinee.envs.presets import preset
    from matinee.runs.folder import POLICY, as_path, new_folder

    with _own_stdout(arguments.json):
        config = preset(arguments.algorithm, arguments.env, **overrides)
        label = f"{config.name}-{arguments.env.rpartition(':')[2]}"
        out = as_path("--out", arguments.out) if arguments.out else new_folder(Path("runs"), label)
        options = {name: getattr(arguments, name) for name in ("seed", "env_kwargs", "backend")}
        try:
            run = api.train(config, arguments.env, out=out, verbose=True, **options)
        except BaseException as error:
            if not isinstance(error, UsageError) and (out / POLICY).exists():
                error.add_note(f"The logs and the last sound policy are in {out}.")
            elif not arguments.out:
                with contextlib.suppress(OSError):  # each goes only if it is empty
                    out.rmdir()
                    out.parent.rmdir()
            raise
    if arguments.json:
        print(json.dumps({"out": str(out), "steps": run.steps, "seconds": run.seconds}))
    else:
        print(f"{run}.\nSaved in {out}")


def evaluate(words: list[str]) -> None:
    """Measure the return of a saved policy."""
    parser = Parser("eval", evaluate.__doc__)
    parser.add_argument("run", metavar="DIR", help="A run folder or a policy file.")
    parser.add_argument("--episodes", type=checked("episodes", COUNT), default=100, help="Default: 100.")
    parser.add_argument("--seed", type=checked("seed", SEED), default=0, help=f"{SEED.help} Default: 0.")
    parser.add_argument("--env", help="The environment. Default: the run's, if that is a registered id.")
    parser.add_env_options("gymnasium")
    parser.add_json()
    arguments = parser.read(words)

    use_compilation_cache()
    from matinee import api
    from matinee.runs.folder import as_path, trained_env
    from matinee.training import evaluation

    policy = api.load(arguments.run)
    env, kwargs = trained_env(as_path("DIR", arguments.run), arguments.env, arguments.env_kwargs or {})
    print(f"Playing {env}{f' with {kwargs}' if kwargs else ''}", file=sys.stderr)
    with _own_stdout(arguments.json):
        result = evaluation.evaluate(
            policy,
            env,
            arguments.episodes,
            arguments.seed,
            env_kwargs=kwargs,
            backend=arguments.backend,
        )
    print(json.dumps({"mean": result.mean, "returns": result.returns.tolist()}) if arguments.json else result)


def _own_stdout(only_json: bool) -> contextlib.AbstractContextManager[object]:
    """Under --json, what an environment prints goes to stderr."""
    return contextlib.redirect_stdout(sys.stderr) if only_json else contextlib.nullcontext()
