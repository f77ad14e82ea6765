"""The Python package beside plain PyTorch: a small call's host time, and a step of training."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from embed_cases import Case, draw_cases, for_cpu
from embed_data import LEARNING_RATE, Batch, draw_batches, random_store
from timing import Call, host_timer, take_turns

import pumice

SMALL_CALLS = 300  # few enough for a GPU's queue of launches never to fill
SMALL_REPEATS = 101

Bags = Sequence[tuple[torch.Tensor, torch.Tensor]]  # each table's indices and offsets


def small_calls() -> Iterator[tuple[str, Call, Call]]:
    a, table, indices = torch.randn(16, 16), torch.randn(1000, 32), torch.randint(1000, (32,))
    offsets, learning = torch.arange(0, 32, 4), a.clone().requires_grad_()
    both = (pumice, torch)
    for name, operand in (("matmul", a), ("matmul, with autograd", learning)):
        ours, theirs = (partial(side.matmul, operand, a) for side in both)
        yield name, ours, theirs
    ours, theirs = (partial(side.einsum, "ij,kj->ik", a, a) for side in both)
    yield "einsum", ours, theirs
    for name, weight in (
        ("embedding_bag", table),
        ("embedding_bag, with autograd", table.clone().requires_grad_()),
    ):
        ours, theirs = (
            partial(side.embedding_bag, indices, weight, offsets, mode="sum")
            for side in (pumice, torch.nn.functional)
        )
        yield name, ours, theirs


def pytorch_steps(
    tables: Sequence[torch.Tensor], gradient: torch.Tensor, sparse: bool
) -> Callable[[Bags], torch.Tensor]:
    modules = [
        torch.nn.EmbeddingBag.from_pretrained(table, freeze=False, mode="sum", sparse=sparse)
        for table in tables
    ]
    optimizer = torch.optim.SGD([m.weight for m in modules], LEARNING_RATE)

    def step(bags: Bags) -> torch.Tensor:
        output = torch.cat([module(*bag) for module, bag in zip(modules, bags, strict=True)], dim=1)
        output.backward(gradient)
        optimizer.step()
        optimizer.zero_grad()
        return output

    return step


def training_calls(case: Case) -> list[list[Call]]:
    """Pumice's, and PyTorch's with sparse and with dense gradients."""
    store, tables = random_store(case, output_dtype=case.dtype, round_to_nearest=True)
    width = sum(table.width for table in case.tables)
    gradient = torch.rand(case.batch, width, dtype=case.dtype) * 2 - 1
    batches = draw_batches(case, 4)
    by_table = [batch.by_table(case) for batch in batches]

    def our_step(batch: Batch) -> torch.Tensor:
        output = store(batch.indices, batch.offsets)
        output.backward(gradient)
        return output

    sides: list[list[Call]] = [[partial(our_step, batch) for batch in batches]]
    for sparse in (True, False):
        step = pytorch_steps(tables, gradient, sparse)
        sides.append([partial(step, bags) for bags in by_table])
    before, results = [table.clone() for table in tables], []
    for calls in (sides[0], sides[2]):
        for table, values in zip(tables, before, strict=True):
            table.copy_(values)
        results.append((calls[0](), tables[0][by_table[0][0][0][:50]]))
    torch.testing.assert_close(*results, rtol=2e-2, atol=5e-2)
    return sides


def time_training(device: str, case: Case) -> tuple[float, float]:
    with torch.device(device):
        sides = training_calls(case)
    ours, *theirs = (host_timer(calls, device) for calls in sides)
    our_seconds, their_seconds = take_turns([ours, min(theirs, key=lambda seconds: seconds())])
    return our_seconds, their_seconds


def show(name: str, ours: float, theirs: float) -> None:
    print(f"{name:30} {ours * 1e6:10.1f} us {theirs / ours:6.2f}x PyTorch ({theirs * 1e6:.1f} us)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="cpu or cuda:N")
    parser.add_argument("--small", action="store_true", help="time only the small calls")
    arguments = parser.parse_args()
    device = arguments.device
    torch.manual_seed(1)
    with torch.device(device):  # it slows every call of PyTorch's, so none is timed in it
        small = list(small_calls())
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    for name, ours, theirs in small:
        torch.testing.assert_close(ours(), theirs())
        timers = [host_timer([call] * SMALL_CALLS, device, waits=False) for call in (ours, theirs)]
        show(name, *take_turns(timers, SMALL_REPEATS))
    (case,) = draw_cases("mlperf", seed=1, count=1)
    if device == "cpu":  # where PyTorch is best at f32
        case = for_cpu(replace(case, dtype=torch.float32))
    for zipf in () if arguments.small else (0, case.zipf):
        name = f"MLPerf B={case.batch} {'Zipf' if zipf else 'uniform'}"
        show(name, *time_training(device, replace(case, zipf=zipf)))


if __name__ == "__main__":
    main()
