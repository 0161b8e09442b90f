"""`matinee sweep`."""

import json
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

import matinee as mt
from matinee.cli.flags import Parser, read_grid
from matinee.cli.request import Request, declare_request, study_folder
from matinee.config.catalog import config_types
from matinee.config.settings import COUNT, SEED


def declare_runner(parser: Parser) -> None:
    parser.add("--executor", "auto, local (no vmap), vmap or ray. Default: auto.", default="auto")
    parser.add_number("--parallel", "Runs at once. Default: the cores.")


def declare(parser: Parser) -> None:
    parser.add("--grid", "A setting's values.", "NAME=A,B", action="append", default=[])
    parser.add("--seeds", "A count, or 3,5,8, or 10-19. Default: 5.", default="5")
    declare_runner(parser)
    declare_request(parser, many=True)


def _seeds(text: str) -> int | Sequence[int]:
    if span := re.fullmatch(r"(\d{1,10})-(\d{1,10})", text):
        return range(int(span[1]), int(span[2]) + 1)
    if "," in text:
        return [SEED.check("each seed", SEED.parse(seed)) for seed in text.split(",") if seed]
    return int(COUNT.check("seeds", COUNT.parse(text)))


def sweep(arguments: Namespace) -> None:
    """Train every combination of some settings with several seeds. Run it again to finish or add to it."""
    request = Request.of(arguments)
    envs, seeds = request.env.split(","), _seeds(arguments.seeds)
    grid = read_grid(arguments.grid, *config_types(*request.algorithms))
    if twice := grid.keys() & arguments.settings.keys():
        raise mt.UsageError(f"{min(twice)} is given both as a flag and in the grid.")
    grid |= {name: [value] for name, value in request.settings.items() if name not in grid}
    options = request.options | {"executor": arguments.executor, "parallel": arguments.parallel}
    with study_folder("sweep", arguments, envs) as out:
        study = mt.sweep(request.algorithms, envs, grid=grid, seeds=seeds, out=out, verbose=True, **options)
    failed = len(study.failures)
    report = mt.report(study)
    if not arguments.json:  # first, so that a report which cannot be saved does not hide the answer
        print(f"{report}\n\n{study}, saved in {out}")
    try:
        print(f"The report is {report.save(out / 'report')}", file=sys.stderr)
    except (mt.UsageError, OSError) as error:
        warnings.warn(f"The runs are saved, but their report is not. {error}", stacklevel=1)
    if arguments.json:
        print(json.dumps({"out": str(out), "runs": [str(run.out) for run in study.runs], "failed": failed}))
    if failed:
        raise mt.RunError(f"{failed} of {len(study.logs)} runs failed. The same command tries them again.")
