"""Times 8-bit products, complex products and expert groups beside PyTorch's.

The cases are drawn from a seed, and every result is checked. Operands rotate past the caches, a
small foreign kernel runs before each call, and on a GPU the calls are replayed from a graph.
"""

import argparse
import math
import multiprocessing
import statistics
import sys
import traceback
from functools import partial
from typing import Any

import torch
from gemm_type_cases import KINDS, Case, Contender, draw_case
from timing import Timer, cpu_timer, graph_timer, take_turns
from torch import Tensor

ROTATED_BYTES = 200e6  # four times an H100's L2 cache
MOST_COPIES = 400
LEAST_CALLS = 3


def copy_of(tensor: Tensor) -> Tensor:
    """With the same strides, and still lazily conjugated if it was."""
    if tensor.is_conj():
        return copy_of(tensor.conj()).conj()
    copy = torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
    )
    return copy.copy_(tensor)


def timer_of(contender: Contender, options: argparse.Namespace) -> Timer:
    size = sum(operand.nbytes for operand in contender.operands)
    count = min(math.ceil(ROTATED_BYTES / size), math.ceil(MOST_COPIES / options.shrink**2))
    copies = [
        contender.operands,
        *(tuple(map(copy_of, contender.operands)) for _ in range(count - 1)),
    ]
    foreign = torch.zeros(1024, device=options.device)

    def call(index: int) -> None:
        foreign.add_(1)
        contender.function(*copies[index % count])

    calls = [partial(call, index) for index in range(count * math.ceil(LEAST_CALLS / count))]
    return cpu_timer(calls) if options.device == "cpu" else graph_timer(calls)


def check(case: Case, contender: Contender) -> None:
    found, expected = case.sample(contender.function(*contender.operands))
    error = float((found.to(expected.dtype) - expected).norm() / expected.norm())
    if not error <= case.tolerance:
        raise RuntimeError(f"{contender.name} is wrong at {case.name}, by {error:.2g} of the norm")


def working_peers(case: Case) -> list[Contender]:
    peers = []
    for peer in case.peers:
        try:
            check(case, peer)
            peers.append(peer)
        except (RuntimeError, ValueError) as error:
            print(f"  {case.name}: {peer.name} is left out: {str(error).splitlines()[0]}")
    return peers


def speed_over_peers(case: Case, options: argparse.Namespace) -> float | None:
    """None if no peer takes the case."""
    check(case, case.ours)
    peers = working_peers(case)
    if not peers:
        return None
    ours, *theirs = take_turns([timer_of(one, options) for one in (case.ours, *peers)], repeats=5)
    best, name = min(zip(theirs, (peer.name for peer in peers), strict=True))
    print(
        f"  {case.name:32} {ours * 1e6:9.1f} us {case.flops / ours / 1e12:8.2f} TFLOP/s"
        f" {best / ours:6.2f}x {name}, {best * 1e6:.1f} us"
    )
    return best / ours


def run_kind(kind: str, options: argparse.Namespace) -> None:
    print(kind)
    found = [
        speed_over_peers(
            draw_case(kind, options.seed, index, options.device, options.shrink), options
        )
        for index in range(options.cases)
    ]
    ratios = [ratio for ratio in found if ratio]
    if ratios:
        mean, least = statistics.geometric_mean(ratios), min(ratios)
        print(f"{kind}: geometric mean {mean:.2f}x, least {least:.2f}x, of {len(ratios)} cases\n")
    else:
        print(f"{kind}: no peer runs here\n")


def run_kinds(options: argparse.Namespace, started: Any) -> None:
    """Runs the kinds that have not been started, until one fails."""
    if options.device != "cpu":
        torch.cuda.set_stream(torch.cuda.Stream(options.device))
    for kind in options.kinds[started.value :]:
        started.value += 1
        try:
            run_kind(kind, options)
        except Exception:
            print(f"{traceback.format_exc(limit=-4)}{kind}: FAILED\n")
            sys.exit(1)
        finally:
            sys.stdout.flush()


def kinds_in(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(KINDS):
        raise argparse.ArgumentTypeError(f"{unknown.pop()} is not one of {', '.join(KINDS)}")
    return text.split(",")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", default="cuda:0")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=12, help="of each kind")
    parser.add_argument("--kinds", type=kinds_in, default=list(KINDS), help=",".join(KINDS))
    parser.add_argument("--shrink", type=int, default=1, help="divides the sizes, for a CPU")
    options = parser.parse_args()

    # A fault spoils a GPU for the rest of its process, so a new one goes on after a failure.
    processes = multiprocessing.get_context("fork")
    started, failed = processes.Value("i", 0), False
    while (before := started.value) < len(options.kinds):
        worker = processes.Process(target=run_kinds, args=(options, started))
        worker.start()
        worker.join()
        failed |= worker.exitcode != 0
        if started.value == before:
            break
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
