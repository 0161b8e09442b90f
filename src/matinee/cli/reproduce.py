"""`matinee reproduce`."""

import json
import statistics

from matinee.cli.cache import use_compilation_cache
from matinee.cli.flags import Parser, checked, dispatch, given_settings, read_grid
from matinee.config.catalog import LAMBDA_STUDY
from matinee.config.on_policy import A2C
from matinee.config.settings import COUNT


def reproduce(words: list[str]) -> None:
    """Run a known experiment, and plot it."""
    dispatch("matinee reproduce", "Run a known experiment, and plot it.", {"lambda": lambda_}, words)


def _parser(name: str, description: str | None, seeds: int) -> Parser:
    parser = Parser(f"reproduce {name}", description)
    parser.add_argument("--out", default=".", metavar="DIR", help="Where the plot goes. Default: here.")
    parser.add_argument("--seeds", type=checked("seeds", COUNT), default=seeds, help=f"Default: {seeds}.")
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
    from matinee.runs.folder import as_path, make_folder
    from matinee.studies import lambda_study

    path = as_path("--out", arguments.out) / "a2c_lambda.png"
    make_folder(path.parent)
    study = lambda_study.run_study(config, grid, arguments.seeds, verbose=True)
    lambda_study.plot(study, path)
    finals = lambda_study.final_returns(study)
    if arguments.json:
        print(json.dumps({"plot": str(path), "final_returns": finals}))
    else:
        scores = ", ".join(f"{label}: {statistics.fmean(seeds):.0f}" for label, seeds in finals.items())
        print(f"Mean return in the last tenth of training: {scores}. Saved {path}")
