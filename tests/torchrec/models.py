"""A tiny model of each kind that the sharders take, its batches, and its plans."""

import contextlib
import itertools
from dataclasses import dataclass, field
from functools import partial
from unittest import mock

import torch
import torch.distributed as dist
import torchrec
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torchrec import DataType, KeyedJaggedTensor, PoolingType
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.comm import get_local_size
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.fp_embeddingbag import FeatureProcessedEmbeddingBagCollectionSharder
from torchrec.distributed.mc_embedding import ManagedCollisionEmbeddingCollectionSharder
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingPlan
from torchrec.modules import mc_embedding_modules, mc_modules
from torchrec.modules.feature_processor_ import PositionWeightedModuleCollection
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection

import pumice.torchrec
from pumice.torch._tables import Tables

SAMPLES, LONGEST = 12, 4  # in a step over all ranks, and in a bag
# Each table's rows, columns and features. One feature has two tables.
TABLES = {
    "users": (31, 16, ["user"]),
    "goods": (50, 8, ["seen", "bought"]),
    "flags": (3, 16, ["flag"]),
    "brands": (50, 24, ["seen"]),
}
ROWS = {"flag": 2, "unused": 9, "bought": 50, "user": 31, "seen": 50}  # in a batch's own order
ADAGRAD = {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "learning_rate": 0.1, "eps": 0.01}


@dataclass(frozen=True)
class Setup:
    shardings: str = "table"  # for the tables in turn
    kind: str = "bags"  # or "sequences", "processed", "remapped bags", "remapped sequences"
    options: dict = field(default_factory=lambda: ADAGRAD)
    kernels: str = "fused"  # for the tables in turn
    means: bool = False  # for every other table
    weighted: bool = False
    data_type: DataType = DataType.FP32
    batches: str = "equal"  # or "by rank", "by feature"
    expands: bool = False  # a batch by feature, to a bag for each sample
    # `flags` has too few rows for a third rank. FBGEMM's CPU kernels go wrong on such a shard.
    empty_shard: bool = False
    index_type: torch.dtype = torch.int64
    tolerance: float = 2e-5


def table_configs(setup):
    configs, is_remapped = [], setup.kind.startswith("remapped")
    for number, name in enumerate(list(TABLES)[:2] if is_remapped else TABLES):
        rows, columns, features = TABLES[name]
        rows -= setup.empty_shard and name == "flags"
        common = {"name": name, "feature_names": features, "data_type": setup.data_type}
        if is_remapped:  # an evicted row is drawn anew, and must be alike on any device
            rows, common["init_fn"] = 18, lambda evicted: evicted.detach().fill_(0.25)
        if setup.kind.endswith("sequences"):
            configs.append(torchrec.EmbeddingConfig(rows, 16, **common))
        else:
            pooling = PoolingType.MEAN if setup.means and number % 2 == 0 else PoolingType.SUM
            configs.append(torchrec.EmbeddingBagConfig(rows, columns, pooling=pooling, **common))
    return configs


def collection(setup, device):
    configs, meta = table_configs(setup), torch.device("meta")
    if setup.kind.endswith("sequences"):
        tables = torchrec.EmbeddingCollection(configs, device=meta)
    else:
        is_weighted = setup.weighted or setup.kind == "processed"
        tables = torchrec.EmbeddingBagCollection(configs, is_weighted, device=meta)
    if setup.kind == "processed":
        lengths = {name: LONGEST for name in ROWS if name != "unused"}
        weights = PositionWeightedModuleCollection(lengths, device)
        return FeatureProcessedEmbeddingBagCollection(tables, weights)
    if not setup.kind.startswith("remapped"):
        return tables
    maps = {
        config.name: mc_modules.MCHManagedCollisionModule(
            config.num_embeddings, device, mc_modules.LFU_EvictionPolicy(), eviction_interval=2
        )
        for config in configs
    }
    maps = mc_modules.ManagedCollisionCollection(maps, configs)
    if setup.kind.endswith("sequences"):
        return mc_embedding_modules.ManagedCollisionEmbeddingCollection(tables, maps)
    return mc_embedding_modules.ManagedCollisionEmbeddingBagCollection(tables, maps)


class Model(torch.nn.Module):
    """Gives a loss in which every column of every sample has a part of its own."""

    def __init__(self, sparse, device):
        super().__init__()
        self.sparse = sparse
        self.bias = torch.nn.Parameter(torch.zeros(1, device=device))

    def forward(self, features):
        found = self.sparse(features)
        found = found[0] if isinstance(found, tuple) else found
        found = found.wait() if hasattr(found, "wait") else found
        if isinstance(found, dict):
            blocks = [found[key].to_padded_dense(LONGEST).flatten(1) for key in sorted(found)]
        else:
            blocks = [found[key] for key in sorted(found.keys())]
        values = torch.cat(blocks, 1).float()
        columns = torch.arange(values.shape[1], device=values.device)
        return (values + self.bias + columns.cos()).square().sum() / max(len(values), 1) / 8


def fbgemm_sharders(options):
    bags, sequences = EmbeddingBagCollectionSharder(options), EmbeddingCollectionSharder(options)
    return [
        bags,
        sequences,
        FeatureProcessedEmbeddingBagCollectionSharder(bags),
        ManagedCollisionEmbeddingBagCollectionSharder(bags),
        ManagedCollisionEmbeddingCollectionSharder(sequences),
    ]


def grid(hosts, table, *arguments):
    """Left alone, TorchRec would not split so few columns."""
    width = table.shape[1] // len(hosts)
    with mock.patch.object(sharding_plan, "_get_block_size_for_cw_shard", return_value=width):
        return sharding_plan.grid_shard(hosts)(table, *arguments)


def placing(sharding, number, columns):
    """Column shards are 4 wide, so that a rank holds one of a table's, or several."""
    ranks, hosts = dist.get_world_size(), dist.get_world_size() // get_local_size()
    return {
        "table": lambda: sharding_plan.table_wise(rank=number % min(ranks, 2)),  # a third has none
        "row": sharding_plan.row_wise,
        "column": lambda: sharding_plan.column_wise([n % ranks for n in range(columns // 4)]),
        "host": lambda: sharding_plan.table_row_wise(number % hosts),
        "grid": lambda: partial(grid, list(range(min(hosts, 2)))),
        "replicated": sharding_plan.data_parallel,
    }[sharding]()


def sharded(setup, place="cpu", make_sharders=pumice.torchrec.sharders, **options):
    device = torch.device("cuda:0" if place == "cuda" else place)
    model, sharders = Model(collection(setup, device), device), make_sharders(dict(setup.options))
    turns = zip(table_configs(setup), itertools.cycle(setup.shardings.split()), strict=False)
    plan = sharding_plan.construct_module_sharding_plan(
        model.sparse,
        {
            config.name: placing(sharding, number, config.embedding_dim)
            for number, (config, sharding) in enumerate(turns)
        },
        next(sharder for sharder in sharders if sharder.module_type is type(model.sparse)),
        device_type=place,
    )
    for table, kernel in zip(plan.values(), itertools.cycle(setup.kernels.split()), strict=False):
        table.compute_kernel = "dense" if table.sharding_type == "data_parallel" else kernel
    return DistributedModelParallel(
        model, device=device, plan=ShardingPlan({"sparse": plan}), sharders=sharders, **options
    )


def batch(setup, step, rank=0, ranks=1):
    """A rank's share of a step's samples, which do not depend on the number of ranks."""
    random = torch.Generator().manual_seed(step)
    first, end = (SAMPLES * part // ranks for part in (rank, rank + 1))
    if setup.batches == "by rank":
        first += rank
    values, weights, lengths, inverse = [], [], [], []
    for number, rows in enumerate(ROWS.values()):
        own = torch.arange(first, end)
        if setup.batches == "by feature":
            distinct = own[: 1 + (number + rank + step) % len(own)]
            chosen = torch.randint(len(distinct), own.shape, generator=random)
            own = distinct[chosen] if setup.expands else distinct
            inverse += [] if setup.expands else [chosen]
        ids = torch.randint(rows, (SAMPLES, LONGEST), generator=random)
        if setup.kind.startswith("remapped"):
            ids = (ids + step) * 0x123456789ABCDE
        sizes = torch.randint(LONGEST + 1, (SAMPLES,), generator=random)[own]
        is_used = torch.arange(LONGEST) < sizes[:, None]
        values.append(ids[own][is_used])
        weights.append(torch.rand(SAMPLES, LONGEST, generator=random)[own][is_used])
        lengths.append(sizes.int())
    return KeyedJaggedTensor(
        list(ROWS),
        torch.cat(values).to(setup.index_type),
        torch.cat(weights) if setup.weighted else None,
        torch.cat(lengths),
        stride_per_key_per_rank=[[len(sizes)] for sizes in lengths] if inverse else None,
        inverse_indices=(list(ROWS), torch.stack(inverse)) if inverse else None,
    )


def own_batch(setup, step):
    return batch(setup, step, dist.get_rank(), dist.get_world_size())


def train(model, setup, steps):
    """Gives the losses. The fused optimizer's rate falls at each step, as a scheduler would have
    it, and plain SGD trains the rest."""
    losses = []
    for step in steps:
        for group in model.fused_optimizer.param_groups:
            group["lr"] = setup.options["learning_rate"] / (1 + step)
        model.fused_optimizer.zero_grad()
        loss = model(own_batch(setup, step).to(model.device))
        loss.backward()
        losses.append(loss.item())
        for parameter in model.parameters():
            if parameter.requires_grad and parameter.grad is not None:
                parameter.data -= 0.1 * parameter.grad
                parameter.grad.zero_()
    return torch.tensor(losses)


@contextlib.contextmanager
def posing_as_cached():
    """The CPU has no caches, so its tables pose as having them. Gives the mock of `evict`."""
    with (
        mock.patch.object(Tables, "has_caches", property(bool, lambda *_: None), create=True),
        mock.patch.object(Tables, "evict", autospec=True, side_effect=Tables.evict) as evict,
    ):
        yield evict


def whole_state(model):
    return {"model": model.state_dict(), "optimizer": model.fused_optimizer.state_dict()}


def local_parts(state):
    """A nest of dicts with copies of this rank's tensors, each under its place in the whole."""
    if isinstance(state, ShardedTensor):
        shards = {str(one.metadata.shard_offsets): one.tensor for one in state.local_shards()}
        return {"size": torch.tensor(state.size()), **local_parts(shards)}
    if isinstance(state, dict):
        return {key: local_parts(value) for key, value in state.items()}
    return state.detach().to("cpu", copy=True)


def assert_same(ours, theirs, tolerance=2e-5):
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
