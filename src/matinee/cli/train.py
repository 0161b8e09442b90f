"""`matinee train` and `matinee resume`."""

import argparse
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matinee.cli.cache import use_compilation_cache
from matinee.cli.flags import Parser, checked, given_settings, own_stdout
from matinee.cli.request import Request, torso
from matinee.cli.streams import command_line
from matinee.config.base import Config
from matinee.config.catalog import ALGORITHMS
from matinee.config.env_record import last_name
from matinee.config.options import Options
from matinee.config.settings import may_change, settings_of
from matinee.errors import Diverged, UsageError


def train(words: list[str]) -> None:
    """Train an algorithm on an environment, and keep the run in a folder."""
    request = Request.read(train, words, Parser.add_seed)
    (algorithm,), (env,), given = request.algorithms, request.envs, request.arguments.out
    with request.running():
        from matinee import api
        from matinee.storage.files import as_path, new_folder

        label = f"{algorithm.lower()}-{Path(last_name(env)).name}"
        out = as_path("--out", given) if given is not None else new_folder(Path("runs"), label)
        made = (out, out.parent) if given is None else () if out.exists() else (out,)
        try:
            with _saying_what_is_kept(out, env, getattr(request.arguments, "network", None)):
                preset = api.Preset(algorithm, request.settings)
                run = api.train(preset, env, seed=request.seed, out=out, verbose=True, **request.options)
        finally:
            with contextlib.suppress(OSError):  # each goes only if it is empty
                for folder in made:
                    folder.rmdir()
    _print(run, out, request.arguments.json)


def resume(words: list[str]) -> None:
    """Go on with an interrupted run, or extend a finished one."""
    parser = Parser("resume", resume.__doc__)
    parser.add_argument("run", metavar="DIR", help="A run folder.")
    parser.add_argument(
        "--steps",
        type=checked("steps", settings_of(Config)["steps"]),
        help="The total. Default: the run's budget.",
    )
    parser.add_own_code()
    parser.add_env_options(None, backends=False)
    parser.add_json()
    parser.add_settings(Options(), "options [defaults, where the run gave none]")
    changeable = parser.add_argument_group(
        "settings that may change [the run's], where its algorithm has them"
    )
    known = {
        name: each
        for kind in ALGORITHMS.values()
        for name, each in settings_of(kind).items()
        if may_change(kind, name)
    }
    for name, setting in known.items():
        flag, described = "--" + name.replace("_", "-"), setting.help.replace("%", "%%")
        changeable.add_argument(
            flag, type=setting.parse, default=argparse.SUPPRESS, metavar="N", help=described
        )
    arguments = parser.read(words)
    options = given_settings(arguments, Options) | {
        name: x for name, x in vars(arguments).items() if name in known
    }

    use_compilation_cache()
    from matinee import api

    named = {name: getattr(arguments, name) for name in ("env", "steps", "env_kwargs")}
    with (
        own_stdout(arguments.json),
        _saying_what_is_kept(Path(arguments.run), arguments.env, arguments.network),
    ):
        run = api.resume(arguments.run, network=torso(arguments.network), verbose=True, **named, **options)
    _print(run, Path(arguments.run), arguments.json)


@contextlib.contextmanager
def _saying_what_is_kept(out: Path, env: str | None, network: str | None) -> Iterator[None]:
    from matinee.storage.files import POLICY

    try:
        yield
    except BaseException as error:
        if not isinstance(error, UsageError) and (out / POLICY).exists():
            own = [
                word
                for flag, name in (("--env", env), ("--network", network))
                if ":" in (name or "")
                for word in (flag, name)
            ]
            lower = " with a lower learning rate as a flag" * isinstance(error, Diverged)
            command = command_line(["matinee", "resume", str(out), *map(str, own)])
            error.add_note(
                f"The logs and the last sound policy are in {out}. To go on, run this{lower}: {command}"
            )
        elif isinstance(error, KeyboardInterrupt):
            error.add_note("No rollout was complete, so there was nothing to keep.")
        raise


def _print(run: Any, out: Path, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"out": str(out), "steps": run.steps, "seconds": run.seconds}))
        return
    if run.best_policy:
        pairs = zip(run.evaluations["mean"], run.evaluations["step"], strict=True)
        best, step = max(pair for pair in pairs if pair[1] > run.record.outcome.best_since)
        print(f"The best evaluation, {best:.5g}, was at step {step:,}.")
    print(f"{run}.\nSaved in {out}")
