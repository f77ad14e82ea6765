"""A store under DistributedDataParallel and FSDP2, on two gloo ranks on loopback.

This file is the ranks' program too. They are forked from one process, which imports PyTorch once.
Every check compares a rank's model with one that learns from all the ranks' batches by itself.
"""

import contextlib
import copy
import datetime
import os
import subprocess
import sys

import pytest
import torch
from torch import distributed, nn
from torch.distributed import checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from pumice.torch import EmbeddingStore, StoreOptimizer, Table

RANKS = 2


class Model(nn.Module):
    def __init__(self, seed, rows=9):
        super().__init__()
        torch.manual_seed(seed)
        tables = {"users": Table(rows, 2), "items.seen": Table(20, 4)}
        self.store = EmbeddingStore(tables, optimizer="adam", learning_rate=0.1, epsilon=0.01)
        self.top = nn.Linear(6, 2)

    def forward(self, indices):
        pooled = (
            self.store(indices) * self.store(indices.flip(1))
            if indices.numel()
            else torch.ones(1, 6)
        )
        return self.top(pooled).sin().sum()


def batch(step, part, rank, skips):
    """The ranks' batches differ in size, and with `skips` one of them leaves the store unused."""
    random = torch.Generator().manual_seed(100 * step + 10 * part + rank)
    return torch.randint(9, (2, 0 if skips and rank == step else 2 + rank, 2), generator=random)


def optimizers_for(model, steps_later):
    return [
        torch.optim.SGD(model.top.parameters(), 0.1),
        *([StoreOptimizer(model.store)] if steps_later else []),
    ]


def finish_step(model, optimizers, clips):
    if clips:
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()


def check_training(model, wrapped, steps_later, parts=1, holds=True, skips=False, clips=False):
    alone, rank = Model(seed=0), distributed.get_rank()
    ours, theirs = optimizers_for(model, steps_later), optimizers_for(alone, True)
    for step in range(3):
        for part in range(parts):
            with wrapped.no_sync() if holds and part + 1 < parts else contextlib.nullcontext():
                wrapped(batch(step, part, rank, skips)).backward()
            (sum(alone(batch(step, part, r, skips)) for r in range(RANKS)) / RANKS).backward()
        finish_step(model, ours, clips)
        finish_step(alone, theirs, clips)
    torch.testing.assert_close(
        model.store.state_dict(), alone.store.state_dict(), rtol=1e-4, atol=1e-4
    )
    states = [None] * RANKS
    distributed.all_gather_object(states, model.store.state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)
    return ours


def check_replicas(rank):
    for options, how in [
        ({}, {"steps_later": False}),
        ({}, {"steps_later": False, "parts": 2}),
        ({}, {"steps_later": True, "parts": 2, "clips": True}),
        ({"gradient_as_bucket_view": True}, {"steps_later": True, "parts": 2, "holds": False}),
        ({"find_unused_parameters": True}, {"steps_later": True, "skips": True}),
        ({"static_graph": True}, {"steps_later": False}),
    ]:
        model = Model(seed=rank)
        wrapped = DistributedDataParallel(model, **options)
        torch.testing.assert_close(model.state_dict(), Model(seed=0).state_dict())
        check_training(model, wrapped, **how)


def check_checkpoint(rank):
    model, fresh = Model(seed=0), Model(seed=5)
    wrapped, other = DistributedDataParallel(model), DistributedDataParallel(fresh)
    optimizers = check_training(model, wrapped, steps_later=True)
    checkpoint.save(dict(enumerate(get_state_dict(wrapped, optimizers[1]))), checkpoint_id="saved")
    optimizer = StoreOptimizer(fresh.store)
    state = get_state_dict(other, optimizer)
    checkpoint.load(dict(enumerate(state)), checkpoint_id="saved")
    tables, moments = copy.deepcopy(state)
    fresh.store.load_state_dict(Model(seed=rank).store.state_dict())
    set_state_dict(other, optimizer, model_state_dict=tables, optim_state_dict=moments)
    torch.testing.assert_close(fresh.state_dict(), model.state_dict(), rtol=0, atol=0)


def check_own_stores(rank):
    with pytest.raises(ValueError, match="differ in their tables"):
        DistributedDataParallel(Model(seed=0, rows=9 + rank))
    model = Model(seed=rank, rows=9 + rank)
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ["store._anchor"])
    wrapped = DistributedDataParallel(model)
    wrapped(batch(0, 0, rank, skips=False)).backward()
    assert model.store.users.step.item() == 1

    wrapped = DistributedDataParallel(Model(seed=0))
    with pytest.raises(NotImplementedError, match="join"), wrapped.join():
        wrapped(batch(0, 0, rank, skips=False))


def check_sharded(rank):
    for steps_later in (False, True):
        model = Model(seed=0)
        model.store.weight("users").add_(rank)
        check_training(
            model, fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,))), steps_later
        )


def run_rank(rank):
    timeout = datetime.timedelta(seconds=100)
    meeting = distributed.FileStore("meeting", RANKS)
    distributed.init_process_group(
        "gloo", store=meeting, rank=rank, world_size=RANKS, timeout=timeout
    )
    for check in (check_replicas, check_checkpoint, check_sharded, check_own_stores):
        check(rank)
    distributed.destroy_process_group()


def test_ranks_keep_one_set_of_tables(tmp_path):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(
        [sys.executable, __file__], cwd=tmp_path, env=environment, timeout=300, check=True
    )


if __name__ == "__main__":
    torch.multiprocessing.start_processes(run_rank, nprocs=RANKS, start_method="fork")
