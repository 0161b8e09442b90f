"""`matinee reproduce`."""

import argparse
import json
import statistics
import sys
from pathlib import Path

from matinee.cli.cache import use_compilation_cache
from matinee.cli.flags import WIDTHS, Parser, checked, dispatch, given_settings, read_grid
from matinee.config.catalog import ALGORITHMS
from matinee.config.on_policy import A2C
from matinee.config.settings import COUNT, settings_of
from matinee.experiments.reproductions.settings import LAMBDA_STUDY, REACHER_ATTEMPTS, UNAIDED


def reproduce(words: list[str]) -> None:
    """Run a known experiment, and plot it."""
    dispatch("matinee reproduce", str(reproduce.__doc__), {"lambda": lambda_, "reacher": reacher}, words)


def _parser(name: str, description: str | None, seeds: int) -> Parser:
    parser = Parser(f"reproduce {name}", description)
    parser.add_argument("--out", default=".", metavar="DIR", help="Where the plot goes. Default: here.")
    parser.add_argument(
        "--seeds", type=checked("seeds", COUNT), default=seeds, help=f"How many, from 0. Default: {seeds}."
    )
    parser.add_json()
    return parser


def lambda_(words: list[str]) -> None:
    """What GAE's λ does to A2C on CartPole."""
    parser = _parser("lambda", lambda_.__doc__, seeds=3)
    parser.add_argument(
        "--grid", action="append", default=[], metavar="NAME=A,B", help="Compare these in place of the λs."
    )
    parser.add_settings(LAMBDA_STUDY, "settings [the study's]")
    arguments = parser.read(words)
    overrides, grid = given_settings(arguments, A2C), read_grid(arguments.grid, A2C)
    config = LAMBDA_STUDY.replace(**overrides)
    if "lam" in overrides and not grid:
        grid = {"lam": [config.lam]}

    use_compilation_cache()
    from matinee.experiments.reproductions import lambda_study

    path = _plot_path(arguments.out, "a2c_lambda.png")
    study = lambda_study.run_study(config, grid, arguments.seeds, verbose=True)
    lambda_study.plot(study, path)
    finals = lambda_study.final_returns(study)
    if arguments.json:
        print(json.dumps({"plot": str(path), "final_returns": finals}))
    else:
        scores = ", ".join(f"{label}: {statistics.fmean(seeds):.0f}" for label, seeds in finals.items())
        print(f"Mean return in the last tenth of training: {scores}. Saved {path}")


def reacher(words: list[str]) -> None:
    """Udacity's attempts at the 20-arm Reacher, beside Matinee's presets."""
    parser = _parser("reacher", reacher.__doc__, seeds=1)
    parser.add_argument(
        "--attempts",
        nargs="*",
        type=int,
        choices=REACHER_ATTEMPTS,
        help="Udacity's attempts to run. Default: 4, or none with --algorithms.",
    )
    parser.add_argument(
        "--algorithms", nargs="*", type=str.lower, choices=ALGORITHMS, help="Presets to run. Default: ddpg."
    )
    parser.add_argument(
        "--episodes",
        type=checked("episodes", COUNT),
        help="The length of each run. Default: 300 for attempts, and a preset's own budget.",
    )
    parser.add_argument(
        "--hidden",
        type=settings_of(A2C)["hidden"].parse,
        default=argparse.SUPPRESS,
        metavar=WIDTHS,
        help="The attempts' layers. Default: 400x300.",
    )
    parser.add_argument(
        "--unaided",
        action="store_true",
        help="Run the attempts on raw observations, with no saturation penalty.",
    )
    arguments = parser.read(words)
    default_attempts = [] if arguments.algorithms else [4]
    numbers = default_attempts if arguments.attempts is None else arguments.attempts
    algorithms = ["ddpg"] if arguments.algorithms is None else arguments.algorithms
    if not numbers and not algorithms:
        parser.error("there is nothing to run")

    use_compilation_cache()
    from matinee.experiments.reproductions import reacher_study

    changes = given_settings(arguments, A2C) | (UNAIDED if arguments.unaided else {})
    configs = reacher_study.choose(numbers, algorithms, arguments.episodes, **changes)
    path = _plot_path(arguments.out, "reacher.png")
    if {1, 3} & set(numbers):
        print(
            "Attempts 1 and 3 make 20 updates at every step. For 200 episodes on a CPU, each takes hours at "
            "400x300, and about ten minutes with --hidden 64x64.",
            file=sys.stderr,
        )
    results = reacher_study.run_study(configs, arguments.seeds, verbose=True)
    reacher_study.plot(results, path)
    outcomes = [reacher_study.Summary.of(label, run) for label, runs in results.items() for run in runs]
    if arguments.json:
        print(json.dumps({"plot": str(path), "runs": [vars(outcome) for outcome in outcomes]}))
    else:
        print(*outcomes, f"Saved {path}", sep="\n")


def _plot_path(out: str, name: str) -> Path:
    """Make the folder before training, so that a bad one costs no time."""
    from matinee.storage.files import as_path, make_folder

    make_folder(folder := as_path("--out", out))
    return folder / name
