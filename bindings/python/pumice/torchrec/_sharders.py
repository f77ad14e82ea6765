"""The list that replaces TorchRec's default sharders."""

import importlib
from typing import Any

import torchrec
from torchrec.distributed.sharding_plan import get_default_sharders

KNOWN_VERSIONS = ("1.3", "1.4", "1.5", "1.6", "1.7", "1.8", "1.9")


def check_version() -> None:
    """A private hook that TorchRec stopped calling would leave the tables to FBGEMM in silence."""
    version = getattr(torchrec, "__version__", "of an unknown version")
    if ".".join(version.split(".")[:2]) not in KNOWN_VERSIONS:
        raise RuntimeError(
            f"Pumice's sharders rely on private parts of TorchRec {KNOWN_VERSIONS[0]} to "
            f"{KNOWN_VERSIONS[-1]}, and this is TorchRec {version}. Install one of those, or a "
            "later Pumice"
        )


def sharders(
    fused_params: dict[str, Any] | None = None,
    qcomm_codecs_registry: dict[str, Any] | None = None,
    use_index_dedup: bool = False,
) -> list[Any]:
    """Sharders for `DistributedModelParallel` and the planner, which keep tables in Pumice.

    They take `EmbeddingBagCollection` and `EmbeddingCollection`, plain, with feature processors or
    with managed collision. TorchRec's own sharders for other modules follow them in the list. The
    arguments are those of TorchRec's `EmbeddingCollectionSharder`.
    """
    check_version()
    hooks = importlib.import_module("pumice.torchrec._private")  # only a known version has them
    codecs = {"qcomm_codecs_registry": qcomm_codecs_registry}
    bags = hooks.BagSharder(fused_params, **codecs)
    sequences = hooks.SequenceSharder(fused_params, use_index_dedup=use_index_dedup, **codecs)
    ours = [
        bags,
        sequences,
        hooks.ProcessedBagSharder(bags, **codecs),
        hooks.RemappedBagSharder(bags, **codecs),
        hooks.RemappedSequenceSharder(sequences, **codecs),
    ]
    taken = {sharder.module_type for sharder in ours}
    return ours + [other for other in get_default_sharders() if other.module_type not in taken]
