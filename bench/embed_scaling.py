"""Shows how the time of embedding bags on a GPU grows with the work.

Each line has ten times the tables, the batch or the longest bag of a smaller case, and gives how
many times as long that takes, forward and for a step of row-wise Adagrad.
"""

import argparse
from dataclasses import replace
from functools import partial

import torch
from embed_cases import Case, Shape
from embed_data import Batch, draw_batches, random_store
from timing import queued_timer, take_turns

TABLE = Shape(rows=100_000, width=64, length=20)
BASE = Case([TABLE] * 40, batch=2000, sigma=1)
LONG_BAG = 50_000
BATCHES = 3


def lengthened(batch: Batch, count: int) -> Batch:
    """The batch with that many more indices in its last bag."""
    indices = torch.cat([batch.indices, torch.randint(TABLE.rows, (count,))])
    return Batch(indices, torch.cat([batch.offsets[:-1], batch.offsets[-1:] + count]), None)


def seconds(case: Case, long_bag: int = 0) -> list[float]:
    """Of a forward pass, and of a step."""
    with torch.device("cuda"):  # it slows every call of PyTorch's, so none is timed in it
        batches = [lengthened(batch, long_bag) for batch in draw_batches(case, BATCHES)]
        store, _ = random_store(case, optimizer="rowwise_adagrad")
        gradient = torch.randn(case.batch, TABLE.width * len(case.tables))

    def forward(batch: Batch) -> None:
        with torch.no_grad():
            store(batch.indices, batch.offsets)

    def step(batch: Batch) -> None:
        store(batch.indices, batch.offsets).backward(gradient)

    calls = ([partial(call, batch) for batch in batches] for call in (forward, step))
    return take_turns([queued_timer(turn) for turn in calls])


def show(name: str, smaller: list[float], larger: list[float]) -> None:
    figures = (
        f"{measure} {before * 1e6:7.1f} to {after * 1e6:7.1f} us, {after / before:4.1f} times"
        for measure, before, after in zip(("forward", "step"), smaller, larger, strict=True)
    )
    print(f"{name:12}" + " | ".join(figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="cuda:N")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    torch.manual_seed(arguments.seed)
    torch.cuda.set_device(arguments.device)
    print(f"From {BASE}")
    base = seconds(BASE)
    show("tables", base, seconds(replace(BASE, tables=[*BASE.tables] * 10)))
    show("batch", base, seconds(replace(BASE, batch=10 * BASE.batch)))
    show("longest bag", seconds(BASE, LONG_BAG), seconds(BASE, 10 * LONG_BAG))


if __name__ == "__main__":
    main()
