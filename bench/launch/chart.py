"""Draws the launchers' medians, a panel for each measure."""

from __future__ import annotations

from pathlib import Path

from table import figure, finite


def draw(panels: dict[str, dict[str, float | None]], path: Path) -> None:
    # Imported late: it would make the benchmark a large process to start launchers from.
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "psrun", "font.size": 9})
    page, axes = pyplot.subplots(len(panels), figsize=(7, 1.35 * len(panels)), squeeze=False)
    for (axis,), (title, medians) in zip(axes, panels.items()):
        colours = ["#1f6feb" if name == "psrun" else "#9aa4af" for name in medians]
        bars = axis.barh(list(medians), list(map(finite, medians.values())), color=colours)
        labels = ["no reaction" if value is None else figure(value) for value in medians.values()]
        axis.bar_label(bars, labels, padding=3)
        better = "more" if title.endswith("/s") else "less"
        axis.set_title(f"{title} ({better} is better)", loc="left", fontweight="bold")
        axis.set_xticks([])
        axis.margins(x=0.1)
        axis.invert_yaxis()
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    page.tight_layout()
    page.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
