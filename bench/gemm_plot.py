"""Draws GEMM's benchmark as an SVG, with a row for each kind and a dot for each case.

pumice bench gemm --peer | python3 bench/gemm_plot.py docs/gemm.svg
"""

import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

CASE = re.compile(r"gemm +(?:(\w+) \w+ [NT]{2} |\w+ Legendre ).* ([\d.]+)x ")
TICKS = (0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 20)
LEFT, RIGHT, TOP, ROW, WIDTH = 120, 730, 50, 22, 760

Ratios = dict[str, list[float]]


def read(lines: Iterable[str]) -> Ratios:
    ratios: Ratios = defaultdict(list)
    for line in lines:
        if case := CASE.match(line):
            ratios[case[1] or "Legendre"].append(float(case[2]))
    return ratios


def draw(ratios: Ratios) -> str:
    ends = [1, *(ratio for values in ratios.values() for ratio in values)]
    least, most = min(ends) / 1.05, max(ends) * 1.05

    def across(ratio: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * math.log(ratio / least, most / least), 1)

    bottom = TOP + ROW * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="16">Speed beside the fastest peer; a dot is one case</text>',
    ]
    for tick in (tick for tick in TICKS if least < tick < most):
        x, shade = across(tick), "#333" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x} {TOP - 8}V{bottom}" stroke="{shade}"/>')
        parts.append(f'<text x="{x}" y="{TOP - 14}" text-anchor="middle">{tick}x</text>')
    for row, (kind, values) in enumerate(ratios.items()):
        y = TOP + ROW * row + 6
        parts.append(f'<text x="10" y="{y + 4}">{kind}</text><g fill="#1f6fb2" fill-opacity=".6">')
        parts += [f'<circle cx="{across(value)}" cy="{y}" r="3.5"/>' for value in values]
        parts.append("</g>")
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(draw(read(sys.stdin)))
