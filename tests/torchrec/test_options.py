"""What the sharders take, and what they refuse."""

import inspect

import pytest
import torch
import torchrec
from fbgemm_gpu import split_table_batched_embeddings_ops_training as fbgemm
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from torchrec import DataType
from torchrec.distributed.sharding_plan import get_default_sharders

import pumice.torchrec
from pumice.torchrec import _options
from pumice.torchrec._fused_tables import FusedTables
from pumice.torchrec._table_group import Shard

ARGUMENTS = inspect.signature(fbgemm.SplitTableBatchedEmbeddingBagsCodegen).parameters
PASSED_BY_TORCHREC = {
    *("embedding_specs", "feature_table_map", "weights_precision", "pooling_mode", "device"),
    *("table_names", "embedding_shard_info", "res_params"),
}


def test_fbgemms_defaults_are_taken_and_are_pumices():
    defaults = {name: ARGUMENTS[name].default for name in ARGUMENTS.keys() - PASSED_BY_TORCHREC}
    _options.check_table(DataType.FP32, "fused_uvm_caching", defaults)
    assert _options.read_training_options(defaults) == _options.read_training_options(None)
    assert _options.read_lookup_options(defaults) == _options.read_lookup_options(None)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("optimizer", EmbOptimType.LARS_SGD),
        ("optimizer", EmbOptimType.NONE),
        ("weight_decay_mode", fbgemm.WeightDecayMode.COUNTER),
        ("weight_decay_mode", fbgemm.WeightDecayMode.DECOUPLE_GLOBAL),
        ("extra_optimizer_config", fbgemm.UserEnabledConfigDefinition(True)),
        ("optimizer_state_dtypes", {"momentum1": SparseType.BF16}),
        ("output_dtype", SparseType.INT8),
        ("cache_precision", SparseType.FP16),
        ("max_norm", 1.0),
        ("never_heard_of", None),
    ],
)
def test_what_pumice_lacks_is_refused_by_name(option, value):
    with pytest.raises(NotImplementedError, match=f"`{option}`"):
        _options.check_table(DataType.FP32, "fused_uvm_caching", {option: value})


@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": float("nan")},
        {"cache_load_factor": -1},
        {"max_gradient": 0, "gradient_clipping": True},
    ],
)
def test_a_senseless_number_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        _options.check_table(DataType.FP32, "fused", options)


def fused_tables(shards, **options):
    return FusedTables(shards, "sum", torch.float32, options, torch.device("cpu"))


def test_uvm_kernels_become_host_tables():
    shards = [Shard(name, 100, 4, 1, name) for name in ("fused", "fused_uvm", "fused_uvm_caching")]
    for options, expected in (
        ({"cache_load_factor": 0.3}, [("device", 0), ("host", 0), ("host", 30)]),
        ({"enforce_hbm": True}, [("device", 0)] * 3),
    ):
        tables = fused_tables(shards, **options).tables.tables.values()
        assert [(table.placement, table.cache_rows) for table in tables] == expected


def test_a_group_takes_as_many_features_as_the_library_does():
    group, ones = fused_tables([Shard("a", 2, 4, 2048, "fused")]), torch.ones(2048).long()
    features = torchrec.KeyedJaggedTensor(list(map(str, range(2048))), ones, lengths=ones)
    group.pool(features).sum().backward()
    assert group.split_embedding_weights()[0][:, 0].tolist() == pytest.approx([0, -20.48])
    with pytest.raises(NotImplementedError, match="at most 2048 features"):
        fused_tables([Shard("a", 2, 4, 2049, "fused")])


def test_every_module_that_torchrec_shards_is_still_sharded():
    ours, theirs = pumice.torchrec.sharders(), get_default_sharders()
    assert sorted(str(s.module_type) for s in ours) == sorted(str(s.module_type) for s in theirs)


@pytest.mark.parametrize("version", ["1.2.0", "1.10.0", "2026.1.1+cpu"])
def test_an_unknown_version_is_refused(version, monkeypatch):
    monkeypatch.setattr(torchrec, "__version__", version)
    with pytest.raises(RuntimeError, match=r"TorchRec 1\.3 to 1\.9, and this is TorchRec"):
        pumice.torchrec.sharders()
