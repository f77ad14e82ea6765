"""Times Pumice's embedding bags beside PyTorch's, or on the CPU beside FBGEMM's.

Both sides read the same f16 tables, at the same addresses, and write f16. The bytes counted are the
rows asked for, the indices and the output.
"""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from binding import Pumice

Call = Callable[[], object]
BATCHES = 8  # taken in turn, so that no call finds the last one's rows in a cache
ZIPF = 1.15

# MLPerf's DLRM-DCNv2: each table's rows, and the length of its bags.
DLRM = [
    (40000000, 3), (39060, 2), (17295, 1), (7424, 2), (20265, 6), (3, 1), (7122, 1), (1543, 1),
    (63, 1), (40000000, 7), (3067956, 3), (405282, 8), (10, 1), (2209, 6), (11938, 9), (155, 5),
    (4, 1), (976, 1), (14, 1), (40000000, 12), (40000000, 100), (40000000, 27), (590152, 10),
    (12973, 3), (108, 1), (36, 1),
]  # fmt: skip


@dataclass(frozen=True)
class Case:
    name: str
    tables: Sequence[tuple[int, int]]  # rows, and the length of a bag
    width: int
    batch: int

    def bytes_moved(self) -> int:
        lookups = self.batch * sum(length for _, length in self.tables)
        return lookups * (2 * self.width + 4) + 2 * self.batch * self.width * len(self.tables)


@dataclass(frozen=True)
class Batch:
    per_table: Sequence[torch.Tensor]
    indices: torch.Tensor
    offsets: torch.Tensor


def cases(on_gpu: bool) -> Iterator[Case]:
    rows, batch, cap = (10_000_000, 65536, 5_000_000) if on_gpu else (2_000_000, 16384, 1_000_000)
    yield Case("32 tables D=128 L=20", [(100_000, 20)] * 32, 128, 512)
    yield Case("MLPerf DLRM", [(min(size, cap), length) for size, length in DLRM], 128, batch // 8)
    for width in (16, 32, 128, 256):
        for length in (1, 20, 64):
            yield Case(f"D={width} L={length}", [(rows, length)], width, batch)


def draw_rows(rows: int, count: int, zipf: bool) -> torch.Tensor:
    if not zipf:
        return torch.randint(rows, (count,), dtype=torch.int32)
    shares = torch.arange(1, rows + 1, dtype=torch.float64).pow(-ZIPF).cumsum(0)
    ranks = torch.searchsorted(shares, torch.rand(count, dtype=torch.float64) * shares[-1])
    return torch.randperm(rows, dtype=torch.int32)[ranks.clamp(max=rows - 1)]


def draw_batches(case: Case, zipf: bool) -> list[Batch]:
    drawn = [
        draw_rows(rows, BATCHES * case.batch * length, zipf).view(BATCHES, case.batch, length)
        for rows, length in case.tables
    ]
    lengths = torch.tensor([length for _, length in case.tables]).repeat_interleave(case.batch)
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]).int()
    return [
        Batch([d[i] for d in drawn], torch.cat([d[i].flatten() for d in drawn]), offsets)
        for i in range(BATCHES)
    ]


Peer = Callable[[Batch], Sequence[torch.Tensor]]


def pytorch_peer(case: Case) -> tuple[list[torch.Tensor], Peer]:
    """PyTorch takes a table a call, and joining its outputs is not timed. On the CPU it runs
    FBGEMM's generated kernel, from all its threads."""
    tables = [torch.empty(rows, case.width, dtype=torch.float16) for rows, _ in case.tables]
    starts = [torch.arange(case.batch, dtype=torch.int32) * length for _, length in case.tables]

    def call(batch: Batch) -> list[torch.Tensor]:
        return [
            torch.nn.functional.embedding_bag(indices.flatten(), table, offsets, mode="sum")
            for indices, table, offsets in zip(batch.per_table, tables, starts, strict=True)
        ]

    return tables, call


def fbgemm_peer(case: Case) -> tuple[list[torch.Tensor], Peer]:
    """FBGEMM's table-batched inference module. It gives each table to one thread, so the kernels
    themselves are compared with OMP_NUM_THREADS=1."""
    os.environ["FBGEMM_TBE_MAX_NUM_THREADS"] = str(torch.get_num_threads())
    from fbgemm_gpu import split_table_batched_embeddings_ops_inference as tbe  # noqa: PLC0415

    module = tbe.IntNBitTableBatchedEmbeddingBagsCodegen(
        [
            ("", rows, case.width, tbe.SparseType.FP16, tbe.EmbeddingLocation.HOST)
            for rows, _ in case.tables
        ],
        device="cpu",
        output_dtype=tbe.SparseType.FP16,
    )
    module.initialize_weights()
    tables = [weights.view(torch.float16) for weights, _ in module.split_embedding_weights()]
    return tables, lambda batch: [module(batch.indices, batch.offsets)]


# One a process: each brings its own copy of FBGEMM, and with both in use PyTorch's can hang.
PEERS = {"PyTorch": pytorch_peer, "FBGEMM": fbgemm_peer}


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


def gpu_timer(calls: Sequence[Call]) -> Callable[[], float]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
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


def race(sides: Sequence[Sequence[Call]], on_gpu: bool) -> list[float]:
    """Each side's median seconds a call, the sides taking turns."""
    timers = [(gpu_timer if on_gpu else cpu_timer)(calls) for calls in sides]
    rounds = [[timer() for timer in timers] for _ in range(7)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def copy_bandwidth() -> float:
    """Not from a graph, where CUDA copies by engine, at two thirds of the speed."""
    source = torch.rand(2**29)
    target = torch.empty_like(source)
    copy = partial(target.copy_, source)
    return 2.0 * 2**31 / statistics.median(gpu_seconds(copy) for _ in range(9))


def compare(pumice: Pumice, peer_name: str, case: Case, zipf: bool) -> list[float]:
    """The bytes a second of Pumice, and of the peer."""
    tables, peer = PEERS[peer_name](case)
    noise = torch.rand(100_003, case.width).half() * 2 - 1
    for table in tables:
        for rows in table.split(len(noise)):
            rows.copy_(noise[: len(rows)])
    batches = draw_batches(case, zipf)
    # The peers allocate an output and free it, and so get the same memory at each call too.
    output = torch.full((case.batch, case.width * len(tables)), math.nan).half()
    ours = [pumice.bag_sums(tables, batch.indices, batch.offsets, output) for batch in batches]
    theirs = [partial(peer, batch) for batch in batches]
    torch.testing.assert_close(ours[0](), torch.cat(list(theirs[0]()), 1), rtol=2e-3, atol=2e-3)
    return [case.bytes_moved() / seconds for seconds in race([ours, theirs], pumice.on_gpu)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the path of libpumice.so")
    parser.add_argument("device", help="cpu or cuda:N")
    parser.add_argument("--peer", choices=PEERS, default="PyTorch")
    parser.add_argument("--only", default="", help="run only the cases whose names contain it")
    arguments = parser.parse_args()
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    torch.set_default_device(arguments.device)
    pumice = Pumice(arguments.library.resolve(), arguments.device)
    ceiling = copy_bandwidth() if pumice.on_gpu else math.nan
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    if pumice.on_gpu:
        print(f"{torch.cuda.get_device_name()}: copies at {ceiling / 1e9:.0f} GB/s")

    ratios = []
    for case in cases(pumice.on_gpu):
        for zipf in (False, True):
            name = f"{case.name} {'Zipf' if zipf else 'uniform'}"
            if arguments.only not in name:
                continue
            ours, theirs = compare(pumice, arguments.peer, case, zipf)
            ratios.append(ours / theirs)
            share = f"{ours / ceiling:4.0%} of copy " if pumice.on_gpu else ""
            line = f"{name:30} {ours / 1e9:8.1f} GB/s {share}{ratios[-1]:5.2f}x {arguments.peer}"
            print(f"{line} ({theirs / 1e9:.1f})", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
