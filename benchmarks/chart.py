"""The README's chart: how many times as fast Matinee is as the fastest peer."""

import matplotlib.pyplot as plt
import races
import rates
from peers import NAMES

COLORS = {"sb3": "#0072b2", "sbx": "#e69f00", "rejax": "#009e73", "rltools": "#cc79a7", None: "#999999"}


def bars(axes, title, rows):
    """Each row is a label, a ratio, the peer's library, and the text beside the bar."""
    labels, ratios, libraries, texts = zip(*rows, strict=True)
    colors = [COLORS[library] for library in libraries]
    # Bars grow from 1 in either direction, and each is drawn from its left so that its text is on its right.
    starts, widths = [min(ratio, 1) for ratio in ratios], [abs(ratio - 1) for ratio in ratios]
    drawn = axes.barh(range(len(rows)), widths, left=starts, color=colors, tick_label=labels)
    axes.bar_label(drawn, texts, padding=4)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(1, 0.8 * min(ratios)), 3.5 * max(ratios)))
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50) if tick < 2 * max(ratios)]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_title(title, loc="left", fontweight="bold")
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


def gain_text(ratio, library):
    return f"{ratio:.{1 if ratio < 10 else 0}f}× {NAMES[library]}"


def rate_row(name, sides):
    fastest, ratio = next(iter(rates.ratios(sides).items()))
    label = ", ".join(rates.WORKLOADS[name].title.split(", ")[:2])
    return label, ratio, fastest, gain_text(ratio, fastest)


def race_row(label, ours, peers):
    best, ratio = races.outcome(ours, peers)
    if best is None:
        return label, ratio, None, f"over {ratio}×"
    return label, ratio, best["library"], gain_text(ratio, best["library"])


def race_rows(data):
    for env, entrants in data.items():
        ours = entrants["ours"]
        yield race_row(
            f"{env} to {races.RACES[env].score:,}: {races.median(ours):.1f} s", ours, entrants["own"]
        )
        if entrants["borrowed"]:
            yield race_row("and with Matinee's settings for all", ours, entrants["borrowed"])


def draw(rate_data, race_data, path):
    figure, (left, right) = plt.subplots(1, 2, figsize=(12.5, 3.8), layout="constrained")
    bars(left, "Steps per second, equal settings", [rate_row(*each) for each in rate_data.items()])
    bars(right, "Time to a score, tuned settings", list(race_rows(race_data)))
    figure.savefig(path, dpi=110)
