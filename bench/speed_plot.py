"""Draws the README's plot from its table: speed_plot.py docs/speed.csv docs/speed.svg.

Each kind of case has a bar from the peer's speed to its mean, and a ring at its least case. The
background is clear, and the colours are chosen to be read on both white and black.
"""

import csv
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

INK, FASTER, SLOWER = "#747d88", "#3584d6", "#d9661f"
CHARTS = {
    "forward": "Embedding lookups, beside FBGEMM",
    "step": "Their training step, beside FBGEMM",
    "gemm": "Matrix products, beside cuBLAS",
    "types": "Other products, beside PyTorch's",
}
TICKS = (0.25, 0.5, 1, 2, 5, 10, 20, 50)
STYLE = {
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10.5,
    "svg.fonttype": "none",  # text stays text, which keeps the file small
    "svg.hashsalt": "pumice",  # the same table gives the same file
    "text.color": INK,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
}

Row = dict[str, str]


def colour(speed: float) -> str:
    return FASTER if speed >= 1 else SLOWER


def draw_chart(axes: Axes, title: str, rows: list[Row], places: int) -> None:
    means, leasts = ([float(row[key]) for row in rows] for key in ("mean", "least"))
    lines = range(len(rows))
    axes.barh(lines, [mean - 1 for mean in means], 0.6, left=1, color=list(map(colour, means)))
    axes.scatter(leasts, lines, 26, "white", edgecolors=list(map(colour, leasts)), zorder=3)
    axes.axvline(1, color=INK, linewidth=1)
    beside = axes.get_yaxis_transform()
    for x, heading, speeds in ((1.17, "mean", means), (1.36, "least", leasts)):
        axes.text(x, -1, heading, ha="right", va="center", transform=beside)
        for line, speed in enumerate(speeds):
            figure = f"{speed:.1f}" if speed >= 10 else f"{speed:.2f}"
            axes.text(x, line, figure, c=colour(speed), ha="right", va="center", transform=beside)

    axes.set_title(title, loc="left", x=-0.5, fontweight="bold", fontsize=11.5)
    axes.set_yticks(lines, [row["label"] for row in rows])
    axes.set_ylim(places - 0.4, -1.2)
    axes.tick_params(which="both", length=0)
    axes.grid(axis="x", color=INK, alpha=0.25)
    axes.set_axisbelow(True)
    axes.set_frame_on(False)


def draw(rows: list[Row], picture: str) -> None:
    """The two charts of a row share their scale."""
    figure, grid = plt.subplots(2, 2, figsize=(9, 6.6))
    figure.subplots_adjust(0.14, 0.1, 0.905, 0.95, wspace=1.02, hspace=0.25)
    names = list(CHARTS)
    for pair, charts in zip(grid, (names[:2], names[2:]), strict=True):
        tables = [[row for row in rows if row["chart"] == chart] for chart in charts]
        speeds = [float(row[key]) for table in tables for row in table for key in ("mean", "least")]
        for axes, chart, table in zip(pair, charts, tables, strict=True):
            axes.set_xscale("log")
            axes.set_xticks(TICKS, [f"{tick}x" for tick in TICKS])
            axes.minorticks_off()
            axes.set_xlim(min(1, *speeds) / 1.15, max(speeds) * 1.1)
            draw_chart(axes, CHARTS[chart], table, max(map(len, tables)))
    keys = [
        Patch(color=FASTER, label="Pumice is faster, by the geometric mean"),
        Patch(color=SLOWER, label="Pumice is slower"),
        Line2D([], [], ls="", marker="o", mfc="white", mec=INK, label="Its least case"),
    ]
    figure.legend(handles=keys, loc="lower center", ncols=3, frameon=False)
    figure.savefig(picture, transparent=True, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    with plt.style.context(STYLE):
        draw(list(csv.DictReader(Path(sys.argv[1]).read_text().splitlines())), sys.argv[2])
