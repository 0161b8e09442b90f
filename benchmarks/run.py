"""Time Matinee beside its peers, and write the tables of docs/speed.md and the README's chart.

The first run installs the peers into benchmarks/.peers, apart from the project. It all takes about 90
minutes, on Linux. Run nothing else meanwhile.
"""

import argparse
import importlib
import json
import re

from peers import HERE

PARTS = ["rates", "races", "startup", "cores", "wide"]  # modules, each with `measure` and `describe`
RESULTS, DOCS = HERE / ".results", HERE.parent / "docs"


def write_docs(results):
    """Each part's tables go between two comments that bear its name."""
    page = (DOCS / "speed.md").read_text()
    for part, data in results.items():
        before, _, after = re.split(f"<!-- /?{part} -->", page)
        tables = importlib.import_module(part).describe(data)
        page = f"{before}<!-- {part} -->\n\n{tables}\n\n<!-- /{part} -->{after}"
    (DOCS / "speed.md").write_text(page)
    if {"rates", "races"} <= results.keys():
        importlib.import_module("chart").draw(
            results["rates"], results["races"], DOCS / "images" / "speed.png"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="*", choices=PARTS, default=PARTS, help="the others keep their figures"
    )
    RESULTS.mkdir(exist_ok=True)
    for part in parser.parse_args().only:
        module = importlib.import_module(part)
        (RESULTS / f"{part}.json").write_text(json.dumps(data := module.measure()))
        print(module.describe(data), end="\n\n", flush=True)
    write_docs({file.stem: json.loads(file.read_text()) for file in RESULTS.glob("*.json")})


if __name__ == "__main__":
    main()
