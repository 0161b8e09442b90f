"""`matinee tune`."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from matinee.cli.flags import Parser, by_name, checked
from matinee.cli.request import Request
from matinee.cli.streams import command_line
from matinee.cli.sweep import add_runner_options
from matinee.config.settings import COUNT

if TYPE_CHECKING:
    from matinee.experiments.tune.tuning import Tuning

PASSED_ON = ("trials", "seeds", "round_size", "prune", "only", "keep", "executor", "parallel")


def _names(text: str) -> list[str]:
    return [name.strip().replace("-", "_") for name in text.split(",")]


def _declare(parser: Parser) -> None:
    parser.add_argument("--trials", type=checked("trials", COUNT), help="How many in all. Default: 40.")
    parser.add_argument(
        "--search",
        action="append",
        default=[],
        metavar="NAME=VALUES",
        help="A setting's range, as in lr=1e-4..1e-2, or its choices, as in hidden=64x64,256x256.",
    )
    names: dict[str, Any] = {"type": _names, "action": "extend", "metavar": "A,B"}
    parser.add_argument("--only", help="Search these settings alone, and those of --search.", **names)
    parser.add_argument(
        "--keep", help="Leave these as they start. A setting's own flag says only where it starts.", **names
    )
    parser.add_argument(
        "--seeds", type=checked("seeds", COUNT), help="Fresh seeds to check the winner on. Default: 10."
    )
    parser.add_seed()
    parser.add_argument(
        "--prune",
        action=argparse.BooleanOptionalAction,
        help="Stop trials that trail at a quarter or half of the budget. Default: on.",
    )
    parser.add_argument(
        "--round-size",
        type=checked("round_size", COUNT),
        metavar="N",
        help="Trials proposed and trained together. Raise it for many cores or a GPU. Default: 8.",
    )
    add_runner_options(parser)


def tune(words: list[str]) -> None:
    """Search for better settings, and check the best on fresh seeds. Run it again to finish or add to it."""
    request = Request.read(tune, words, _declare)
    (algorithm,), (env,), arguments = request.algorithms, request.envs, request.arguments
    given = {name: value for name in PASSED_ON if (value := getattr(arguments, name)) is not None}
    search = by_name(arguments.search, "--search", "lr=1e-4..1e-2")
    given |= {"search": search, "seed": request.seed} | request.options
    with request.resumable("tune") as out:
        from matinee.api import Preset
        from matinee.experiments.tune.folder import WINNER
        from matinee.experiments.tune.search import tune as run_search

        tuning = run_search(Preset(algorithm, request.settings), env, out=out, verbose=True, **given)
    if arguments.json:
        print(json.dumps({"out": str(out)} | _summary(tuning)))
        return
    own = ["--network", arguments.network] if callable(tuning.config.network) else []
    command = command_line(["matinee", "train", algorithm, env, "--config", str(out / WINNER), *own])
    print(f"{tuning}\nTo train the winner, run: {command}")


def _summary(tuning: "Tuning") -> dict[str, Any]:
    from matinee.experiments.tune.folder import as_json

    summary = {"config": str(tuning.file), "trials": len(tuning.trials)}
    for name, each in (("start", tuning.start), ("winner", tuning.winner)):
        summary[name] = {
            "trial": each.trial.number,
            "settings": {setting: getattr(each.config, setting) for setting in tuning.space},
            "scores": [*each.scores.values()],
            "iqm": each.iqm,
            "interval": each.interval,
        }
    summary |= {"probability": tuning.comparison.probability, "better": tuning.better}
    return dict(as_json(summary | {"verdict": tuning.verdict}))
