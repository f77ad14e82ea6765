"""Times TorchRec with Pumice's sharders and with its own, on one GPU, by the wall clock.

For each case it times the sharded EmbeddingBagCollection's forward and backward passes, with
row-wise Adagrad, and for MLPerf's tables a whole step of its DLRM-DCNv2. Both sides start from the
same tables, and their first two steps are compared.
"""

import argparse
import cProfile
import gc
import pstats
import statistics
import tempfile
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from embed_cases import Case, draw_cases, for_cpu
from embed_data import LEARNING_RATE, Batch, draw_batches
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from timing import Call, host_timer, take_turns
from torchrec import DataType, EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
from torchrec.distributed.types import ShardingPlan
from torchrec.models.dlrm import DLRM_DCN, SparseArch
from torchrec.optim.optimizers import in_backward_optimizer_filter

import pumice.torchrec

OPTIONS = {"optimizer": EmbOptimType.EXACT_ROWWISE_ADAGRAD, "learning_rate": LEARNING_RATE}
DATA_TYPES = {torch.float16: DataType.FP16, torch.float32: DataType.FP32}
STEPS, DENSE_FEATURES = 8, 13  # each step of a turn has a batch of its own


def sharded_model(case: Case, is_dlrm: bool, sharder: Any, device: torch.device) -> Any:
    configs = [
        EmbeddingBagConfig(shape.rows, shape.width, f"t{n}", DATA_TYPES[case.dtype], [f"f{n}"])
        for n, shape in enumerate(case.tables)
    ]
    tables = EmbeddingBagCollection(configs, device=torch.device("meta"))
    if is_dlrm:
        layers = [512, 256, 128], [1024, 1024, 512, 256, 1]
        model = DLRM_DCN(tables, DENSE_FEATURES, *layers, 3, 512, device)
    else:
        model = torch.nn.ModuleDict({"sparse_arch": SparseArch(tables)})
    places = {config.name: table_wise(rank=0) for config in configs}
    plan = construct_module_sharding_plan(tables, places, sharder, device_type=device.type)
    for table in plan.values():
        table.compute_kernel = "fused"
    whole_plan = ShardingPlan({"sparse_arch.embedding_bag_collection": plan})
    return DistributedModelParallel(model, device=device, plan=whole_plan, sharders=[sharder])


class Contender:
    def __init__(self, model: Any, case: Case, batches: Sequence[Batch], is_dlrm: bool) -> None:
        self.model, self.tables = model, model.module.sparse_arch.embedding_bag_collection
        self.keys = [f"f{number}" for number in range(len(case.tables))]
        self.batches = [
            (one.indices, one.offsets.diff().int(), one.offsets[:: case.batch].diff().tolist())
            for one in batches
        ]
        with model.device:
            torch.manual_seed(0)
            self.gradient = torch.randn(case.batch, sum(table.width for table in case.tables))
            self.dense = torch.rand(case.batch, DENSE_FEATURES)
            self.labels = torch.rand(case.batch, 1).round()
        if is_dlrm:
            layers = dict(in_backward_optimizer_filter(model.named_parameters()))
            self.optimizer = torch.optim.Adagrad(layers.values(), lr=LEARNING_RATE / 100)

    def features(self, number: int) -> Any:
        """Made anew, as it remembers its offsets. Like a loader's, it knows each key's size."""
        indices, lengths, sizes = self.batches[number]
        return KeyedJaggedTensor(self.keys, indices, lengths=lengths, length_per_key=sizes)

    def embed(self, number: int) -> Any:
        pooled = self.tables(self.features(number)).wait().values()
        pooled.backward(self.gradient)
        return pooled

    def exchanged(self, number: int) -> Call:
        """The same without the exchange of ids, which TorchRec's pipelines do a step ahead."""
        context = self.tables.create_context()
        features = self.tables.input_dist(context, self.features(number)).wait().wait()

        def embed() -> None:
            pooled = self.tables.compute_and_output_dist(context, features).wait().values()
            pooled.backward(self.gradient)

        return embed

    def step(self, number: int) -> None:
        logits = self.model(self.dense, self.features(number))
        self.optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, self.labels).backward()
        self.optimizer.step()


def check_agreement(contenders: Sequence[Contender], case: Case) -> None:
    """The second step's output shows the first one's update. float16 is rounded at random."""
    tolerance = 1e-4 if case.dtype == torch.float32 else 1e-2
    for number in range(2):
        ours, *others = (contender.embed(number).detach() for contender in contenders)
        for theirs in others:
            if not (error := float((ours - theirs).norm() / theirs.norm())) < tolerance:
                raise AssertionError(f"{case}: in step {number + 1} the outputs differ by {error}")


def race(name: str, sides: Sequence[Sequence[Call]], device: str) -> list[float]:
    """Prints each side's microseconds, and gives Pumice's ratio to each of the others."""
    seconds = take_turns([host_timer(calls, device) for calls in sides])
    enqueued = take_turns([host_timer(calls, device, waits=False) for calls in sides], 3)
    ratios = [other / seconds[0] for other in seconds[1:]]
    times = (f"{s * 1e6:7.0f} ({e * 1e6:5.0f})" for s, e in zip(seconds, enqueued, strict=True))
    print(f"{name:58}", *times, *(f"{ratio:5.2f}x" for ratio in ratios), flush=True)
    return ratios


def profile(calls: Sequence[Call]) -> None:
    """Autograd is kept on this thread, where the profiler sees it."""
    with torch.autograd.set_multithreading_enabled(False), cProfile.Profile() as profiler:
        for call in calls:
            call()
    pstats.Stats(profiler).strip_dirs().sort_stats("tottime").print_stats(14)


def run_case(case: Case, is_dlrm: bool, options: argparse.Namespace) -> dict[str, list[float]]:
    device = torch.empty(0, device=options.device).device
    with device:
        batches = draw_batches(case, STEPS)
    sharders = [pumice.torchrec.sharders(OPTIONS)[0], EmbeddingBagCollectionSharder(OPTIONS)]
    models = [sharded_model(case, is_dlrm, s, device) for s in sharders[: 2 - options.alone]]
    for other in models[1:]:
        other.load_state_dict(models[0].state_dict())
    contenders = [Contender(model, case, batches, is_dlrm) for model in models]
    check_agreement(contenders, case)

    sides: list[list[Call]] = [[partial(c.embed, n) for n in range(STEPS)] for c in contenders]
    ratios = {"tables": race(str(case), sides, options.device)}
    if options.profile:
        profile(sides[0])
    sides = [[contender.exchanged(n) for n in range(STEPS)] for contender in contenders]
    ratios["after the exchange of ids"] = race("  after the exchange", sides, options.device)
    if is_dlrm:
        sides = [[partial(c.step, n) for n in range(STEPS)] for c in contenders]
        ratios["whole steps"] = race("  a whole step", sides, options.device)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=4, help="the cases of each kind")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--alone", action="store_true", help="without FBGEMM's tables")
    parser.add_argument("--profile", action="store_true", help="show where the host's time goes")
    options = parser.parse_args()
    torch.set_float32_matmul_precision("high")
    print("Microseconds for Pumice and for FBGEMM. In brackets, until all the work is enqueued.")
    with tempfile.TemporaryDirectory() as folder:
        backend = "gloo" if options.device == "cpu" else "nccl"
        dist.init_process_group(backend, f"file://{folder}/store", rank=0, world_size=1)
        for kind in ("mlperf", "production"):
            results = []
            for case in draw_cases(kind, options.seed, options.count):
                shrunk = for_cpu(case) if options.device == "cpu" else case
                results.append(run_case(shrunk, kind == "mlperf", options))
                gc.collect()  # a sharded model refers to itself
                torch.cuda.empty_cache()
            for part in () if options.alone else results[0]:
                ratios = [ratio for result in results for ratio in result[part]]
                mean = statistics.geometric_mean(ratios)
                print(f"{kind}, {part}: {mean:.2f}x, and at least {min(ratios):.2f}x")
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
