"""The README's chart: how many times as fast Matinee is as each peer."""

import matplotlib.pyplot as plt
import races
import rates
from peers import NAMES

COLORS = {"sb3": "#0072b2", "sbx": "#e69f00", "rejax": "#009e73", None: "#999999"}


def bars(axes, title, rows):
    """Each row is a label, a ratio, the peer's library, and the text beside the bar."""
    labels, ratios, libraries, texts = zip(*rows, strict=True)
    colors = [COLORS[library] for library in libraries]
    drawn = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color=colors)
    axes.bar_label(drawn, texts, padding=4)
    axes.set(xscale="log", xlim=(min(1, 0.8 * min(ratios)), 3.5 * max(ratios)))
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50) if tick < 2 * max(ratios)]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_title(title, loc="left", fontweight="bold")
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


def rate_row(name, sides):
    workload, ratio = rates.WORKLOADS[name], rates.ratio(sides)
    label = ", ".join(workload.title.split(", ")[:2])
    return label, ratio, workload.rival, f"{ratio:.{1 if ratio < 10 else 0}f}× {NAMES[workload.rival]}"


def race_row(env, entrants):
    best, ratio = races.outcome(entrants)
    label = f"{env} to {races.RACES[env].score:,}: {races.median(entrants[0]):.1f} s"
    if best is None:
        return label, ratio, None, f"over {ratio}× both"
    return label, ratio, best["library"], f"{ratio:.1f}× {NAMES[best['library']]}"


def draw(rate_data, race_data, path):
    figure, (left, right) = plt.subplots(1, 2, figsize=(12.5, 3.3), layout="constrained")
    bars(left, "Steps per second, equal settings", [rate_row(*each) for each in rate_data.items()])
    bars(right, "Time to a score, tuned settings", [race_row(*each) for each in race_data.items()])
    figure.savefig(path, dpi=110)
