"""`matinee reproduce`."""

import json
import statistics
import sys
from argparse import Namespace
from pathlib import Path

from matinee.cli.flags import WIDTHS, Parser, read_grid
from matinee.config.catalog import ALGORITHMS
from matinee.config.on_policy import A2C
from matinee.config.settings import settings_of
from matinee.errors import UsageError
from matinee.experiments.reproductions.settings import LAMBDA_STUDY, REACHER, REACHER_ATTEMPTS, UNAIDED


def _declare_study(parser: Parser, seeds: int) -> None:
    parser.add("--out", "Where the plot goes, and the runs under runs/. Default: here.", "DIR", default=".")
    parser.add_number("--seeds", f"How many, from 0. Default: {seeds}.", default=seeds)
    parser.add_json()


def declare_lambda(parser: Parser) -> None:
    _declare_study(parser, seeds=3)
    parser.add("--grid", "Compare these in place of the λs.", "NAME=A,B", action="append", default=[])
    parser.add_config("settings [the study's]", LAMBDA_STUDY)


def lambda_(arguments: Namespace) -> None:
    """What GAE's λ does to A2C on CartPole."""
    from matinee.experiments.reproductions import lambda_study

    config, grid = LAMBDA_STUDY.replace(**arguments.settings), read_grid(arguments.grid, A2C)
    if "lam" in arguments.settings and not grid:
        grid = {"lam": [config.lam]}
    path, runs = _paths(arguments.out, "a2c_lambda.png", "lambda")
    study = lambda_study.run_study(config, grid, arguments.seeds, runs)
    lambda_study.plot(study, path)
    finals = lambda_study.final_returns(study)
    if arguments.json:
        print(json.dumps({"plot": str(path), "out": str(runs), "final_returns": finals}))
    else:
        scores = ", ".join(f"{label}: {statistics.fmean(seeds):.0f}" for label, seeds in finals.items())
        print(f"Mean return in the last tenth of training: {scores}. Saved {path}, and the runs in {runs}")


def declare_reacher(parser: Parser) -> None:
    _declare_study(parser, seeds=1)
    parser.add("--env", "A Unity build, as unity:PATH. Default: the simulator.", "ENV", default=REACHER)
    about = "Udacity's attempts to run. Default: 4, or none with --algorithms."
    parser.add("--attempts", about, nargs="*", type=int, choices=REACHER_ATTEMPTS)
    about = "Presets to run. Default: ddpg."
    parser.add("--algorithms", about, nargs="*", type=str.lower, choices=ALGORITHMS)
    about = "The length of each run. Default: 300 for attempts, and a preset's own budget."
    parser.add_number("--episodes", about)
    about = "The attempts' layers. Default: 400x300."
    parser.add("--hidden", about, WIDTHS, type=settings_of(A2C)["hidden"].parse)
    about = "Run the attempts on raw observations, with no saturation penalty."
    parser.add("--unaided", about, action="store_true")


def reacher(arguments: Namespace) -> None:
    """Udacity's attempts at the 20-arm Reacher, beside Matinee's presets."""
    from matinee.experiments.reproductions import reacher_study

    default_attempts = [] if arguments.algorithms else [4]
    numbers = default_attempts if arguments.attempts is None else arguments.attempts
    algorithms = ["ddpg"] if arguments.algorithms is None else arguments.algorithms
    if not numbers and not algorithms:
        raise UsageError("There is nothing to run. See `matinee reproduce reacher --help`.")
    changes = dict(UNAIDED) if arguments.unaided else {}
    if arguments.hidden is not None:
        changes["hidden"] = arguments.hidden
    configs = reacher_study.choose(numbers, algorithms, arguments.episodes, **changes)
    path, runs = _paths(arguments.out, "reacher.png", "reacher")
    if {1, 3} & set(numbers):
        print(
            "Attempts 1 and 3 make 20 updates at every step. For 200 episodes on a CPU, each takes hours at "
            "400x300, and about ten minutes with --hidden 64x64.",
            file=sys.stderr,
        )
    results = reacher_study.run_study(configs, arguments.env, arguments.seeds, runs)
    reacher_study.plot(results, path)
    outcomes = [reacher_study.Summary.of(label, run) for label, found in results.items() for run in found]
    if arguments.json:
        print(json.dumps({"plot": str(path), "runs": [vars(outcome) for outcome in outcomes]}))
    else:
        print(*outcomes, f"Saved {path}", sep="\n")


def _paths(out: str, plot: str, study: str) -> tuple[Path, Path]:
    """Of the plot and of the runs. The folder is made before training, so that a bad one costs no time."""
    from matinee.storage.files import as_path, make_folder

    make_folder(folder := as_path("--out", out))
    return folder / plot, folder / "runs" / f"reproduce-{study}"
