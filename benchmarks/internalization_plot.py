"""The picture of internalization.py's results."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from runkit import Row

PANELS = {
    "accuracy": ("Accuracy, with 95% intervals (%)", 1),
    "thinking_share": ("Replies that think aloud (%)", 100),
    "mean_output_tokens": ("Mean output tokens", 1),
}
COLOURS = {"think": "#0072b2", "no-think": "#d55e00"}


def plot(cells: list[Row], path: Path) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    lines = [(variant, cot) for variant in COLOURS for cot in (True, False)]
    for axes, (key, (title, scale)) in zip(figure.subplots(1, len(PANELS)), PANELS.items(), strict=True):
        for place, (variant, cot) in enumerate(lines):
            own = [cell for cell in cells if cell["variant"] in ("base", variant) and cell["cot"] == cot]
            # Side by side, so that equal values and their intervals stay visible.
            alphas = [cell["alpha"] + 0.014 * (place - 1.5) for cell in own]
            axes.plot(
                alphas,
                [scale * cell[key] for cell in own],
                "o-" if cot else "o--",
                color=COLOURS[variant],
                markerfacecolor=COLOURS[variant] if cot else "white",
                label=f"{variant} model, <cot> {'on' if cot else 'off'}",
            )
            if key == "accuracy":
                low, high = zip(*(cell["interval"] for cell in own), strict=True)
                axes.vlines(alphas, low, high, color=COLOURS[variant], alpha=0.4)
        axes.set(title=title, xlabel="Merge strength (alpha)", xticks=sorted({c["alpha"] for c in cells}))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "tracemill", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
