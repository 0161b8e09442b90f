"""`matinee train` and `matinee resume`."""

import contextlib
import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import matinee as mt
from matinee.cli.flags import Parser
from matinee.cli.request import Request, declare_request, torso
from matinee.cli.streams import command_line, own_stdout
from matinee.config.catalog import ALGORITHMS
from matinee.config.env_record import is_plain_id, last_name
from matinee.config.options import Options
from matinee.config.settings import Setting, may_change, settings_of
from matinee.errors import Diverged, UsageError


def declare_train(parser: Parser) -> None:
    parser.add_seed()
    declare_request(parser)


def train(arguments: Namespace) -> None:
    """Train an algorithm on an environment, and keep the run in a folder."""
    from matinee.api import Preset
    from matinee.storage.files import as_path, new_folder

    request = Request.of(arguments)
    preset, env = Preset(request.algorithms[0], request.settings), request.env
    if arguments.out is None:
        out = new_folder(Path("runs"), f"{preset.name.lower()}-{Path(last_name(env)).name}")
        new_folders = [out, out.parent]
    else:
        out = as_path("--out", arguments.out)
        new_folders = [] if out.exists() else [out]
    try:
        own_code = _own_code(env, arguments.settings.get("network"), arguments.wrapper)
        with own_stdout(arguments.json), _saying_what_is_kept(out, own_code):
            run = mt.train(preset, env, seed=request.seed, out=out, verbose=True, **request.options)
    finally:
        with contextlib.suppress(OSError):  # each goes only if it is empty
            for folder in new_folders:
                folder.rmdir()
    _print(run, out, arguments.json)


def declare_resume(parser: Parser) -> None:
    parser.add("run", "A run folder.", "DIR")
    parser.add_number("--steps", "The total. Default: the run's budget.", settings_of(mt.Config)["steps"])
    parser.add_env()
    parser.add_network()
    parser.add_env_kwargs()
    parser.add_json()
    parser.add_config("options [defaults, where the run gave none]", Options())
    changeable: dict[str, Setting] = {}
    for kind in ALGORITHMS.values():
        changeable |= {name: setting for name, setting in settings_of(kind).items() if may_change(kind, name)}
    parser.add_settings("settings that may change [the run's], where its algorithm has them", changeable)


def resume(arguments: Namespace) -> None:
    """Go on with an interrupted run, or extend a finished one."""
    out = Path(arguments.run)
    options = arguments.settings | {name: getattr(arguments, name) for name in ("env", "steps", "env_kwargs")}
    options["wrappers"], own_code = (
        arguments.wrapper,
        _own_code(arguments.env, arguments.network, arguments.wrapper),
    )
    with own_stdout(arguments.json), _saying_what_is_kept(out, own_code):
        run = mt.resume(arguments.run, network=torso(arguments.network), verbose=True, **options)
    _print(run, out, arguments.json)


def _own_code(env: str | None, network: str | None, wrappers: list[str] | None) -> list[str]:
    """The flags that name the user's own code again."""
    named = [("--env", env), ("--network", network)]
    named = [(flag, name) for flag, name in named if name and not is_plain_id(name)]
    named += [("--wrapper", name) for name in wrappers or ()]
    return [str(word) for pair in named for word in pair]


@contextlib.contextmanager
def _saying_what_is_kept(out: Path, own_code: list[str]) -> Iterator[None]:
    from matinee.storage.files import POLICY

    try:
        yield
    except BaseException as error:
        if not isinstance(error, UsageError) and (out / POLICY).exists():
            words = ["matinee", "resume", str(out), *own_code]
            advice = " with a lower learning rate as a flag" if isinstance(error, Diverged) else ""
            kept = f"The logs and the last sound policy are in {out}."
            error.add_note(f"{kept} To go on, run this{advice}: {command_line(words)}")
        elif isinstance(error, KeyboardInterrupt):
            error.add_note("No rollout was complete, so there was nothing to keep.")
        raise


def _print(run: mt.Run, out: Path, as_json: bool) -> None:
    if as_json:
        solved = {"solved_at": run.solved_at} if run.env.criterion else {}
        print(json.dumps({"out": str(out), "steps": run.steps, "seconds": run.seconds} | solved))
        return
    if run.best_policy:
        pairs = zip(run.evaluations["mean"], run.evaluations["step"], strict=True)
        best, step = max((mean, step) for mean, step in pairs if step > run.record.outcome.best_since)
        print(f"The best evaluation, {best:.5g}, was at step {step:,}.")
    print(f"{run}.")
    if criterion := run.env.criterion:
        print(f"Solved means a mean score of {criterion.score:g} over {criterion.episodes:,} episodes.")
    print(f"Saved in {out}")
