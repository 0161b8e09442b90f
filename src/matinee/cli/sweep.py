"""`matinee sweep`."""

import json
import re
import sys

from matinee.cli.flags import Parser, checked, read_grid
from matinee.cli.request import Request
from matinee.cli.streams import command_line
from matinee.config.catalog import config_type
from matinee.config.settings import COUNT, SEED
from matinee.errors import RunError, UsageError


def add_runner_options(parser: Parser) -> None:
    parser.add_argument(
        "--executor", default="auto", help="auto, local (no vmap), vmap or ray. Default: auto."
    )
    parser.add_argument(
        "--parallel", type=checked("parallel", COUNT), help="Runs at once. Default: the cores."
    )


def _seeds(text: str) -> int | list[int] | range:
    if span := re.fullmatch(r"(\d{1,10})-(\d{1,10})", text):
        return range(int(span[1]), int(span[2]) + 1)
    if "," in text:
        return [checked("each seed", SEED)(seed) for seed in text.split(",") if seed]
    count: int = checked("seeds", COUNT)(text)
    return count


def sweep(words: list[str]) -> None:
    """Train every combination of some settings with several seeds. Run it again to finish or add to it."""

    def declare(parser: Parser) -> None:
        parser.add_argument(
            "--grid", action="append", default=[], metavar="NAME=A,B", help="A setting's values."
        )
        parser.add_argument(
            "--seeds", type=_seeds, default=5, help="A count, or 3,5,8, or 10-19. Default: 5."
        )
        add_runner_options(parser)

    request = Request.read(sweep, words, declare, many=True)
    arguments = request.arguments
    grid = read_grid(arguments.grid, *map(config_type, request.algorithms))
    for name in grid.keys() & vars(arguments).keys():
        raise UsageError(f"{name} is given both as a flag and in the grid.")
    fixed = {name: [value] for name, value in request.settings.items() if name not in grid}
    options = {name: getattr(arguments, name) for name in ("seeds", "executor", "parallel")} | request.options
    with request.resumable("sweep") as out:
        from matinee.experiments.sweep import sweep as run_sweep

        study = run_sweep(
            request.algorithms, request.envs, grid=grid | fixed, out=out, verbose=True, **options
        )
    if arguments.json:
        print(
            json.dumps(
                {"out": str(out), "runs": [str(run.out) for run in study.runs], "failed": len(study.failures)}
            )
        )
    else:
        from matinee.experiments.report import report

        print(f"{report(study)}\n\n{study}, saved in {out}")
        print(f"For plots and a page, run: {command_line(['matinee', 'report', str(out)])}", file=sys.stderr)
    if study.failures:
        raise RunError(
            f"{len(study.failures)} of {len(study.logs)} runs failed. The same command tries them again."
        )
