"""Times embedding bags on the CPU beside FBGEMM and PyTorch, on cases drawn from a seed.

It prints a line for each case, with Pumice's time and its speed over the fastest peer's. A step is
forward, backward and row-wise Adagrad, which of the peers only FBGEMM has. OMP_NUM_THREADS gives
every side its number of threads.
"""

import argparse
import ctypes
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # the peers' tables get huge pages, as Pumice's do

import torch
from embed_cases import KINDS, Case, draw_cases, for_cpu
from embed_cpu_peers import (
    Lookup,
    fbgemm_inference,
    fbgemm_training,
    module_lookup,
    output_type,
    pytorch,
)
from embed_data import draw_batches, random_store
from embed_gpu import Side, summary, without_padding
from timing import Call, cpu_timer, run_all, take_turns

CPU_KINDS = [kind for kind in KINDS if kind != "host"]
BATCHES = 4
REPEATS = 3


def keep_freed_memory() -> None:
    """Otherwise a large output is mapped anew by every call, and page faults are what is timed."""
    trim_threshold, most_mappings = -1, -4  # M_TRIM_THRESHOLD and M_MMAP_MAX, of malloc.h
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(trim_threshold, -1)
    mallopt(most_mappings, 0)


def race(
    measure: str, ours: Sequence[Call], peers: Mapping[str, Sequence[Call]]
) -> dict[str, float]:
    timers = [cpu_timer(calls) for calls in (ours, *peers.values())]
    our_seconds, *theirs = take_turns(timers, REPEATS, min)
    seconds, peer = min(zip(theirs, peers, strict=True))
    ratio = seconds / our_seconds
    print(f" | {measure} {our_seconds * 1e6:7.0f} us {ratio:5.2f}x {peer:16}", end="")
    return {measure: ratio}


def check_forward(case: Case, output: torch.Tensor, peer: Lookup) -> None:
    """PyTorch rounds the weights to the table's type."""
    expected = without_padding(torch.cat(list(peer()), 1), output, case)
    tolerance = 3e-2 if case.weighted and case.dtype == torch.float16 else 2e-3
    some = slice(None, None, 1 + len(output) // 64)
    torch.testing.assert_close(
        output[some], expected[some], rtol=tolerance, atol=tolerance, check_dtype=False
    )


def race_steps(case: Case, ours: Side, theirs: Side) -> dict[str, float]:
    """It first compares rows that one step has moved, by about 0.01."""
    our_steps, their_steps = ours.steps(), theirs.steps()
    run_all([our_steps[0], their_steps[0]])
    rows = ours.batches[0].by_table(case)[0][0][:1000]
    moved, expected = ours.tables[0][rows], theirs.tables[0][rows, : case.tables[0].width]
    torch.testing.assert_close(moved, expected, rtol=0, atol=2e-3)
    return race("step", our_steps, {"FBGEMM training": their_steps})


def run_case(case: Case, steps: bool) -> dict[str, float]:
    """Prints the case's line, and gives Pumice's speed over the fastest peer's by each measure."""
    print(f"  {case!s:54}", end="")
    batches = draw_batches(case, BATCHES)
    trains = not case.bits and case.mode != "none"
    optimizer = "rowwise_adagrad" if trains else None
    store, tables = random_store(
        case, optimizer=optimizer, output_dtype=output_type(case), round_to_nearest=True
    )
    ours = Side(store, tables, batches)
    peers = {
        "PyTorch": pytorch(case, tables, batches),
        "FBGEMM inference": fbgemm_inference(case, tables, batches),
    }
    if trains:
        module = fbgemm_training(case, tables)
        peers["FBGEMM training"] = [partial(module_lookup, module, batch) for batch in batches]
    for lookups in peers.values():
        check_forward(case, ours.forward(batches[0]), lookups[0])
    ratios = race("forward", ours.forwards(), peers)
    if trains and steps:
        store.output_dtype = torch.float32
        ratios |= race_steps(case, ours, Side(module, module.split_embedding_weights(), batches))
    print(flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=6, help="of each kind")
    parser.add_argument("--kinds", nargs="+", choices=CPU_KINDS, default=CPU_KINDS)
    parser.add_argument("--no-steps", action="store_true", help="time only the forward pass")
    arguments = parser.parse_args()

    keep_freed_memory()
    torch.manual_seed(arguments.seed)
    torch.set_grad_enabled(False)
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")

    ratios: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for kind in arguments.kinds:
        print(kind)
        for case in draw_cases(kind, arguments.seed, arguments.cases):
            for measure, ratio in run_case(for_cpu(case), not arguments.no_steps).items():
                ratios[kind][measure].append(ratio)
                ratios["all"][measure].append(ratio)
    for name in (*arguments.kinds, "all"):
        print(summary(name, ratios[name]))


if __name__ == "__main__":
    main()
