"""`matinee report`."""

import json
import sys
from pathlib import Path

from matinee.cli.flags import Parser, checked
from matinee.config.settings import Setting


def report(words: list[str]) -> None:
    """Say which setting is better, with a table, plots, CSV files and a page."""
    parser = Parser("report", report.__doc__)
    parser.add_argument("folders", metavar="DIR", nargs="+", help="Runs, sweeps, or folders of them.")
    parser.add_argument(
        "--out", metavar="DIR", help="Where the files go. Default: DIR/report, or ./report for several DIRs."
    )
    parser.add_argument(
        "--threshold",
        type=checked("threshold", Setting(type=float)),
        metavar="RETURN",
        help="Time the runs to this mean return. Default: the environment's own threshold.",
    )
    parser.add_json()
    arguments = parser.read(words)

    import rich

    from matinee.experiments.report import report as make_report

    result = make_report(arguments.folders, threshold=arguments.threshold)
    if not arguments.json:  # before saving, so that a folder which cannot be written does not hide the answer
        (rich.print if sys.stdout.isatty() else print)(result)
    home = Path(arguments.folders[0] if len(arguments.folders) == 1 else ".")
    page = result.save(home / "report" if arguments.out is None else arguments.out)
    if arguments.json:
        parts = {name: getattr(result, name) for name in ("settings", "pairs", "verdicts")}
        print(json.dumps({"out": str(page.parent), **parts}))
    else:
        print(f"\nThe page is {page}, with the plots and CSV files beside it.")
