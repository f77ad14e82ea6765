"""Times Pumice's embedding bags beside PyTorch's, or on the CPU beside FBGEMM's.

Both sides read the same values and write f16. PyTorch reads the store's own tables, and FBGEMM,
whose module must own its tables, a copy of them.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial

import torch
from embed_cases import Batch, Case, bag_starts, draw_batches, random_store
from embed_report import parser_for, report
from timing import cpu_timer, graph_timer, take_turns

from pumice import _native
from pumice._records import Feature, Lookup, StoreTable
from pumice.torch._operators import TORCH

Ours = Callable[[Batch], torch.Tensor]
Theirs = Callable[[Batch], Sequence[torch.Tensor]]


def f16_tables(case: Case) -> tuple[list[torch.Tensor], Ours]:
    store, tables = random_store(case, torch.float16, optimizer=None, output_dtype=torch.float16)
    return tables, lambda batch: store(batch.indices, batch.offsets)


def int8_tables(case: Case) -> tuple[list[torch.Tensor], Ours]:
    """EmbeddingStore offers no quantized tables, so this uses the store beneath it."""
    describe = partial(
        StoreTable,
        columns=case.width,
        dtype="uint8",
        placement=_native.PLACEMENTS["device"],
        quantization=_native.QUANTIZATIONS["int8_tbe"],
    )
    numbers = range(len(case.tables))
    described = tuple(describe(str(n), case.tables[n][0]) for n in numbers)
    store = _native.Store(TORCH, torch.empty(()), described, tuple(map(Feature, numbers)))
    tables = [torch.from_dlpack(store.memory(n)["weight"]) for n in numbers]
    scale_and_bias = torch.tensor([1 / 128, -1], dtype=torch.float16).view(torch.uint8)
    for table in tables:
        table.random_(256)[:, :4] = scale_and_bias

    def call(batch: Batch) -> torch.Tensor:
        pooling = _native.POOLINGS["sum"]
        lookup = Lookup(store, batch.indices, batch.offsets, None, case.batch, pooling, None)
        return _native.embed(TORCH, lookup, "float16")

    return tables, call


def pytorch_peer(case: Case, tables: Sequence[torch.Tensor]) -> Theirs:
    """PyTorch takes a table a call, and joining its outputs is not timed. On the CPU it runs
    FBGEMM's generated kernel, from all its threads."""
    starts = bag_starts(case)
    return lambda batch: [
        torch.nn.functional.embedding_bag(indices.flatten(), table, offsets, mode="sum")
        for indices, table, offsets in zip(batch.per_table, tables, starts, strict=True)
    ]


def fbgemm_peer(case: Case, tables: Sequence[torch.Tensor]) -> Theirs:
    """FBGEMM's table-batched inference module. It gives each table to one thread, so the kernels
    themselves are compared with OMP_NUM_THREADS=1."""
    os.environ["FBGEMM_TBE_MAX_NUM_THREADS"] = str(torch.get_num_threads())
    from fbgemm_gpu import split_table_batched_embeddings_ops_inference as tbe  # noqa: PLC0415

    kind = tbe.SparseType.INT8 if tables[0].dtype == torch.uint8 else tbe.SparseType.FP16
    module = tbe.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", rows, case.width, kind, tbe.EmbeddingLocation.HOST) for rows, _ in case.tables],
        device="cpu",
        output_dtype=tbe.SparseType.FP16,
    )
    module.initialize_weights()
    copies = module.split_embedding_weights(split_scale_shifts=False)
    for (copy, _), table in zip(copies, tables, strict=True):
        copy.copy_(table.view(torch.uint8))
    return lambda batch: [module(batch.indices, batch.offsets)]


# One a process: each brings its own copy of FBGEMM, and with both in use PyTorch's can hang.
PEERS = {
    "PyTorch": (f16_tables, pytorch_peer),
    "FBGEMM": (f16_tables, fbgemm_peer),
    "FBGEMM-int8": (int8_tables, fbgemm_peer),
}


def compare(peer: str, case: Case, zipf: bool) -> tuple[float, float, int]:
    make_tables, make_peer = PEERS[peer]
    tables, ours = make_tables(case)
    theirs = make_peer(case, tables)
    batches = draw_batches(case, zipf)
    expected = torch.cat(list(theirs(batches[0])), 1)
    torch.testing.assert_close(ours(batches[0]), expected, rtol=2e-3, atol=2e-3)
    timer = graph_timer if expected.is_cuda else cpu_timer
    timers = [timer([partial(side, batch) for batch in batches]) for side in (ours, theirs)]
    our_seconds, their_seconds = take_turns(timers)
    return our_seconds, their_seconds, case.bytes_moved(tables[0][0].nbytes)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--peer", choices=PEERS, default="PyTorch")
    arguments = parser.parse_args()
    report(arguments, arguments.peer, partial(compare, arguments.peer))


if __name__ == "__main__":
    main()
