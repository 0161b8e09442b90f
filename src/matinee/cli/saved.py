"""`matinee eval`, and what it shares with the other commands that use a saved policy."""

import argparse
import json
import math
import sys
from typing import Any

from matinee.cli.cache import use_compilation_cache
from matinee.cli.flags import Parser, checked, own_stdout
from matinee.cli.request import torso
from matinee.config.options import Options
from matinee.config.settings import COUNT, STEP_LIMIT, settings_of
from matinee.errors import UsageError


def policy_parser(command: str, description: str | None, plays: bool = False) -> Parser:
    parser = Parser(command, description)
    parser.add_argument("run", metavar="DIR", help="A run folder or a policy file.")
    parser.add_argument("--best", action="store_true", help="The best policy by --eval-every, not the last.")
    parser.add_own_code(env=plays)
    return parser


def playing_parser(command: str, description: str | None, episodes: int, max_steps: int) -> Parser:
    parser = policy_parser(command, description, plays=True)
    parser.add_seed(0)
    parser.add_env_options("gymnasium")
    parser.add_argument(
        "--episodes",
        type=checked("episodes", COUNT),
        default=episodes,
        help=f"How many to play. Default: {episodes}.",
    )
    parser.add_argument(
        "--max-steps",
        type=checked("max_steps", STEP_LIMIT),
        default=max_steps,
        help=f"Where an episode is cut. Default: {max_steps:,}.",
    )
    return parser


def saved_policy(arguments: argparse.Namespace) -> Any:
    use_compilation_cache()
    import matinee

    return matinee.load(arguments.run, best=arguments.best, network=torso(arguments.network))


def playing_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The environment and the flags of `playing_parser`, as keywords for `evaluate` or `watch`."""
    from matinee.storage.description import Description
    from matinee.storage.files import CONFIG, as_path

    options = {name: getattr(arguments, name) for name in ("episodes", "seed", "max_steps", "backend")}
    path, given = as_path("DIR", arguments.run), arguments.env_kwargs or {}
    folder = path if path.is_dir() else path.parent
    if (folder / CONFIG).exists():
        stored = Description.read(folder)
        if stored.env.backend == "envpool" and not arguments.env and arguments.backend == "gymnasium":
            options["backend"] = "envpool"  # its ids and arguments are its own
        env, given = stored.env.again(arguments.env, given)
    elif not (env := arguments.env):
        raise UsageError(
            f"There is no {folder / CONFIG} to say which environment to use. Name it with --env."
        )
    print(f"Playing {env}{f' with {given}' if given else ''}", file=sys.stderr)
    return options | {"env": env, "env_kwargs": given}


def evaluate(words: list[str]) -> None:
    """Measure the return of a saved policy."""
    parser = playing_parser("eval", evaluate.__doc__, episodes=100, max_steps=100_000)
    parser.add_argument(
        "--workers",
        type=checked("workers", settings_of(Options)["workers"]),
        default=0,
        help="Processes to play in.",
    )
    parser.add_argument(
        "--sample",
        action=argparse.BooleanOptionalAction,
        help="Only draw the actions, or only take the most likely. Default: play both ways.",
    )
    parser.add_argument(
        "--log-info",
        type=settings_of(Options)["log_info"].parse,
        action="extend",
        default=[],
        metavar="A,B",
        help="Keys of info to give the mean of, such as is_success.",
    )
    parser.add_json()
    arguments = parser.read(words)
    policy, options = saved_policy(arguments), playing_options(arguments)
    from matinee.policy import evaluation

    options |= {"workers": arguments.workers, "log_info": arguments.log_info}
    with own_stdout(arguments.json):
        result = evaluation.evaluate(policy, sample=bool(arguments.sample), **options)
        sampled = evaluation.evaluate(policy, sample=True, **options) if arguments.sample is None else None
    if arguments.json:
        print(json.dumps(_as_data(result) | ({"sampled": _as_data(sampled)} if sampled else {})))
    elif sampled and (sampled.interval[0] > result.interval[1] or sampled.interval[1] < result.interval[0]):
        print(f"Most likely actions: {result}\nDrawn actions:       {sampled}")
        if sampled.mean > result.mean:
            print("This policy needs to draw its actions. Use policy.sample(obs), or --sample.")
        else:
            print("Use the most likely actions, as policy(obs) does.")
    else:
        print(result)


def _as_data(result: Any) -> dict[str, Any]:
    info = {
        name: [None if math.isnan(x) else x for x in values.tolist()] for name, values in result.info.items()
    }
    return {"mean": result.mean, "returns": result.returns.tolist()} | ({"info": info} if info else {})
