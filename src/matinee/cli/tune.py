"""`matinee tune`."""

import json
from argparse import BooleanOptionalAction, Namespace

import matinee as mt
from matinee.cli.flags import Parser, by_name
from matinee.cli.request import Request, declare_request, study_folder
from matinee.cli.streams import command_line
from matinee.cli.sweep import declare_runner

PASSED_ON = ("trials", "seeds", "round_size", "prune", "only", "keep", "executor", "parallel")


def _names(text: str) -> list[str]:
    return [name.strip().replace("-", "_") for name in text.split(",")]


def declare(parser: Parser) -> None:
    parser.add_number("--trials", "How many in all. Default: 40.")
    about = "A setting's range, as in lr=1e-4..1e-2, or its choices, as in hidden=64x64,256x256."
    parser.add("--search", about, "NAME=VALUES", action="append", default=[])
    about = "Search these settings alone, and those of --search."
    parser.add("--only", about, "A,B", type=_names, action="extend")
    about = "Leave these as they start. A setting's own flag says only where it starts."
    parser.add("--keep", about, "A,B", type=_names, action="extend")
    parser.add_number("--seeds", "Fresh seeds to check the winner on. Default: 10.")
    parser.add_seed()
    about = "Stop trials that trail at a quarter or half of the budget. Default: on."
    parser.add("--prune", about, action=BooleanOptionalAction)
    about = "Trials proposed and trained together. Raise it for many cores or a GPU. Default: 8."
    parser.add_number("--round-size", about, metavar="N")
    declare_runner(parser)
    declare_request(parser)


def tune(arguments: Namespace) -> None:
    """Search for better settings, and check the best on fresh seeds. Run it again to finish or add to it."""
    from matinee.api import Preset
    from matinee.experiments.tune.folder import WINNER, as_json

    request = Request.of(arguments)
    preset, env = Preset(request.algorithms[0], request.settings), request.env
    search = by_name(arguments.search, "--search", "lr=1e-4..1e-2")
    given = {name: value for name in PASSED_ON if (value := getattr(arguments, name)) is not None}
    options = request.options | given
    with study_folder("tune", arguments, [env]) as out:
        tuning = mt.tune(preset, env, search=search, seed=request.seed, out=out, verbose=True, **options)
    if arguments.json:
        print(json.dumps(as_json({"out": str(out), **_summary(tuning)})))
        return
    words = ["matinee", "train", preset.name, env, "--config", str(out / WINNER)]
    for wrapper in arguments.wrapper or ():
        words += ["--wrapper", wrapper]
    if callable(tuning.config.network):
        words += ["--network", arguments.network]
    print(f"{tuning}\nTo train the winner, run: {command_line(words)}")


def _summary(tuning: mt.Tuning) -> dict[str, object]:
    summary: dict[str, object] = {"config": str(tuning.file), "trials": len(tuning.trials)}
    for name, each in (("start", tuning.start), ("winner", tuning.winner)):
        summary[name] = {
            "trial": each.trial.number,
            "settings": {setting: getattr(each.config, setting) for setting in tuning.space},
            "scores": [*each.scores.values()],
            "iqm": each.iqm,
            "interval": each.interval,
        }
    summary |= {"probability": tuning.comparison.probability, "better": tuning.better}
    return summary | {"verdict": tuning.verdict}
