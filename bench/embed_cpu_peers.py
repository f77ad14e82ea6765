"""The ways in which FBGEMM and PyTorch pool a case's bags on the CPU.

Each is given the batches in the form that it likes best, before any timing. PyTorch takes a table a
call, and joining its outputs is not timed.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from embed_cases import Case
from embed_data import LEARNING_RATE, Batch
from embed_fbgemm import padded
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference
from fbgemm_gpu import split_table_batched_embeddings_ops_training as training
from torch import Tensor

# A batch's lookup. It gives the output's columns, in one piece or in several.
Lookup = Callable[[], Sequence[Tensor]]


def output_type(case: Case) -> torch.dtype:
    """PyTorch's, which offers no choice."""
    return torch.float32 if case.bits else case.dtype


# ---- PyTorch ----


def fused_rows(case: Case, table: Tensor) -> Tensor:
    """PyTorch's quantized rows end with the scale and the bias, which for int8 are f32."""
    scaling = table[:, :4].contiguous()
    if case.bits == 8:
        scaling = scaling.view(torch.float16).float().view(torch.uint8)
    return torch.cat([table[:, 4:], scaling], 1)


def pytorch_call(
    case: Case, table: Tensor, indices: Tensor, starts: Tensor, weights: Tensor | None
) -> Callable[[], Tensor]:
    if case.mode == "none":
        return partial(torch.embedding, table, indices)
    if case.bits:
        name = f"embedding_bag_{'byte' if case.bits == 8 else '4bit'}_rowwise_offsets"
        operator = getattr(torch.ops.quantized, name).default
        return partial(operator, table, indices, starts, per_sample_weights=weights)
    options = {"per_sample_weights": None if weights is None else weights.to(table.dtype)}
    embedding_bag = torch.nn.functional.embedding_bag
    return partial(embedding_bag, indices, table, starts, mode=case.mode, **options)


def pytorch(case: Case, tables: Sequence[Tensor], batches: Sequence[Batch]) -> list[Lookup]:
    """Floats are read from Pumice's own tables."""
    if case.bits:
        tables = [fused_rows(case, table) for table in tables]

    def lookup(batch: Batch) -> Lookup:
        bags = batch.by_table(case)
        sizes = [len(indices) for indices, _ in bags]
        weights = [None] * len(bags) if batch.weights is None else batch.weights.split(sizes)
        calls = [
            pytorch_call(case, table, *own, own_weights)
            for table, own, own_weights in zip(tables, bags, weights, strict=True)
        ]
        return lambda: [call() for call in calls]

    return [lookup(batch) for batch in batches]


# ---- FBGEMM's table-batched modules, which hold copies of the tables ----


def module_lookup(module: torch.nn.Module, batch: Batch) -> Sequence[Tensor]:
    return [module(batch.indices, batch.offsets, batch.weights)]


def fbgemm_inference(
    case: Case, tables: Sequence[Tensor], batches: Sequence[Batch]
) -> list[Lookup]:
    os.environ["FBGEMM_TBE_MAX_NUM_THREADS"] = str(torch.get_num_threads())
    types = inference.SparseType
    kind = types[f"INT{case.bits}"] if case.bits else types.from_dtype(case.dtype)
    module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", t.rows, t.width, kind, inference.EmbeddingLocation.HOST) for t in case.tables],
        device="cpu",
        pooling_mode=inference.PoolingMode[case.mode.upper()],
        output_dtype=types.from_dtype(output_type(case)),
    )
    module.initialize_weights()
    copies = module.split_embedding_weights(split_scale_shifts=False)
    for (copy, _), table in zip(copies, tables, strict=True):
        copy.copy_(table.view(torch.uint8))
    narrow = [Batch(batch.indices.int(), batch.offsets.int(), batch.weights) for batch in batches]
    return [partial(module_lookup, module, batch) for batch in narrow]


def fbgemm_training(case: Case, tables: Sequence[Tensor]) -> Any:
    """The module, whose output is f32. On the CPU it must pool."""
    place = training.EmbeddingLocation.HOST, training.ComputeDevice.CPU
    module = training.SplitTableBatchedEmbeddingBagsCodegen(
        [(table.rows, padded(table.width), *place) for table in case.tables],
        optimizer=training.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=LEARNING_RATE,
        pooling_mode=training.PoolingMode[case.mode.upper()],
        weights_precision=training.SparseType.from_dtype(case.dtype),
        stochastic_rounding=False,
        device="cpu",
    )
    for copy, table in zip(module.split_embedding_weights(), tables, strict=True):
        copy[:, : table.shape[1]] = table
    return module
