"""Reads TorchRec's `fused_params`, which are the arguments of FBGEMM's table-batched module.

Each one is honoured, or has no effect on results, or is refused. Enums are read by their names.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import torch

from pumice._native import OPTIMIZERS
from pumice._records import Update
from pumice.torch._store import DECAY_MODES, check_range, checked_update

Value = TypeVar("Value")

TYPES = {"FP32": torch.float32, "FP16": torch.float16, "BF16": torch.bfloat16}
COMPUTE_KERNELS = ("fused", "fused_uvm", "fused_uvm_caching", "dense")
FBGEMM_OPTIMIZERS = {
    "EXACT_SGD": "sgd",
    "EXACT_ADAGRAD": "adagrad",
    "EXACT_ROWWISE_ADAGRAD": "rowwise_adagrad",
    "ADAM": "adam",
    "PARTIAL_ROWWISE_ADAM": "partial_rowwise_adam",
}
FBGEMM_DECAY_MODES = {"NONE": None, "L2": "l2", "DECOUPLE": "decoupled"}
BOUNDS_CHECK_MODES = {
    **dict.fromkeys(("FATAL", "V2_FATAL"), "raise"),
    **dict.fromkeys(("WARNING", "V2_WARNING"), "warn"),
    **dict.fromkeys(("IGNORE", "V2_IGNORE", "NONE"), "skip"),
}

# With FBGEMM's defaults.
HONOURED = {
    "optimizer": "EXACT_SGD",
    "learning_rate": 0.01,
    "eps": 1e-8,
    "beta1": 0.9,
    "beta2": 0.999,
    "weight_decay": 0.0,
    "weight_decay_mode": "NONE",
    "gradient_clipping": False,
    "max_gradient": 1.0,
    "stochastic_rounding": True,
    "output_dtype": "FP32",
    "bounds_check_mode": "WARNING",
    "cache_load_factor": 0.2,
    "cache_precision": None,
    "enforce_hbm": False,
}
WITHOUT_EFFECT = {
    # These choose among FBGEMM's ways to the same result.
    *("cache_algorithm", "multipass_prefetch_config", "prefetch_pipeline", "use_experimental_tbe"),
    *("uvm_host_mapped", "embedding_table_index_type", "embedding_table_offset_type"),
    # TorchRec groups the tables by these.
    *("_batch_key", "use_one_tbe_per_table"),
    # FBGEMM reads these only for LARS.
    *("momentum", "eta"),
}
# These are taken while they ask for nothing: when they are None, False or 0.
ONLY_IF_OFF = {
    *("max_norm", "ensemble_mode", "emainplace_mode", "counter_based_regularization"),
    *("cowclip_regularization", "global_weight_decay", "extra_optimizer_config"),
    *("optimizer_state_dtypes", "uvm_non_rowwise_momentum", "cache_sets", "cache_reserved_memory"),
    *("record_cache_metrics", "gather_uvm_cache_stats", "stats_reporter_config"),
    *("tbe_input_multiplexer_config", "enable_raw_embedding_streaming"),
}


def name_of(value: Any) -> str:
    return str(getattr(value, "name", value))


def choose(option: str, value: Any, choices: Mapping[str, Value]) -> Value:
    if name_of(value) not in choices:
        raise NotImplementedError(
            f"Pumice has no `{option}` {name_of(value)}. It has {', '.join(choices)}"
        )
    return choices[name_of(value)]


class LookupOptions(NamedTuple):
    """All that a table of the `dense` kernel reads, since the model's optimizer trains it."""

    output_dtype: torch.dtype
    bad_ids: str  # "raise", "warn" or "skip"


class TrainingOptions(NamedTuple):
    optimizer: str
    update: Update
    takes_decay: bool  # otherwise FBGEMM ignores `weight_decay`
    round_to_nearest: bool
    cache_load_factor: float
    enforce_hbm: bool


def read_lookup_options(fused_params: Mapping[str, Any] | None) -> LookupOptions:
    given = {**HONOURED, **(fused_params or {})}
    return LookupOptions(
        choose("output_dtype", given["output_dtype"], TYPES),
        choose("bounds_check_mode", given["bounds_check_mode"], BOUNDS_CHECK_MODES),
    )


def with_settings(update: Update, given: Mapping[str, Any], takes_decay: bool) -> Update:
    """Sets the numbers that may change during training."""
    rate = float(given["learning_rate"])
    if not math.isfinite(rate):
        raise ValueError(f"`learning_rate` is {rate}")
    settings = {
        "betas": (given["beta1"], given["beta2"]),
        # The library takes 0 for its default.
        "eps": given["eps"] or torch.finfo(torch.float32).tiny,
        "weight_decay": given["weight_decay"] if takes_decay else 0,
    }
    return checked_update(update._replace(learning_rate=rate), settings)


def read_training_options(fused_params: Mapping[str, Any] | None) -> TrainingOptions:
    given = {**HONOURED, **(fused_params or {})}
    for option in sorted(given.keys() - HONOURED.keys() - WITHOUT_EFFECT):
        if option not in ONLY_IF_OFF or given[option]:
            raise NotImplementedError(f"Pumice has no option `{option}`, which is {given[option]}")

    optimizer = choose("optimizer", given["optimizer"], FBGEMM_OPTIMIZERS)
    decay_mode = choose("weight_decay_mode", given["weight_decay_mode"], FBGEMM_DECAY_MODES)
    if optimizer != "rowwise_adagrad":  # FBGEMM's Adam is always AdamW, and the rest never decay
        decay_mode = "decoupled" if optimizer.endswith("adam") else None
    limit = given["max_gradient"] if given["gradient_clipping"] else 0
    if given["gradient_clipping"] and not limit > 0:
        raise ValueError(f"`max_gradient` is {limit}, and must be above 0")
    update = Update(
        OPTIMIZERS[optimizer], decay_mode=DECAY_MODES[decay_mode or "decoupled"], max_gradient=limit
    )
    return TrainingOptions(
        optimizer,
        with_settings(update, given, decay_mode is not None),
        decay_mode is not None,
        not given["stochastic_rounding"],
        check_range("cache_load_factor", given["cache_load_factor"]),
        bool(given["enforce_hbm"]),
    )


def check_table(data_type: Any, kernel: str, fused_params: Mapping[str, Any] | None) -> None:
    """Raises an error for whatever a table asks that Pumice cannot do."""
    choose("data_type", data_type, TYPES)
    choose("compute_kernel", kernel, dict.fromkeys(COMPUTE_KERNELS))
    read_lookup_options(fused_params)
    if kernel != "dense":
        read_training_options(fused_params)
    precision = (fused_params or {}).get("cache_precision")
    if kernel == "fused_uvm_caching" and precision is not None:
        choose("cache_precision", precision, {name_of(data_type): None})
