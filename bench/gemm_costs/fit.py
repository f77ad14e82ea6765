#!/usr/bin/env python3
"""Fits the numbers of GEMM's cost model to a card's timings.

With --measure it first times the candidates for shapes drawn from a seed, on the default GPU, and
saves those timings. With --write it puts the fitted numbers into the source. The library's own
cost functions make the predictions, so a new kernel or term needs no change here.
"""

import argparse
import json
import math
import os
import random
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]
Vector = NDArray[np.float64]

# Where the numbers stand, in the order in which predict.c takes them.
SOURCES = {
    ROOT / "src/ops/gemm/cost.c": re.compile(r"^    \.\w+ = ([\d.]+),$", re.M),
    ROOT / "src/ops/gemm/kernels.c": re.compile(r"\d\), +\{([\d.]+), +([\d.]+), +([\d.]+)\}"),
}
HELD_OUT = 3  # every third shape judges the fit, and takes no part in it
PULL = 0.5  # toward today's numbers, so that one which the timings say little about stays put


# ---- Measuring ----


def draw_shapes(seed: int, count: int) -> Iterator[str]:
    """Layers at any number of tokens, their gradients, batches, and wide types."""
    rng = random.Random(seed)

    def size(least: int, most: int, multiple: int = 1) -> int:
        return round(math.exp(rng.uniform(math.log(least), math.log(most))) / multiple) * multiple

    for number in range(count):
        half, wide = rng.choice(["f16", "bf16"]), rng.choice(["f32", "f32,tf32", "f64"])
        layout, side = rng.choice(["NN", "NT", "TN"]), size(32, 512, 16)
        yield [
            f"{size(2, 64)}x{size(512, 16384, 64)}x{size(512, 16384, 64)},{half},NT",
            f"{size(65, 1500)}x{size(512, 16384, 64)}x{size(512, 8192, 64)},{half},NT",
            f"{size(256, 8192, 8)}x{size(256, 8192, 8)}x{size(128, 8192, 8)},{half},{layout}",
            f"{size(64, 2048, 8)}x{size(64, 2048, 8)}x{size(2048, 32768, 8)},{half},TN",
            f"{side}x{side}x{size(32, 256, 16)},{half},{layout},batch={size(8, 512)}",
            f"{size(8, 4096)}x{size(64, 4096)}x{size(64, 4096)},{half},{layout}",
            f"{size(64, 4096, 4)}x{size(64, 4096, 4)}x{size(64, 4096, 4)},{wide},{layout}",
            f"{size(2, 2048)}x{size(16, 2048)}x{size(64, 16384)},{wide},{layout}",
        ][number % 8]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(build: Path, path: Path, seed: int, count: int) -> None:
    """The tuner prints a line for each candidate, and then one that starts with their shape."""
    pumice = build / "bin/pumice"
    devices = json.loads(output_of(pumice, "devices", "--json"))["devices"]
    gpu = next((d for d in devices if d["default"] and d["backend"] != "cpu"), None)
    if not gpu:
        raise SystemExit("There is no GPU to measure.")
    lines = [f"{gpu['product']}\t{gpu['target']}\t{gpu['compute_units']}"]
    tune = ("tune", "gemm", "--dry-run", "--verbose", "--candidates=32")
    candidates = []
    for line in output_of(pumice, *tune, *draw_shapes(seed, count)).splitlines():
        if timed := re.fullmatch(r" +(\S+) +([\d.]+) us", line):
            candidates.append(f"{timed[1]}={timed[2]}")
        elif candidates:
            lines.append("\t".join([line.split()[0], *candidates]))
            candidates = []
    path.write_text("\n".join(lines) + "\n")


# ---- Predicting ----


@dataclass
class Timings:
    """The file's first line has a card, its target and its compute units. Each other line has a
    shape, and then KERNEL=MICROSECONDS for each candidate."""

    card: list[str]
    cases: list[tuple[str, str]]
    shape_numbers: NDArray[np.int64]
    nanoseconds: Vector

    @classmethod
    def read(cls, path: Path) -> "Timings":
        card, *lines = (line.split("\t") for line in path.read_text().splitlines())
        rows = [
            (number, shape, *candidate.split("="))
            for number, (shape, *candidates) in enumerate(lines)
            for candidate in candidates
        ]
        numbers, shapes, kernels, times = zip(*rows, strict=True)
        cases = list(zip(shapes, kernels, strict=True))
        return cls(card, cases, np.array(numbers), 1000 * np.array(times, dtype=np.float64))


def numbers_in_source() -> Vector:
    matches = (m for path, pattern in SOURCES.items() for m in pattern.finditer(path.read_text()))
    return np.array([float(number) for match in matches for number in match.groups()])


class Model:
    """The library's cost functions, for the cases of some timings."""

    def __init__(self, build: Path, timings: Timings) -> None:
        words = [word for case in timings.cases for word in case]
        command = [str(build / "bench/predict_gemm_costs"), *timings.card[1:], *words]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.cases = len(timings.cases)
        self.built_in = numbers_in_source()
        assert self.process.stdin
        assert self.process.stdout
        self.questions, self.answers = self.process.stdin, self.process.stdout
        if os.read(self.answers.fileno(), 1 << 16) != self.built_in.tobytes():
            raise SystemExit("The build does not have the source's numbers: run make.")

    def __call__(self, numbers: Vector) -> Vector:
        self.questions.write(numbers.tobytes())
        self.questions.flush()
        return np.frombuffer(self.answers.read(8 * self.cases))


# ---- Fitting ----


def fit(model: Model, timings: Timings, used: NDArray[np.bool_]) -> Vector:
    """Least squares by Gauss-Newton, in logarithms: errors are ratios, and no number changes sign.

    Only the order of a shape's candidates matters, so their common error counts for little.
    """
    shapes = timings.shape_numbers

    def residuals(logs: Vector) -> Vector:
        errors = np.log(model(model.built_in * np.exp(logs)) / timings.nanoseconds)
        common = (np.bincount(shapes, errors) / np.bincount(shapes))[shapes]
        return np.concatenate([(errors - 0.8 * common)[used], PULL * logs])

    logs, nudge = np.zeros_like(model.built_in), 1e-4
    for _ in range(12):
        here = residuals(logs)
        slopes = np.array([residuals(logs + row) - here for row in nudge * np.eye(len(logs))])
        logs -= np.linalg.lstsq(slopes.T / nudge, here, rcond=None)[0].clip(-0.5, 0.5)
    return np.array([float(f"{number:.3g}") for number in model.built_in * np.exp(logs)])


def losses(predicted: Vector, timings: Timings, judged: NDArray[np.bool_]) -> Vector:
    """For each shape, the time of the candidate that the model would choose over the best's."""
    shapes = (timings.shape_numbers == n for n in np.unique(timings.shape_numbers[judged]))
    times = timings.nanoseconds
    return np.array([times[s][predicted[s].argmin()] / times[s].min() for s in shapes])


def write_source(numbers: Vector) -> None:
    remaining = iter(numbers)

    def replace(match: re.Match[str]) -> str:
        text, at = "", match.start()
        for start, end in map(match.span, range(1, match.re.groups + 1)):
            text, at = text + f"{match.string[at:start]}{next(remaining):g}", end
        return text + match.string[at : match.end()]

    for path, pattern in SOURCES.items():
        path.write_text(pattern.sub(replace, path.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("timings", type=Path, help="the file of timings")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--measure", action="store_true", help="replace the timings first")
    parser.add_argument("--seed", type=int, default=1, help="of the shapes to measure")
    parser.add_argument("--shapes", type=int, default=160, help="how many to measure")
    parser.add_argument("--write", action="store_true", help="put the numbers into the source")
    options = parser.parse_args()
    if options.measure:
        measure(options.build, options.timings, options.seed, options.shapes)

    timings = Timings.read(options.timings)
    model = Model(options.build, timings)
    held_out = timings.shape_numbers % HELD_OUT == 0
    fitted = fit(model, timings, ~held_out)
    print(f"{timings.card[0]}: {len(timings.cases)} timings. On the shapes that were held out,")
    for name, numbers in (("today's", model.built_in), ("the fitted", fitted)):
        loss = 100 * (losses(model(numbers), timings, held_out) - 1)
        print(
            f"  {name} numbers lose {loss.mean():.1f}% to the best, and {loss.max():.0f}% at most"
        )
    if options.write:
        write_source(fitted)


if __name__ == "__main__":
    main()
