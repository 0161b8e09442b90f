"""`matinee report`."""

import json
import sys
from argparse import Namespace
from pathlib import Path

import matinee as mt
from matinee.cli.flags import Parser
from matinee.config.settings import Setting


def declare(parser: Parser) -> None:
    parser.add("folders", "Runs, sweeps, or folders of them.", "DIR", nargs="+")
    parser.add("--out", "Where the files go. Default: DIR/report, or ./report for several DIRs.", "DIR")
    about = "Time the runs to this mean return. Default: the environment's own threshold."
    parser.add_number("--threshold", about, Setting(type=float), metavar="RETURN")
    parser.add_json()


def report(arguments: Namespace) -> None:
    """Say which setting is better, with a table, plots, CSV files and a page."""
    import rich

    result = mt.report(arguments.folders, threshold=arguments.threshold)
    if not arguments.json:  # before saving, so that a folder which cannot be written does not hide the answer
        show = rich.print if sys.stdout.isatty() else print
        show(result)
    home = Path(arguments.folders[0] if len(arguments.folders) == 1 else ".")
    page = result.save(home / "report" if arguments.out is None else arguments.out)
    if arguments.json:
        parts = {name: getattr(result, name) for name in ("settings", "pairs", "verdicts")}
        print(json.dumps({"out": str(page.parent), **parts}))
    else:
        print(f"\nThe page is {page}, with the plots and CSV files beside it.")
