"""Times the training of embedding tables.

On a GPU, the backward pass with SGD on f16 tables runs beside the faster of PyTorch's sparse and
dense ways. On the CPU, a whole step with row-wise Adagrad runs beside FBGEMM's training module.
Neither peer rounds stochastically, so Pumice does not either.
"""

from functools import partial

import torch
from binding import ROWWISE_ADAGRAD, SGD, Pumice, describe
from embed_cases import Batch, Case, bag_starts, draw_batches, randomise
from racing import Call, cpu_timer, eager_timer, gpu_timer, parser_for, race, report, start

RATE = 0.01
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
            table.add_(made, alpha=-RATE)

    return call


def check_sgd(table: torch.Tensor, bags: torch.Tensor, gradient: torch.Tensor, step: Call) -> None:
    """Checks the rows of a table's first bags against sums in float64."""
    for row in bags[:2].flatten()[:4].tolist():
        uses = (bags == row).sum(1).double()
        expected = table[row].double() - RATE * uses @ gradient.double()
        step()
        torch.testing.assert_close(table[row].double(), expected, rtol=2e-3, atol=2e-3)


def against_pytorch(pumice: Pumice, case: Case, zipf: bool) -> tuple[float, float, int]:
    tables = [randomise(torch.empty(rows, case.width).half()) for rows, _ in case.tables]
    batches = draw_batches(case, zipf)[:4]
    gradient = randomise(torch.empty(case.batch, case.width * len(tables)).half())
    described = [describe(table, case.width) for table in tables]
    lookups = [pumice.lookup(described, b.indices, b.offsets, gradient) for b in batches]
    ours = [partial(pumice.backward, lookup, gradient, SGD, RATE) for lookup in lookups]
    check_sgd(tables[0], batches[0].per_table[0], gradient[:, : case.width], ours[0])
    sparse = [pytorch_step(case, tables, batch, gradient, True) for batch in batches]
    dense = [pytorch_step(case, tables, batches[0], gradient, False)]  # it cannot be captured
    our_seconds, *theirs = race([gpu_timer(ours), gpu_timer(sparse), eager_timer(dense)])
    return our_seconds, min(theirs), 2 * case.bytes_moved(2 * case.width)


def against_fbgemm(pumice: Pumice, kind: str, case: Case, zipf: bool) -> tuple[float, float, int]:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe  # noqa: PLC0415

    module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [
            (rows, case.width, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)
            for rows, _ in case.tables
        ],
        optimizer=tbe.OptimType.EXACT_ROWWISE_ADAGRAD,
        weights_precision=tbe.SparseType.from_dtype(TYPES[kind]),
        learning_rate=RATE,
        stochastic_rounding=False,
    )
    tables = [randomise(table) for table in module.split_embedding_weights()]
    states = [state for (state,) in module.split_optimizer_states()]
    described = [describe(t, case.width, state=s) for t, s in zip(tables, states, strict=True)]
    batches = draw_batches(case, zipf)[:4]
    output = torch.empty(case.batch, case.width * len(tables))
    gradient = randomise(torch.empty_like(output))

    def our_step(batch: Batch) -> None:
        lookup = pumice.lookup(described, batch.indices, batch.offsets, output)
        pumice.embed(lookup)
        pumice.backward(lookup, gradient, ROWWISE_ADAGRAD, RATE)

    def their_step(indices: torch.Tensor, offsets: torch.Tensor) -> None:
        with torch.enable_grad():
            module(indices, offsets).backward(gradient)

    ours = [partial(our_step, batch) for batch in batches]
    theirs = [partial(their_step, b.indices.long(), b.offsets.long()) for b in batches]
    before = tables[0].clone()
    results = []
    for step in (ours[0], theirs[0]):
        tables[0].copy_(before)
        states[0].zero_()
        step()
        results.append(tables[0][batches[0].per_table[0][:100].flatten()])
    torch.testing.assert_close(*results, rtol=2e-3, atol=2e-3)
    our_seconds, their_seconds = race([cpu_timer(ours), cpu_timer(theirs)])
    return our_seconds, their_seconds, 3 * case.bytes_moved(tables[0][0].nbytes)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--type", choices=TYPES, default="f16", help="of the CPU's tables")
    arguments = parser.parse_args()
    pumice = start(arguments)
    if pumice.on_gpu:
        report(pumice, arguments.only, "PyTorch", partial(against_pytorch, pumice))
    else:
        report(pumice, arguments.only, "FBGEMM", partial(against_fbgemm, pumice, arguments.type))


if __name__ == "__main__":
    main()
