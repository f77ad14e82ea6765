"""Times Pumice's embedding bags beside PyTorch's, or on the CPU beside FBGEMM's.

Both sides read the same tables, at the same addresses, and write f16.
"""

import math
import os
from collections.abc import Callable, Sequence
from functools import partial

import torch
from binding import INT8_TBE, Pumice, describe
from embed_cases import Batch, Case, bag_starts, draw_batches, randomise
from racing import cpu_timer, gpu_timer, parser_for, race, report, start

Peer = Callable[[Batch], Sequence[torch.Tensor]]


def pytorch_peer(case: Case) -> tuple[list[torch.Tensor], Peer]:
    """PyTorch takes a table a call, and joining its outputs is not timed. On the CPU it runs
    FBGEMM's generated kernel, from all its threads."""
    tables = [torch.empty(rows, case.width, dtype=torch.float16) for rows, _ in case.tables]
    starts = bag_starts(case)

    def call(batch: Batch) -> list[torch.Tensor]:
        return [
            torch.nn.functional.embedding_bag(indices.flatten(), table, offsets, mode="sum")
            for indices, table, offsets in zip(batch.per_table, tables, starts, strict=True)
        ]

    return tables, call


def fbgemm_peer(case: Case, int8: bool = False) -> tuple[list[torch.Tensor], Peer]:
    """FBGEMM's table-batched inference module. It gives each table to one thread, so the kernels
    themselves are compared with OMP_NUM_THREADS=1."""
    os.environ["FBGEMM_TBE_MAX_NUM_THREADS"] = str(torch.get_num_threads())
    from fbgemm_gpu import split_table_batched_embeddings_ops_inference as tbe  # noqa: PLC0415

    kind = tbe.SparseType.INT8 if int8 else tbe.SparseType.FP16
    module = tbe.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", rows, case.width, kind, tbe.EmbeddingLocation.HOST) for rows, _ in case.tables],
        device="cpu",
        output_dtype=tbe.SparseType.FP16,
    )
    module.initialize_weights()
    tables = [rows for rows, _ in module.split_embedding_weights(split_scale_shifts=False)]
    if not int8:
        tables = [rows.view(torch.float16) for rows in tables]
    return tables, lambda batch: [module(batch.indices, batch.offsets)]


# One a process: each brings its own copy of FBGEMM, and with both in use PyTorch's can hang.
PEERS: dict[str, Callable[[Case], tuple[list[torch.Tensor], Peer]]] = {
    "PyTorch": pytorch_peer,
    "FBGEMM": fbgemm_peer,
    "FBGEMM-int8": partial(fbgemm_peer, int8=True),
}


def compare(pumice: Pumice, peer_name: str, case: Case, zipf: bool) -> tuple[float, float, int]:
    tables, peer = PEERS[peer_name](case)
    quantization = INT8_TBE if tables[0].dtype == torch.uint8 else 0
    described = [describe(table, case.width, quantization) for table in tables]
    for table, description in zip(tables, described, strict=True):
        if quantization:
            pumice.quantize(description, randomise(torch.empty(len(table), case.width).half()))
        else:
            randomise(table)
    batches = draw_batches(case, zipf)
    # The peers allocate an output and free it, and so get the same memory at each call too.
    output = torch.full((case.batch, case.width * len(tables)), math.nan).half()
    lookups = [pumice.lookup(described, b.indices, b.offsets, output) for b in batches]
    ours = [partial(pumice.embed, lookup) for lookup in lookups]
    theirs = [partial(peer, batch) for batch in batches]
    ours[0]()
    torch.testing.assert_close(output, torch.cat(list(theirs[0]()), 1), rtol=2e-3, atol=2e-3)
    timer = gpu_timer if pumice.on_gpu else cpu_timer
    our_seconds, their_seconds = race([timer(ours), timer(theirs)])
    return our_seconds, their_seconds, case.bytes_moved(tables[0][0].nbytes)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--peer", choices=PEERS, default="PyTorch")
    arguments = parser.parse_args()
    pumice = start(arguments)
    report(pumice, arguments.only, arguments.peer, partial(compare, pumice, arguments.peer))


if __name__ == "__main__":
    main()
