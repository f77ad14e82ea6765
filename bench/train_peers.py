"""Times the training of embedding tables.

On a GPU, the backward pass with SGD on f16 tables runs beside the faster of PyTorch's sparse and
dense ways. On the CPU, a whole step with row-wise Adagrad runs beside FBGEMM's training module.
"""

from functools import partial

import torch
from embed_cases import (
    LEARNING_RATE,
    Batch,
    Case,
    bag_starts,
    draw_batches,
    random_fill,
    random_store,
)
from embed_report import parser_for, report
from timing import Call, cpu_timer, event_timer, graph_timer, take_turns

TYPES = {"f16": torch.float16, "f32": torch.float32}


def pytorch_step(
    case: Case, tables: list[torch.Tensor], batch: Batch, gradient: torch.Tensor, sparse: bool
) -> Call:
    """What autograd and torch.optim.SGD would run, without their own overhead."""
    aten = torch.ops.aten
    parts = [part.contiguous() for part in gradient.split(case.width, 1)]
    bags = [(i.flatten(), s) for i, s in zip(batch.per_table, bag_starts(case), strict=True)]
    saved = [aten._embedding_bag(t, *bag)[1:] for t, bag in zip(tables, bags, strict=True)]

    def call() -> None:
        for table, part, bag, kept in zip(tables, parts, bags, saved, strict=True):
            made = aten._embedding_bag_backward(
                part, *bag, *kept, len(table), False, 0, sparse, None
            )
            table.add_(made, alpha=-LEARNING_RATE)

    return call


def check_sgd(table: torch.Tensor, bags: torch.Tensor, gradient: torch.Tensor, step: Call) -> None:
    """Checks the rows of a table's first bags against sums in float64."""
    for row in bags[:2].flatten()[:4].tolist():
        uses = (bags == row).sum(1).double()
        expected = table[row].double() - LEARNING_RATE * uses @ gradient.double()
        step()
        torch.testing.assert_close(table[row].double(), expected, rtol=2e-3, atol=2e-3)


def against_pytorch(case: Case, zipf: bool) -> tuple[float, float, int]:
    store, tables = random_store(case, torch.float16, output_dtype=torch.float16)
    batches = draw_batches(case, zipf)[:4]
    with torch.enable_grad():
        outputs = [store(batch.indices, batch.offsets) for batch in batches]
    gradient = random_fill(torch.empty_like(outputs[0]))
    ours = [partial(output.backward, gradient, retain_graph=True) for output in outputs]
    check_sgd(tables[0], batches[0].per_table[0], gradient[:, : case.width], ours[0])
    sparse = [pytorch_step(case, tables, batch, gradient, True) for batch in batches]
    dense = pytorch_step(case, tables, batches[0], gradient, False)  # it cannot be captured
    our_seconds, *theirs = take_turns([graph_timer(ours), graph_timer(sparse), event_timer(dense)])
    return our_seconds, min(theirs), 2 * case.bytes_moved(2 * case.width)


def against_fbgemm(kind: str, case: Case, zipf: bool) -> tuple[float, float, int]:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe  # noqa: PLC0415

    module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [
            (rows, case.width, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)
            for rows, _ in case.tables
        ],
        optimizer=tbe.OptimType.EXACT_ROWWISE_ADAGRAD,
        weights_precision=tbe.SparseType.from_dtype(TYPES[kind]),
        learning_rate=LEARNING_RATE,
        stochastic_rounding=False,
    )
    store, tables = random_store(case, TYPES[kind], optimizer="rowwise_adagrad")
    copies = module.split_embedding_weights()
    for copy, table in zip(copies, tables, strict=True):
        copy.copy_(table)
    batches = draw_batches(case, zipf)[:4]
    gradient = random_fill(torch.empty(case.batch, case.width * len(tables)))

    def step(side: torch.nn.Module, indices: torch.Tensor, offsets: torch.Tensor) -> None:
        with torch.enable_grad():
            side(indices, offsets).backward(gradient)

    ours = [partial(step, store, b.indices, b.offsets) for b in batches]
    theirs = [partial(step, module, b.indices.long(), b.offsets.long()) for b in batches]
    ours[0]()
    theirs[0]()
    used = batches[0].per_table[0][:100].flatten()
    torch.testing.assert_close(tables[0][used], copies[0][used], rtol=2e-3, atol=2e-3)
    our_seconds, their_seconds = take_turns([cpu_timer(ours), cpu_timer(theirs)])
    return our_seconds, their_seconds, 3 * case.bytes_moved(tables[0][0].nbytes)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--type", choices=TYPES, default="f16", help="of the CPU's tables")
    arguments = parser.parse_args()
    if arguments.device == "cpu":
        report(arguments, "FBGEMM", partial(against_fbgemm, arguments.type))
    else:
        report(arguments, "PyTorch", against_pytorch)


if __name__ == "__main__":
    main()
