"""The commands that use a saved policy: `matinee eval`, `matinee watch` and `matinee export`."""

import json
import math
import sys
from argparse import BooleanOptionalAction, Namespace
from typing import TYPE_CHECKING, Any

import matinee as mt
from matinee.cli.flags import Parser
from matinee.cli.request import torso
from matinee.cli.streams import own_stdout
from matinee.config.options import Options
from matinee.config.settings import STEP_LIMIT, settings_of

if TYPE_CHECKING:
    from matinee.storage.description import Description


def _declare_policy(parser: Parser) -> None:
    parser.add("run", "A run folder or a policy file.", "DIR")
    parser.add("--best", "The best policy by --eval-every, not the last.", action="store_true")


def _declare_playing(parser: Parser, episodes: int, max_steps: int) -> None:
    _declare_policy(parser)
    parser.add_env()
    parser.add_network()
    parser.add_seed(0)
    parser.add_env_kwargs()
    parser.add_backend("gymnasium")
    parser.add_number("--episodes", f"How many to play. Default: {episodes}.", default=episodes)
    about = f"Where an episode is cut. Default: {max_steps:,}."
    parser.add_number("--max-steps", about, STEP_LIMIT, default=max_steps)


def _policy(arguments: Namespace) -> mt.Policy:
    return mt.load(arguments.run, best=arguments.best, network=torso(arguments.network))


def _description(arguments: Namespace) -> Description | None:
    """That of the policy's run, if it lies in a run folder."""
    from matinee.storage.description import Description
    from matinee.storage.files import CONFIG, as_path

    path = as_path("DIR", arguments.run)
    folder = path if path.is_dir() else path.parent
    return Description.read(folder) if (folder / CONFIG).exists() else None


def _playing_options(arguments: Namespace) -> dict[str, Any]:
    """The environment and the flags of `_declare_playing`, as keywords for `evaluate` or `watch`."""
    options = {name: getattr(arguments, name) for name in ("episodes", "seed", "max_steps", "backend")}
    env, kwargs, run = arguments.env, arguments.env_kwargs or {}, _description(arguments)
    if run and run.env.name:
        stored = run.env
        if stored.backend == "envpool" and not env and arguments.backend == "gymnasium":
            options["backend"] = "envpool"  # its ids and arguments are its own
        env, kwargs = stored.again(env, kwargs, arguments.wrapper)
    elif not env:
        message = f"{arguments.run} has no config.toml to say which environment to use. Name it with --env."
        raise mt.UsageError(message)
    print(f"Playing {env} with {kwargs}" if kwargs else f"Playing {env}", file=sys.stderr)
    return options | {"env": env, "env_kwargs": kwargs, "wrappers": arguments.wrapper}


def declare_evaluate(parser: Parser) -> None:
    options = settings_of(Options)
    _declare_playing(parser, episodes=100, max_steps=100_000)
    parser.add_number("--workers", "Processes to play in.", options["workers"], default=0)
    about = "Only draw the actions, or only take the most likely. Default: both, if they score differently."
    parser.add("--sample", about, action=BooleanOptionalAction)
    about = "Keys of info to give the mean of, such as is_success."
    parser.add("--log-info", about, "A,B", type=options["log_info"].parse, action="extend", default=[])
    about = "A controller to compare with, as file.py:name. Default: the run's teacher, if it had one."
    parser.add("--demos", about, "NAME")
    parser.add_json()


def evaluate(arguments: Namespace) -> None:
    """Measure the return of a saved policy."""
    policy, options = _policy(arguments), _playing_options(arguments)
    options |= {"workers": arguments.workers, "log_info": arguments.log_info}
    with own_stdout(arguments.json):
        result = mt.evaluate(policy, sample=bool(arguments.sample), **options)
        sampled = mt.evaluate(policy, sample=True, **options) if arguments.sample is None else None
        teacher = _teacher(arguments, options)
    if arguments.json:
        others = {"sampled": sampled, "teacher": teacher}
        print(json.dumps(_as_data(result) | {name: _as_data(each) for name, each in others.items() if each}))
        return
    if sampled and (sampled.interval[0] > result.interval[1] or sampled.interval[1] < result.interval[0]):
        print(f"Most likely actions: {result}\nDrawn actions:       {sampled}")
        if sampled.mean > result.mean:
            print("This policy needs to draw its actions. Use policy.sample(obs), or --sample.")
        else:
            print("Use the most likely actions, as policy(obs) does.")
    else:
        print(result)
    if teacher and teacher.info:
        print(f"The teacher: {teacher}")
    if teacher:
        print(result.versus(teacher))


def _teacher(arguments: Namespace, options: dict[str, Any]) -> mt.Evaluation | None:
    from matinee.envs.naming import load_factory

    if arguments.demos:
        return mt.evaluate(load_factory(arguments.demos), **options)
    start = run.start if (run := _description(arguments)) else None
    is_the_runs = run and options["env_kwargs"] == run.env.kwargs and run.env.is_called(options["env"])
    return (
        mt.Evaluation.of_returns(start.teacher_returns)
        if start and start.teacher_returns and is_the_runs
        else None
    )


def _as_data(result: mt.Evaluation) -> dict[str, object]:
    data: dict[str, object] = {"mean": result.mean, "returns": result.returns.tolist()}
    if result.info:
        data["info"] = {
            name: [None if math.isnan(value) else value for value in values.tolist()]
            for name, values in result.info.items()
        }
    return data


def declare_watch(parser: Parser) -> None:
    _declare_playing(parser, episodes=1, max_steps=10_000)
    parser.add("--video", "Write this .gif or .mp4 file, and open no window.", "FILE")
    parser.add("--fps", "Steps shown per second. Default: the environment's own.", type=float)


def watch(arguments: Namespace) -> None:
    """Show a saved policy in a window, or record it as a GIF or an MP4."""
    policy, options = _policy(arguments), _playing_options(arguments)
    mt.watch(policy, video=arguments.video, fps=arguments.fps, verbose=True, **options)
    if arguments.video:
        print(f"Wrote {arguments.video}")


def declare_export(parser: Parser) -> None:
    _declare_policy(parser)
    parser.add("file", "Where to write it.", "FILE.onnx")
    parser.add_network()


def export(arguments: Namespace) -> None:
    """Write a saved policy as an ONNX model."""
    path = mt.export(_policy(arguments), arguments.file)
    from matinee.policy.export.model import signature  # after `export`, which says if onnx is missing

    print(f"Wrote {path}", signature(path), sep="\n")
