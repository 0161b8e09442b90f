"""The progress display in a notebook: a bar, and the returns so far."""

import html
from collections.abc import Collection, Sequence

import numpy as np

WIDTH, HEIGHT, MARGIN = 520, 150, 60  # pixels
MOST_CURVES, MOST_POINTS = 20, 200

Curve = Sequence[tuple[float, float]]  # shares of the budget, and the recent return at each


def live_view(steps: int, total: int, status: str, curves: Collection[Curve]) -> str:
    bar = f'<progress value="{steps}" max="{total}" style="width: {MARGIN + WIDTH}px"></progress>'
    return f"{bar}<pre>{html.escape(status)}</pre>{_drawing([*filter(None, curves)][-MOST_CURVES:])}"


def _drawing(curves: Sequence[Curve]) -> str:
    """As SVG, since Matplotlib would take longer than the training between two updates."""
    if not curves:
        return ""
    arrays = [np.array(curve[:: 1 + len(curve) // MOST_POINTS]) for curve in curves]
    low, high = min(array[:, 1].min() for array in arrays), max(array[:, 1].max() for array in arrays)
    lines = ""
    for shares, returns in (array.T for array in arrays):
        across, down = MARGIN + WIDTH * shares, 5 + HEIGHT * (high - returns) / ((high - low) or 1)
        points = " ".join(f"{x:.0f},{y:.0f}" for x, y in zip(across, down, strict=True))
        lines += f'<polyline points="{points}" fill="none" stroke="#0072b2" stroke-width="2"/>'
    labels = "".join(
        f'<text y="{y}" font-size="12" fill="currentColor">{text}</text>'
        for y, text in ((12, f"{high:.4g}"), (HEIGHT // 2 + 8, "return"), (HEIGHT + 5, f"{low:.4g}"))
    )
    return f'<svg width="{MARGIN + WIDTH}" height="{HEIGHT + 10}">{lines}{labels}</svg>'
