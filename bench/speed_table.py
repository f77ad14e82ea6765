"""Renews the table behind the README's plot, from what the benchmarks printed.

    speed_table.py docs/speed.csv OUTPUT...

The outputs are those of bench/embed_gpu.py, `pumice bench gemm --peer` and bench/gemm_types.py, in
any order. They must hold every kind in the table, so that no old figure stays among new ones.
Several runs of a kind are pooled, so each must have as many cases.
"""

import csv
import re
import sys
from pathlib import Path
from statistics import geometric_mean

# Each chart's lines of summary, with the mean and the least of the kind KIND.
SUMMARIES = {
    "forward": r"^KIND *forward +([\d.]+)x, least +([\d.]+)x",
    "step": r"^KIND *forward .* step +([\d.]+)x, least +([\d.]+)x",
    "gemm": r"^gemm +KIND: geometric mean .*? ([\d.]+)x .*\ngemm +KIND: least .*? ([\d.]+)x ",
    "types": r"^KIND: geometric mean ([\d.]+)x, least ([\d.]+)x",
}


def renew(table: Path, output: str) -> None:
    rows = list(csv.DictReader(table.read_text().splitlines()))
    for row in rows:
        found = re.findall(SUMMARIES[row["chart"]].replace("KIND", row["kind"]), output, flags=re.M)
        if not found:
            sys.exit(f"the outputs have no summary of {row['chart']}, {row['kind']}")
        row["mean"] = f"{geometric_mean(float(mean) for mean, _ in found):.2f}"
        row["least"] = min((least for _, least in found), key=float)
    with table.open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    renew(Path(sys.argv[1]), "\n".join(Path(name).read_text() for name in sys.argv[2:]))
