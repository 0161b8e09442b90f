"""How the benchmarks write their figures."""

import statistics

SEEDS = (0, 1, 2)  # the presets were tuned on seeds from 100


def table(heads, rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (heads, ["---"] * len(heads), *rows))


def spread(values, form, unit=""):
    """The median, and the range."""
    return f"{statistics.median(values):{form}}{unit} ({min(values):{form}} to {max(values):{form}})"
