"""The Python package beside plain PyTorch: a small call's host time, and a step of training."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from embed_cases import (
    LEARNING_RATE,
    Batch,
    Case,
    bag_starts,
    cases,
    draw_batches,
    random_fill,
    random_store,
)
from timing import Call, host_timer, take_turns

import pumice

SMALL_CALLS = 300  # few enough for a GPU's queue of launches never to fill
SMALL_REPEATS = 101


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
    case: Case, tables: Sequence[torch.Tensor], gradient: torch.Tensor, sparse: bool
) -> Callable[[Batch], torch.Tensor]:
    modules = [
        torch.nn.EmbeddingBag.from_pretrained(table, freeze=False, mode="sum", sparse=sparse)
        for table in tables
    ]
    optimizer, starts = (
        torch.optim.SGD([m.weight for m in modules], LEARNING_RATE),
        bag_starts(case),
    )

    def step(batch: Batch) -> torch.Tensor:
        bags = zip(modules, batch.per_table, starts, strict=True)
        output = torch.cat([module(indices.flatten(), s) for module, indices, s in bags], dim=1)
        output.backward(gradient)
        optimizer.step()
        optimizer.zero_grad()
        return output

    return step


def training_calls(device: str, case: Case, zipf: bool) -> list[list[Call]]:
    """Pumice's, and PyTorch's with sparse and with dense gradients. Its CPU is best at f32."""
    dtype = torch.float32 if device == "cpu" else torch.float16
    store, tables = random_store(case, dtype, output_dtype=dtype)
    gradient = random_fill(torch.empty(case.batch, case.width * len(tables), dtype=dtype))
    batches = draw_batches(case, zipf)[:4]

    def our_step(batch: Batch) -> torch.Tensor:
        output = store(batch.indices, batch.offsets)
        output.backward(gradient)
        return output

    theirs = [pytorch_steps(case, tables, gradient, sparse) for sparse in (True, False)]
    before, results = [table.clone() for table in tables], []
    for step in (our_step, theirs[1]):
        for table, values in zip(tables, before, strict=True):
            table.copy_(values)
        results.append((step(batches[0]).detach(), tables[0][batches[0].per_table[0][:50]]))
    torch.testing.assert_close(*results, rtol=2e-2, atol=5e-2)
    return [[partial(step, batch) for batch in batches] for step in (our_step, *theirs)]


def time_training(device: str, case: Case, zipf: bool) -> tuple[float, float]:
    with torch.device(device):
        sides = training_calls(device, case, zipf)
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
    mlperf = next(case for case in cases(device != "cpu") if "MLPerf" in case.name)
    for zipf in () if arguments.small else (False, True):
        show(f"{mlperf.name} {'Zipf' if zipf else 'uniform'}", *time_training(device, mlperf, zipf))


if __name__ == "__main__":
    main()
