"""What embed_peers.py and train_peers.py share: their arguments, their start and their report."""

import argparse
import statistics
from collections.abc import Callable
from functools import partial

import torch
from embed_cases import Case, cases
from timing import event_timer, take_turns

# For a case with uniform or Zipf indices: Pumice's seconds, the peer's, and the bytes counted.
Comparison = Callable[[Case, bool], tuple[float, float, int]]


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("device", help="cpu or cuda:N")
    parser.add_argument("--only", default="", help="run only the cases whose names contain it")
    return parser


def copy_bandwidth() -> float:
    """Not from a graph, where CUDA copies by engine, at two thirds of the speed."""
    source = torch.rand(2**29)
    (seconds,) = take_turns([event_timer(partial(torch.empty_like(source).copy_, source))], 9)
    return 2.0 * 2**31 / seconds


def start(device: str) -> None:
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    if device != "cpu":
        torch.cuda.set_device(device)
        torch.set_default_device(device)
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
        print(f"{torch.cuda.get_device_name()}: copies at {copy_bandwidth() / 1e9:.0f} GB/s")


def report(arguments: argparse.Namespace, peer: str, compare: Comparison) -> None:
    start(arguments.device)
    ratios = []
    for case in cases(arguments.device != "cpu"):
        for zipf in (False, True):
            name = f"{case.name} {'Zipf' if zipf else 'uniform'}"
            if arguments.only not in name:
                continue
            ours, theirs, size = compare(case, zipf)
            ratios.append(theirs / ours)
            line = f"{name:30} {ours * 1e6:9.1f} us {size / ours / 1e9:8.1f} GB/s"
            print(f"{line} {ratios[-1]:6.2f}x {peer} ({theirs * 1e6:.1f} us)", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")
