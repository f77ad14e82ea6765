"""Sharded models on 1, 2 and 3 ranks. A group of ranks is started once, and runs every case."""

import contextlib
import copy
import itertools
import warnings
from dataclasses import replace
from functools import cache, partial
from unittest import mock

import formulas
import pytest
import torch
import torch.distributed as dist
import torchrec
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode
from fbgemm_gpu.split_table_batched_embeddings_ops_training import WeightDecayMode
from models import (
    ADAGRAD,
    ROWS,
    TABLES,
    Model,
    Setup,
    assert_same,
    collection,
    fbgemm_sharders,
    local_parts,
    own_batch,
    posing_as_cached,
    sharded,
    table_configs,
    train,
    whole_state,
)
from ranks import run_on_ranks
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torch.distributed.optim import _apply_optimizer_in_backward
from torch.distributed.tensor import DTensor
from torchrec import DataType
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.comm import get_local_size
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.sharding_plan import get_default_sharders
from torchrec.distributed.train_pipeline import (
    PrefetchTrainPipelineSparseDist,
    TrainPipelineSparseDist,
)
from torchrec.distributed.types import ShardingEnv, ShardingEnv2D

import pumice.torchrec
from pumice.torchrec import _operators, _table_group
from pumice.torchrec._fused_tables import FusedTables

STEPS = range(3)
MIXED = "column row replicated table"
SGD = {"optimizer": EmbOptimType.EXACT_SGD, "learning_rate": 0.1}
DECAYS = {**ADAGRAD, "weight_decay": formulas.DECAY}
HOST = "fused_uvm_caching fused_uvm fused_uvm_caching fused"
SETUPS = {
    "table-wise": Setup("table", means=True),
    "row-wise": Setup("row", means=True),
    "column-wise": Setup("column", means=True),
    "table-row-wise and grid": Setup("host grid"),
    "replicated": Setup("replicated", means=True),
    "whole tables, with weights": Setup("table replicated", weighted=True),
    "dense shards": Setup("column table", kernels="dense", weighted=True),
    "mixed, with weights": Setup(MIXED, weighted=True),
    "int32 ids": Setup(MIXED, index_type=torch.int32),
    "batches by rank": Setup(MIXED, batches="by rank"),
    "batches by feature": Setup("table", batches="by feature", means=True),
    "batches by feature, mixed": Setup(MIXED, batches="by feature", weighted=True),
    "batches by feature, row-wise": Setup("row", batches="by feature"),
    "sequences": Setup("column row table row", "sequences"),
    "feature processors": Setup("table column replicated table", "processed"),
    "feature processors, row-wise": Setup("row", "processed"),
    "managed collision": Setup("row", "remapped bags", SGD),
    "managed collision of sequences": Setup("row", "remapped sequences", SGD),
    "host tables": Setup("column row table table", kernels=HOST),
    "host tables, remapped": Setup("row", "remapped bags", SGD, kernels=HOST),
    "adagrad": Setup(MIXED, options={**DECAYS, "optimizer": EmbOptimType.EXACT_ADAGRAD}),
    "decay without a mode": Setup(options=DECAYS),
    "clipping": Setup(
        "table", "processed", {**ADAGRAD, "gradient_clipping": True, "max_gradient": 0.01}
    ),
    "float16": Setup(
        "column row",
        options={**ADAGRAD, "stochastic_rounding": False},
        data_type=DataType.FP16,
        tolerance=3e-3,
    ),
}
CASES = {}


def case(function):
    CASES[function.__name__.replace("_", " ")] = function
    return function


def groups_of(model):
    """Pumice's groups of fused tables on this rank."""
    lookups = [lookup for module in model.modules() for lookup in getattr(module, "_lookups", ())]
    kernels = [kernel for lookup in lookups for kernel in getattr(lookup, "_emb_modules", ())]
    return [one.emb_module for one in kernels if isinstance(one.emb_module, FusedTables)]


def twins(setup, place):
    """The same model on Pumice and on FBGEMM, whose CPU kernels have no host tables or caches."""
    kernels = "dense" if setup.kernels == "dense" else "fused"
    theirs = sharded(replace(setup, kernels=kernels), "cpu", fbgemm_sharders)
    ours = sharded(setup, place)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def matches_fbgemm(setup, place, context=contextlib.nullcontext):
    ours, theirs = twins(setup, place)
    steps = range(6) if setup.kind.startswith("remapped") else STEPS  # for rows to be evicted
    first = local_parts(whole_state(ours))
    # FBGEMM's CPU kernels take only some variable batches, so it gets the batches they stand for.
    expected = train(theirs, replace(setup, expands=True), steps)
    with context(), torch.autograd.profiler.profile() as profile:
        losses = train(ours, setup, steps)
    assert_same(losses, expected, setup.tolerance)
    assert_same(local_parts(whole_state(ours)), local_parts(whole_state(theirs)), setup.tolerance)
    assert list(dict(ours.named_parameters())) == list(dict(theirs.named_parameters()))
    with pytest.raises(AssertionError):
        assert_same(local_parts(whole_state(ours)), first, setup.tolerance)

    # None of FBGEMM's lookups ran, and nothing that its CPU wheel would leave a GPU without.
    names = {event.name() for event in profile.kineto_results.events()}
    called = {name.removeprefix("fbgemm::") for name in names if name.startswith("fbgemm::")}
    assert called
    assert not any("embedding_codegen" in name for name in called)
    if place == "cpu" or _operators.register_if_missing():
        assert called - set(_operators.KERNELS) - INNER_OPERATORS == set()


# FBGEMM's own versions of the operators that Pumice registers call these.
INNER_OPERATORS = {
    *("jagged_to_padded_dense_forward", "jagged_to_padded_dense_backward"),
    *("permute_pooled_embs", "permute_pooled_embs_split"),
    *("batch_index_select_dim0_forward_cpu_impl", "batch_index_select_dim0_backward_cpu_impl"),
}
CASES.update({name: partial(matches_fbgemm, setup) for name, setup in SETUPS.items()})


@contextlib.contextmanager
def pumices_operators_on_the_cpu():
    with torch.library._scoped_library("fbgemm", "IMPL") as library:
        for name, key in itertools.product(_operators.KERNELS, ("CPU", "AutogradCPU")):
            library.impl(name, _operators.KERNELS[name], key, allow_override=True)
        yield


@case
def with_the_operators_that_pumice_registers(place):
    for name in ("row-wise", "sequences", "batches by feature, mixed", "managed collision"):
        matches_fbgemm(SETUPS[name], place, pumices_operators_on_the_cpu)


@case
def one_rank_prepares_no_exchange_after_its_first_batch(place):
    setup = Setup("table replicated")
    model = sharded(setup, place)
    with mock.patch.object(model.module.sparse, "input_dist", wraps=model.module.sparse.input_dist):
        train(model, setup, STEPS)
        exchanges = model.module.sparse.input_dist.call_count
    assert exchanges == (1 if dist.get_world_size() == 1 else len(STEPS))


@case
def only_distinct_ids_are_sent_on_request(place):
    setup = Setup("row table column row", "sequences")
    theirs = sharded(setup, "cpu", fbgemm_sharders)
    ours = sharded(setup, place, partial(pumice.torchrec.sharders, use_index_dedup=True))
    ours.load_state_dict(theirs.state_dict())
    with pumices_operators_on_the_cpu():  # FBGEMM finds distinct ids only on a GPU
        losses = train(ours, setup, STEPS)
    assert_same(losses, train(theirs, setup, STEPS))
    assert_same(local_parts(whole_state(ours)), local_parts(whole_state(theirs)))
    assert ours.module.sparse._use_index_dedup


@case
def more_parts_of_a_variable_batch_than_a_call_takes(place):
    with mock.patch.object(_table_group, "MOST_FEATURES", 5):
        matches_fbgemm(Setup("row", batches="by feature"), place)


def assert_part_of(whole, tensor):
    """A replica, or this rank's row shards."""
    if not isinstance(tensor, ShardedTensor):
        assert_same(tensor.cpu(), whole)
        return
    for shard in tensor.local_shards():
        rows = whole[shard.metadata.shard_offsets[0] :][: len(shard.tensor)]
        assert_same(shard.tensor.cpu(), rows[:, 0] if shard.tensor.dim() == 1 else rows)


def follows_the_formula(setup, rule, slots, place):
    plain, model = formulas.plain_model(setup), sharded(setup, place)
    model.module.sparse.load_state_dict(plain.sparse.state_dict())
    model.fused_optimizer.set_optimizer_step(formulas.FIRST_STEP)
    for group in groups_of(model):
        group.update_hyper_parameters({"beta2": formulas.BETA2})
    train(model, setup, STEPS)
    moments, state = formulas.train_by_rule(plain, setup, rule, STEPS), whole_state(model)
    for key, table in plain.state_dict().items():
        assert_part_of(table, state["model"][key])
    for key, own in state["optimizer"]["state"].items():
        name = key.split(".")[2]
        assert list(own) == [f"{name}.{slot}" for slot in slots]
        for moment, tensor in zip(moments[name], own.values(), strict=False):
            assert_part_of(moment, tensor)


ADAM, ADAM_SLOTS = {**DECAYS, "beta1": formulas.BETA1}, ["momentum1", "exp_avg_sq"]
FORMULAS = {
    "adam": (
        Setup("row table", options={**ADAM, "optimizer": EmbOptimType.ADAM}),
        partial(formulas.adam, by_row=False),
        ADAM_SLOTS,
    ),
    "partial row-wise adam": (
        Setup("table row", "sequences", {**ADAM, "optimizer": EmbOptimType.PARTIAL_ROWWISE_ADAM}),
        partial(formulas.adam, by_row=True),
        ADAM_SLOTS,
    ),
    "l2 decay": (
        Setup(options={**DECAYS, "weight_decay_mode": WeightDecayMode.L2}),
        partial(formulas.adagrad, l2=True),
        ["momentum1"],
    ),
    "decoupled decay": (
        Setup(
            "row",
            options={**DECAYS, "weight_decay_mode": WeightDecayMode.DECOUPLE},
            empty_shard=True,
        ),
        partial(formulas.adagrad, l2=False),
        ["momentum1"],
    ),
    "replicated sequences": (Setup("replicated", "sequences"), formulas.dense_sgd, []),
}
CASES.update({name: partial(follows_the_formula, *given) for name, given in FORMULAS.items()})


@case
def the_planner_and_optimizers_in_backward(place):
    setup, models = Setup(), []
    constraints = {name: ParameterConstraints(["table_wise"]) for name in TABLES}
    for kind, sharders in (("cpu", get_default_sharders()), (place, pumice.torchrec.sharders())):
        device = torch.empty(0, device=kind).device
        model = Model(collection(setup, device), device)
        _apply_optimizer_in_backward(torch.optim.SGD, model.sparse.parameters(), {"lr": 0.3})
        topology = Topology(dist.get_world_size(), kind, local_world_size=get_local_size())
        plan = EmbeddingShardingPlanner(topology, constraints=constraints).plan(model, sharders)
        models.append(DistributedModelParallel(model, None, device, plan, sharders))
    torch.manual_seed(0)
    tables = torchrec.EmbeddingBagCollection(table_configs(setup)).state_dict()
    losses = []
    for model in models:
        model.module.sparse.load_state_dict(dict(tables))
        for _ in range(2):
            losses.append(model(own_batch(setup, 0).to(model.device)))
            losses[-1].backward()
    assert losses[1] < losses[0]
    assert_same(torch.stack(losses[2:]).cpu(), torch.stack(losses[:2]))
    for sharder in pumice.torchrec.sharders()[:5]:
        assert "key_value" not in sharder.compute_kernels("table_wise", "cuda")


class Batch(torchrec.streamable.Pipelineable):
    def __init__(self, features):
        self.features = features

    def to(self, device, non_blocking=False):
        return Batch(self.features.to(device, non_blocking))

    def record_stream(self, stream):
        self.features.record_stream(stream)


def loss_of(pooled):
    return (pooled.values() + 1).square().mean()


class Pipelined(torch.nn.Module):
    def __init__(self, sparse):
        super().__init__()
        self.sparse = sparse

    def forward(self, batch):
        loss = loss_of(self.sparse(batch.features))
        return loss, loss.detach()


class PrefetchingSteps:
    """The calls of TorchRec's prefetching pipeline, which from 1.9 runs only on a GPU."""

    def __init__(self, model, *_):
        self.sparse = model.sparse

    def progress(self, source):
        context = self.sparse.create_context()
        features = self.sparse.input_dist(context, next(source).features).wait().wait()
        self.sparse.prefetch(features, None, context)
        loss = loss_of(self.sparse.compute_and_output_dist(context, features))
        loss.backward()
        return loss.detach()


def pipeline_matches_fbgemm(prefetches, place):
    prefetching = PrefetchTrainPipelineSparseDist if place == "cuda" else PrefetchingSteps
    pipeline_type = prefetching if prefetches else TrainPipelineSparseDist
    options = {**ADAGRAD, "prefetch_pipeline": True, "cache_load_factor": 0.5}
    setup = Setup("table row column", options=options, kernels="fused_uvm_caching")
    ours, theirs = sharded(setup, place), sharded(Setup(setup.shardings), "cpu", fbgemm_sharders)
    ours.load_state_dict(theirs.state_dict())
    batches = [Batch(own_batch(setup, step)) for step in range(5)]
    expected = []
    for one in batches:
        loss, value = Pipelined(theirs.module.sparse)(one)
        loss.backward()
        expected.append(value)

    pipeline = pipeline_type(Pipelined(ours.module.sparse), ours.fused_optimizer, ours.device)
    source = iter(batches)
    with mock.patch.object(pumice._native, "prefetch", wraps=pumice._native.prefetch) as prefetch:
        losses = [pipeline.progress(source).cpu() for _ in batches]
    assert_same(losses, expected)
    assert_same(local_parts(whole_state(ours)), local_parts(whole_state(theirs)))
    assert prefetch.called == prefetches
    if place == "cuda":
        assert sum(group.tables.counters().hits for group in groups_of(ours)) > 0


CASES["pipeline"] = partial(pipeline_matches_fbgemm, False)
CASES["pipeline with prefetch"] = partial(pipeline_matches_fbgemm, True)


@case
def cached_tables_are_written_back_before_each_use(place):
    setup = Setup("column row", kernels="fused_uvm_caching")
    with posing_as_cached() as evict:
        ours, theirs = twins(setup, place)
        kept = whole_state(ours)
        train(ours, setup, STEPS)
        train(theirs, setup, STEPS)
        expected = local_parts(whole_state(theirs))
        for part in ("optimizer", "model"):
            evict.reset_mock()
            assert_same(local_parts(kept[part]), expected[part])
            assert evict.called


@case
def evicted_rows_lose_their_state(place):
    setup = Setup("row", "remapped bags")
    model = sharded(setup, place)
    train(model, setup, range(1))
    (group,) = groups_of(model)
    tensors = (*group.split_embedding_weights(), *(s["sum"] for s in group.get_optimizer_state()))
    expected = [tensor.fill_(1).clone() for tensor in tensors]
    expected[1][[0, 4]] = expected[3][[0, 4]] = 0
    model.module.sparse._evict({"goods": torch.tensor([0, 4], device=place)})
    expected[1][[0, 4]] = 0.25
    assert_same(list(tensors), expected)


def with_bad_ids(setup, bad):
    """A batch with two more ids in its last bag, and the same without them."""
    good = own_batch(setup, 0)
    lengths = good.lengths().clone()
    lengths[-1] += len(bad)
    values = torch.cat([good.values(), torch.tensor(bad)])
    return torchrec.KeyedJaggedTensor(good.keys(), values, lengths=lengths), good


@case
def bad_ids_are_left_out_with_a_warning(place):
    setup = Setup("table column replicated column")
    ours, theirs = twins(setup, place)
    bad, good = with_bad_ids(setup, [ROWS["seen"], -1, 2**40])  # the first is the next shard's row
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ours(bad.to(ours.device)).backward()
    theirs(good).backward()
    assert_same(local_parts(whole_state(ours)), local_parts(whole_state(theirs)))
    assert any("outside their tables" in str(warning.message) for warning in caught)


@case
def bad_ids_are_fatal_on_request(place):
    setup = Setup("replicated", options={**ADAGRAD, "bounds_check_mode": BoundsCheckMode.FATAL})
    for shardings in ("replicated", "table") if dist.get_world_size() == 1 else ("replicated",):
        model = sharded(replace(setup, shardings=shardings), place)
        features = with_bad_ids(setup, [777])[0].to(model.device)

        def look_up(model=model, features=features):
            model(features).item()
            pumice.check()

        with pytest.raises(IndexError, match="777"):
            look_up()


@case
def a_batch_without_ids_changes_nothing(place):
    for setup in (Setup(MIXED, weighted=True), Setup(MIXED, "sequences")):
        model = sharded(setup, place)
        before, like = local_parts(whole_state(model)), own_batch(setup, 0)
        weights = torch.zeros(0, requires_grad=True) if setup.weighted else None
        empty = torchrec.KeyedJaggedTensor(
            like.keys(), like.values()[:0], weights, like.lengths() * 0
        )
        model(empty.to(model.device)).backward()
        assert_same(local_parts(whole_state(model)), before, 0)


@case
def states_as_dtensors(place):
    setup, group = Setup("table row column table"), dist.group.WORLD
    plain = sharded(setup, place)
    env = ShardingEnv(group.size(), group.rank(), group, output_dtensor=True)
    model = sharded(setup, place, env=env)
    model.load_state_dict(plain.state_dict())
    assert_same(train(model, setup, STEPS), train(plain, setup, STEPS), 0)
    assert isinstance(model.state_dict()["sparse.embedding_bags.goods.weight"], DTensor)


@case
def outputs_take_the_type_asked_for(place):
    setup = Setup("column replicated", options={**ADAGRAD, "output_dtype": SparseType.BF16})
    ours, theirs = sharded(setup, place), sharded(replace(setup, options=ADAGRAD), "cpu")
    ours.load_state_dict(theirs.state_dict())
    with torch.inference_mode():
        pooled = ours.module.sparse(own_batch(setup, 0).to(ours.device)).wait().values()
        expected = theirs.module.sparse(own_batch(setup, 0)).wait().values()
    assert_same(pooled.cpu(), expected.bfloat16(), 1e-2)


@case
def every_rank_refuses_what_pumice_lacks(place):
    for setup, words in (
        (Setup(options={"optimizer": EmbOptimType.LAMB}), "`users`: .*`optimizer` LAMB"),
        (Setup(kind="sequences", options={"max_norm": 1.0}), "`max_norm`"),
        (Setup(kernels="fused fused key_value"), "`flags`: .*`compute_kernel` key_value"),
    ):
        with pytest.raises(NotImplementedError, match=words):
            sharded(setup, place)

    model = sharded(Setup("row"), place)
    with pytest.raises(NotImplementedError, match="state_dict"):
        copy.deepcopy(groups_of(model)[0])
    with pytest.raises(NotImplementedError, match="reshard"):
        model.module.sparse.update_shards({}, None, None)
    module, env = collection(Setup(), place), mock.MagicMock(ShardingEnv2D, output_dtensor=False)
    with pytest.raises(NotImplementedError, match="2D sharding"):
        pumice.torchrec.sharders()[0].shard(module, model.plan.plan["sparse"], env)


# These do not depend on the number of ranks.
ONLY_ON_TWO = {
    *("int32 ids", "adagrad", "decay without a mode", "clipping", "float16", "l2 decay"),
    *("dense shards", "host tables, remapped", "partial row-wise adam", "pipeline"),
    *("with the operators that pumice registers", "the planner and optimizers in backward"),
    "only distinct ids are sent on request",
    *("evicted rows lose their state", "outputs take the type asked for", "states as dtensors"),
    *("cached tables are written back before each use", "managed collision of sequences"),
    "feature processors, row-wise",
}
RUNS = [(n, name) for n in (1, 2, 3) for name in CASES if n == 2 or name not in ONLY_ON_TWO]


@pytest.fixture(scope="module")
def failures(request, place):
    """From a number of ranks, to the outcome of those of their cases that were selected."""
    chosen = [i.callspec.params for i in request.session.items if i.originalname == "test_case"]

    @cache
    def run(ranks):
        names = [one["name"] for one in chosen if (one["ranks"], one["place"]) == (ranks, place)]
        return run_on_ranks(ranks, place, {name: partial(CASES[name], place) for name in names})

    return run


@pytest.mark.parametrize(("ranks", "name"), RUNS)
def test_case(failures, ranks, name):
    if failures(ranks)[name]:
        pytest.fail(failures(ranks)[name], pytrace=False)
