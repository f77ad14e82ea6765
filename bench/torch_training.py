"""Steps of training through PyTorch's optimizers, with Pumice's tables and with PyTorch's.

All are timed by the host's clock, in float32. PyTorch has a torch.nn.EmbeddingBag with sparse
gradients for each table.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from embed_cases import Case, draw_cases, for_cpu
from embed_data import LEARNING_RATE, Batch, draw_batches, random_store
from timing import Call, host_timer, take_turns

import pumice.torch

BATCHES = 2
Bags = Sequence[tuple[torch.Tensor, torch.Tensor]]  # each table's indices and offsets
Forward = Callable[[], torch.Tensor]


def step(forward: Forward, gradient: torch.Tensor, optimizer: Any, clips: bool = False) -> None:
    forward().backward(gradient)
    if clips:
        torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1e9)
    optimizer.step()
    optimizer.zero_grad()


def pool(modules: Sequence[torch.nn.Module], bags: Bags) -> torch.Tensor:
    return torch.cat([module(*bag) for module, bag in zip(modules, bags, strict=True)], dim=1)


class Contest:
    """Its sides all train the same tables, on the same batches."""

    def __init__(self, case: Case) -> None:
        self.store: Any
        self.store, self.tables = random_store(case, optimizer="adam")
        self.batches: Sequence[Batch] = draw_batches(case, BATCHES)
        self.by_table = [batch.by_table(case) for batch in self.batches]
        self.gradient = torch.rand(case.batch, sum(table.width for table in case.tables)) - 0.5

    def with_store(self, clips: bool) -> list[Call]:
        optimizer = pumice.torch.StoreOptimizer(self.store)
        forwards = [partial(self.store, batch.indices, batch.offsets) for batch in self.batches]
        return [partial(step, forward, self.gradient, optimizer, clips) for forward in forwards]

    def with_modules(self, kind: Any, optimizer_kind: Any) -> list[Call]:
        options = {"freeze": False, "mode": "sum", "sparse": True}
        modules = [kind.from_pretrained(table, **options) for table in self.tables]
        optimizer = optimizer_kind([module.weight for module in modules], LEARNING_RATE)
        forwards = [partial(pool, modules, bags) for bags in self.by_table]
        return [partial(step, forward, self.gradient, optimizer) for forward in forwards]

    def check(self, *sides: Sequence[Call]) -> None:
        """Each side's first step must move the first table alike."""
        table, changes = self.tables[0], []
        rows = self.by_table[0][0][0].unique()
        for calls in sides:
            before = table[rows]
            calls[0]()
            changes.append(table[rows] - before)
        error = (changes[0] - changes[1]).norm() / changes[1].norm()
        assert error < 1e-2, f"the updates differ by {error:.1e}"

    def pairs(self, with_bags: bool) -> Iterator[tuple[str, list[Call], list[Call]]]:
        ours = self.with_store(clips=False)
        theirs = self.with_modules(torch.nn.EmbeddingBag, torch.optim.SparseAdam)
        self.check(ours, theirs)
        yield "StoreOptimizer, SparseAdam", ours, theirs
        yield "the same, only ours clipped", self.with_store(clips=True), theirs
        kinds = (pumice.torch.EmbeddingBag, torch.nn.EmbeddingBag)
        for optimizer in (torch.optim.SGD, torch.optim.SparseAdam) if with_bags else ():
            ours, theirs = (self.with_modules(kind, optimizer) for kind in kinds)
            self.check(ours, theirs)
            yield f"EmbeddingBag, {optimizer.__name__}", ours, theirs


def show(kind: str, case: Case, device: str) -> None:
    with torch.device(device):  # it slows every call of PyTorch's, so none is timed in it
        contest = Contest(case)
    print(f"{kind}: {case}")
    for name, *sides in contest.pairs(with_bags=kind != "production"):
        ours, theirs = take_turns([host_timer(calls, device) for calls in sides], repeats=3)
        print(f"  {name:28} {ours * 1e3:8.2f} ms {theirs / ours:6.2f}x ({theirs * 1e3:.2f} ms)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="cpu or cuda:N")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kinds", nargs="+", default=["mlperf", "one_hot", "production"])
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        (case,) = draw_cases(kind, arguments.seed, count=1)
        case = replace(case, dtype=torch.float32)
        if arguments.device == "cpu":
            case = for_cpu(case)
        else:  # Adam's state, on both sides, makes five times the tables
            most = 8e9 / sum(case.row_bytes(table) * table.rows for table in case.tables)
            tables = [
                replace(table, rows=1 + int(table.rows * min(1, most))) for table in case.tables
            ]
            case = replace(case, tables=tables)
        show(kind, case, arguments.device)


if __name__ == "__main__":
    main()
