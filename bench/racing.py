"""Timing Pumice and a peer in turns, over the embedding cases."""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from binding import Pumice
from embed_cases import Case, cases

Call = Callable[[], object]


def run_all(calls: Sequence[Call]) -> None:
    for call in calls:
        call()


def gpu_seconds(call: Call) -> float:
    """The time of a call that is enqueued while the GPU is still busy with the same."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    call()
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def eager_timer(calls: Sequence[Call]) -> Callable[[], float]:
    return lambda: gpu_seconds(calls[0])


def gpu_timer(calls: Sequence[Call]) -> Callable[[], float]:
    calls[0]()  # loads kernels and reserves memory, which a capture cannot
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        run_all(calls)
    return lambda: gpu_seconds(graph.replay) / len(calls)


def cpu_timer(calls: Sequence[Call]) -> Callable[[], float]:
    def seconds() -> float:
        time.sleep(0.05)  # lets the other side's threads stop spinning
        run_all(calls)
        start = time.perf_counter()
        run_all(calls)
        return (time.perf_counter() - start) / len(calls)

    return seconds


def race(timers: Sequence[Callable[[], float]], turns: int = 7) -> list[float]:
    """Each side's median seconds a call, the sides taking turns."""
    rounds = [[timer() for timer in timers] for _ in range(turns)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def copy_bandwidth() -> float:
    """Not from a graph, where CUDA copies by engine, at two thirds of the speed."""
    source = torch.rand(2**29)
    target = torch.empty_like(source)
    copy = partial(target.copy_, source)
    return 2.0 * 2**31 / statistics.median(gpu_seconds(copy) for _ in range(9))


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("library", type=Path, help="the path of libpumice.so")
    parser.add_argument("device", help="cpu or cuda:N")
    parser.add_argument("--only", default="", help="run only the cases whose names contain it")
    return parser


def start(arguments: argparse.Namespace) -> Pumice:
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    torch.set_default_device(arguments.device)
    pumice = Pumice(arguments.library.resolve(), arguments.device)
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    if pumice.on_gpu:
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        print(f"{torch.cuda.get_device_name()}: copies at {copy_bandwidth() / 1e9:.0f} GB/s")
    return pumice


def report(
    pumice: Pumice, only: str, peer: str, compare: Callable[[Case, bool], tuple[float, float, int]]
) -> None:
    """`compare` gives Pumice's seconds, the peer's, and the bytes counted, for uniform or Zipf."""
    ratios = []
    for case in cases(pumice.on_gpu):
        for zipf in (False, True):
            name = f"{case.name} {'Zipf' if zipf else 'uniform'}"
            if only not in name:
                continue
            ours, theirs, size = compare(case, zipf)
            ratios.append(theirs / ours)
            line = f"{name:30} {ours * 1e6:9.1f} us {size / ours / 1e9:8.1f} GB/s"
            print(f"{line} {ratios[-1]:6.2f}x {peer} ({theirs * 1e6:.1f} us)", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")
