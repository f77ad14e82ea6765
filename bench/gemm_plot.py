"""Draws the listed products as an SVG of ratios, and prints their geometric means.

pumice bench gemm --peer --listed | python3 bench/gemm_plot.py docs/gemm.svg
"""

import math
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

CASE = re.compile(r"gemm +(\w+) (?:[NT]{2} )?(.*?) +[\d.]+ \w+/s +([\d.]+)x")
COLOURS = {"f16, bf16": "#1f6fb2", "f32": "#c2571a", "f64": "#2b8a3e"}
TICKS = (0.75, 1, 1.5, 2, 3, 4)
LEFT, TOP, ROW, WIDTH = 230, 50, 17, 760

Ratios = dict[tuple[str, str], list[float]]


def read(lines: Iterable[str]) -> Ratios:
    """The ratios of each type and shape, with every transpose and both kinds of half together."""
    ratios: Ratios = defaultdict(list)
    for line in lines:
        if case := CASE.match(line):
            ratios["f16, bf16" if "16" in case[1] else case[1], case[2]].append(float(case[3]))
    return ratios


def across(ratio: float) -> float:
    return round(LEFT + 255 * math.log(ratio / 0.65), 1)


def draw(ratios: Ratios) -> str:
    bottom = TOP + ROW * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="16">Speed beside the fastest peer; a dot is one case</text>',
    ]
    for tick in TICKS:
        x, shade = across(tick), "#333" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x} {TOP - 8}V{bottom}" stroke="{shade}"/>')
        parts.append(f'<text x="{x}" y="{TOP - 14}" text-anchor="middle">{tick}x</text>')
    for row, ((kind, shape), values) in enumerate(ratios.items()):
        y = TOP + ROW * row + 6
        parts.append(f'<g fill="{COLOURS[kind]}"><text x="10" y="{y + 4}">{kind}</text>')
        parts.append(f'<text x="{LEFT - 10}" y="{y + 4}" text-anchor="end">{shape}</text>')
        parts += [f'<circle cx="{across(v)}" cy="{y}" r="3.5" opacity=".6"/>' for v in values]
        parts.append("</g>")
    return "\n".join([*parts, "</svg>\n"])


def summarise(ratios: Ratios) -> None:
    groups: Ratios = defaultdict(list)
    for (kind, shape), values in ratios.items():
        odd = "Legendre" not in shape and int(shape.split("x")[1]) % 8 != 0
        groups[kind, shape if "Legendre" in shape else "unaligned" if odd else "aligned"] += values
    for (kind, group), values in groups.items():
        mean = statistics.geometric_mean(values)
        print(f"{kind:10} {group:17} {len(values):4} cases: {mean:.3f}x, least {min(values):.2f}x")


if __name__ == "__main__":
    measured = read(sys.stdin)
    summarise(measured)
    if len(sys.argv) > 1:
        Path(sys.argv[1]).write_text(draw(measured))
