"""Trains TorchRec's DLRM on any number of ranks, with checkpoints, and prints each step's loss.

    torchrun --nproc-per-node 2 torchrec_dlrm.py FOLDER [--rows CSV] [--steps N]

It resumes from the last whole checkpoint in FOLDER, however many ranks wrote that. Without a file
of Criteo's click rows, they are made up. Only one line names Pumice.
"""

import argparse
import os
import shutil
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from dlrm import DENSE, ROWS, SPARSE, WIDTH, Rows, make_up_rows, read_rows
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.comm import get_local_size
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.models.dlrm import DLRM
from torchrec.optim import RowWiseAdagrad
from torchrec.optim.optimizers import in_backward_optimizer_filter

import pumice.torchrec

FEATURES = [f"category_{number}" for number in range(SPARSE)]
BATCH = 240  # over all ranks
STEPS_BETWEEN_CHECKPOINTS = 5


def create_model(device: torch.device) -> Any:
    configs = [EmbeddingBagConfig(ROWS, WIDTH, name, feature_names=[name]) for name in FEATURES]
    tables = EmbeddingBagCollection(configs, device=torch.device("meta"))
    model = DLRM(tables, DENSE, [64, WIDTH], [64, 1], dense_device=device)
    _apply_optimizer_in_backward(RowWiseAdagrad, tables.parameters(), {"lr": 0.02})

    sharders = pumice.torchrec.sharders()  # was: get_default_sharders()

    # Under these two shardings, the optimizer's state has one shape on any number of ranks.
    constraints = {name: ParameterConstraints(["table_wise", "row_wise"]) for name in FEATURES}
    topology = Topology(dist.get_world_size(), device.type, local_world_size=get_local_size())
    planner = EmbeddingShardingPlanner(topology, constraints=constraints)
    plan = planner.collective_plan(model, sharders, dist.group.WORLD)
    return DistributedModelParallel(model, device=device, plan=plan, sharders=sharders)


def state_of(model: Any) -> dict[str, Any]:
    return {"model": model.state_dict(), "optimizer": model.fused_optimizer.state_dict()}


def saved_steps(folder: Path) -> list[int]:
    """A checkpoint's `.metadata` is written last, once every rank's part is whole."""
    return sorted(int(path.parent.name[5:]) for path in folder.glob("step-*/.metadata"))


def save(model: Any, folder: Path, step: int) -> None:
    checkpoint.save(state_of(model), checkpoint_id=folder / f"step-{step}")
    for old in saved_steps(folder)[:-1] if dist.get_rank() == 0 else ():
        shutil.rmtree(folder / f"step-{old}")


def resume(model: Any, folder: Path) -> int:
    """Gives the number of steps that have been taken."""
    step = max(saved_steps(folder), default=0)
    if step:
        state = state_of(model)
        checkpoint.load(state, checkpoint_id=folder / f"step-{step}")
        model.load_state_dict(state["model"])
        model.fused_optimizer.load_state_dict(state["optimizer"])
    return step


def own_batch(rows: Rows, step: int, device: torch.device) -> tuple[Any, Any, Any]:
    share = BATCH // dist.get_world_size()
    samples = (step * BATCH + dist.get_rank() * share + torch.arange(share)) % len(rows[0])
    labels, dense, categories = (part[samples].to(device) for part in rows)
    ids = categories.T.flatten()
    return labels, dense, KeyedJaggedTensor(FEATURES, ids[ids > 0], lengths=(ids > 0).int())


def train(folder: Path, file: Path | None, steps: int, device: torch.device) -> None:
    torch.manual_seed(0)
    rows = read_rows(file) if file else make_up_rows(2400)
    model = create_model(device)
    layers = dict(in_backward_optimizer_filter(model.named_parameters()))
    optimizer = torch.optim.SGD(layers.values(), lr=0.3)
    for step in range(resume(model, folder), steps):
        labels, dense, features = own_batch(rows, step, device)
        logits = model(dense, features)[:, 0]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
        optimizer.zero_grad()
        loss.backward()  # the tables change here
        optimizer.step()

        mean = loss.detach() / dist.get_world_size()
        dist.all_reduce(mean)
        if dist.get_rank() == 0:
            print(f"step {step + 1}: {mean.item():.6f}", flush=True)
        if (step + 1) % STEPS_BETWEEN_CHECKPOINTS == 0:
            save(model, folder, step + 1)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=Path)
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train(options.folder, options.rows, options.steps, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
