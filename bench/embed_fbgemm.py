"""FBGEMM's table-batched modules for a case, on a GPU, holding copies of Pumice's tables."""

from collections.abc import Sequence
from typing import Any

import torch
from embed_cases import Case
from embed_data import LEARNING_RATE
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference
from fbgemm_gpu import split_table_batched_embeddings_ops_training as training

OPTIMIZERS = {
    "rowwise_adagrad": training.OptimType.EXACT_ROWWISE_ADAGRAD,
    "adam": training.OptimType.ADAM,
}


def padded(width: int) -> int:
    """FBGEMM trains only widths that are multiples of 4."""
    return -(-width // 4) * 4


def training_module(case: Case, optimizer: str) -> Any:
    """FBGEMM 1.6's Adam fails on f16 tables unless it counts the steps of each row."""
    by_row = optimizer == "adam" and case.dtype == torch.float16
    places = training.EmbeddingLocation
    on_host = places.MANAGED_CACHING if case.cached else places.MANAGED
    place = on_host if case.on_host else places.DEVICE
    precision = training.SparseType.from_dtype(case.dtype)
    return training.SplitTableBatchedEmbeddingBagsCodegen(
        [(t.rows, padded(t.width), place, training.ComputeDevice.CUDA) for t in case.tables],
        optimizer=OPTIMIZERS[optimizer],
        learning_rate=LEARNING_RATE,
        pooling_mode=training.PoolingMode[case.mode.upper()],
        weights_precision=precision,
        cache_precision=precision,
        cache_load_factor=case.cached,
        uvm_host_mapped=True,  # pinned memory, as Pumice's host tables are
        extra_optimizer_config=training.UserEnabledConfigDefinition(by_row),
    )


def inference_module(case: Case) -> Any:
    kind, place = inference.SparseType[f"INT{case.bits}"], inference.EmbeddingLocation.DEVICE
    module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", table.rows, table.width, kind, place) for table in case.tables],
        device=torch.cuda.current_device(),
        output_dtype=inference.SparseType.FP16,
    )
    module.initialize_weights()
    return module


def module_for(
    case: Case, optimizer: str, tables: Sequence[torch.Tensor]
) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    """The module, and the parts of its tables that hold the copies."""
    with torch.device("cpu"):
        if case.bits:
            module = inference_module(case)
            own = [rows for rows, _ in module.split_embedding_weights(split_scale_shifts=False)]
        else:
            module = training_module(case, optimizer)
            own = module.split_embedding_weights()
    copies = [rows[:, : table.shape[1]] for rows, table in zip(own, tables, strict=True)]
    for copy, table in zip(copies, tables, strict=True):
        copy.copy_(table)
    return module, copies
