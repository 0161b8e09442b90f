"""Time Matinee beside its peers, and write the tables of docs/benchmarks.md and the README's chart.

The first run installs the peers into benchmarks/.peers, apart from the project. It needs Linux, a C++
compiler and Debian's libopenblas-dev. Run nothing else meanwhile. To measure only some things again:

    python benchmarks/run.py --only rates overheads
    python benchmarks/run.py --only B E Pendulum-v1
"""

import argparse
import importlib
import json
import re
import sys

import races
import rates
from peers import HERE

PARTS = ["rates", "overheads", "races", "startup", "cores", "wide"]  # modules, each with `describe`
# These parts have `measure_one` for each of their rows, and the others have `measure`.
ROWS = {"rates": list(rates.WORKLOADS), "races": list(races.RACES)}
RESULTS, DOCS = HERE / ".results", HERE.parent / "docs"


def write_docs(results):
    """Each part's tables go between two comments that bear its name."""
    page = (DOCS / "benchmarks.md").read_text()
    for part, data in results.items():
        if f"<!-- {part} -->" not in page:
            sys.exit(f"docs/benchmarks.md has no <!-- {part} -->. Add it, and run again with a bare --only.")
        before, _, after = re.split(f"<!-- /?{part} -->", page)
        tables = importlib.import_module(part).describe(data)
        page = f"{before}<!-- {part} -->\n\n{tables}\n\n<!-- /{part} -->{after}"
    (DOCS / "benchmarks.md").write_text(page)
    if {"rates", "races"} <= results.keys():
        importlib.import_module("chart").draw(
            results["rates"], results["races"], DOCS / "images" / "speed.png"
        )


def stored(part):
    file = RESULTS / f"{part}.json"
    return json.loads(file.read_text()) if file.exists() else {}


def is_whole(part):
    """A table is rewritten only once this clone has measured all its rows."""
    data = stored(part)
    return bool(data) and all(row in data for row in ROWS.get(part, []))


def store(part, data):
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{part}.json").write_text(json.dumps(data))


def measure(part, chosen):
    """Whatever is chosen of a part. Each row is stored at once, so a later failure does not lose it."""
    module = importlib.import_module(part)
    for name in ROWS.get(part, []):
        if part in chosen or name in chosen:
            data = stored(part) | {name: module.measure_one(name)}
            store(part, {row: data[row] for row in ROWS[part] if row in data})
            print(module.describe({name: data[name]}), end="\n\n", flush=True)
    if part in chosen and part not in ROWS:
        store(part, data := module.measure())
        print(module.describe(data), end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--only",
        nargs="*",
        choices=[*PARTS, *ROWS["rates"], *ROWS["races"]],
        default=PARTS,
        metavar="NAME",
        help=f"workloads, races or whole parts ({', '.join(PARTS)}).\nThe others keep their stored results.",
    )
    chosen = parser.parse_args().only
    for part in PARTS:
        measure(part, chosen)
    write_docs({part: stored(part) for part in PARTS if is_whole(part)})


if __name__ == "__main__":
    main()
