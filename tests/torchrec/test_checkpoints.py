"""Distributed checkpoints move between FBGEMM and Pumice, and outlast the death of a rank."""

import contextlib
import importlib
import os
import signal
import sys
import tempfile
from functools import partial
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from models import (
    Setup,
    assert_same,
    fbgemm_sharders,
    local_parts,
    posing_as_cached,
    sharded,
    train,
    whole_state,
)
from ranks import join_group, run_on_ranks, start
from support import ROOT

BY_TABLE = Setup("table", empty_shard=True)
BY_ROW = Setup("row", kernels="fused fused_uvm_caching fused_uvm", empty_shard=True)


def loaded(model, folder):
    state = whole_state(model)
    checkpoint.load(state, checkpoint_id=folder)
    model.load_state_dict(state["model"])
    model.fused_optimizer.load_state_dict(state["optimizer"])
    return model


def begin_on_fbgemm(folder):
    model = sharded(BY_TABLE, "cpu", fbgemm_sharders)
    for name, steps in (("half", range(2)), ("whole", range(2, 4))):
        train(model, BY_TABLE, steps)
        checkpoint.save(whole_state(model), checkpoint_id=folder / name)


@posing_as_cached()
def resume_on_pumice(folder, place):
    model = loaded(sharded(BY_ROW, place), folder / "half")
    train(model, BY_ROW, range(2, 4))
    checkpoint.save(whole_state(model), checkpoint_id=folder / "resumed")


def compare_on_fbgemm(folder):
    half, whole, resumed = (
        local_parts(whole_state(loaded(sharded(BY_TABLE, "cpu", fbgemm_sharders), folder / name)))
        for name in ("half", "whole", "resumed")
    )
    assert_same(resumed, whole)
    assert len(whole["optimizer"]["state"]) == 4
    assert not torch.equal(half["model"]["bias"], whole["model"]["bias"])


def test_a_checkpoint_moves_either_way_and_between_numbers_of_ranks(tmp_path, place):
    for ranks, call in (
        (2, partial(begin_on_fbgemm, tmp_path)),
        (3, partial(resume_on_pumice, tmp_path, place)),
        (1, partial(compare_on_fbgemm, tmp_path)),
    ):
        assert run_on_ranks(ranks, place, {"call": call}) == {"call": ""}


def example_rank(meeting, rank, count, folder, fatal_save):
    """The last rank is killed as it begins to write its part of that checkpoint."""
    sys.path.append(str(ROOT / "examples"))
    example = importlib.import_module("torchrec_dlrm")
    write, saves = checkpoint.FileSystemWriter.write_data, []

    def write_or_die(*arguments):
        saves.append(None)
        if rank == count - 1 and len(saves) == fatal_save:
            os.kill(os.getpid(), signal.SIGKILL)
        return write(*arguments)

    join_group(meeting, rank, count, on_one_host=True)
    with (
        mock.patch.object(checkpoint.FileSystemWriter, "write_data", write_or_die),
        (folder / f"{rank}.log").open("w") as log,
        contextlib.redirect_stdout(log),
    ):
        example.train(folder, None, 10, torch.device("cpu"))
    dist.barrier()


def run_example(folder, count, fatal_save=0):
    """Gives the ranks' exit codes, and the losses by step."""
    with tempfile.TemporaryDirectory() as meeting:
        ranks = [start(example_rank, meeting, n, count, folder, fatal_save) for n in range(count)]
        for rank in ranks:
            rank.join()
    lines = (line.split(": ") for line in (folder / "0.log").read_text().splitlines())
    return [rank.exitcode for rank in ranks], {step: float(loss) for step, loss in lines}


def test_the_example_resumes_after_a_rank_is_killed(tmp_path):
    codes, before = run_example(tmp_path, 3, fatal_save=2)
    assert codes == [1, 1, -signal.SIGKILL]
    assert before["step 10"] < before["step 1"]

    codes, after = run_example(tmp_path, 2)
    assert codes == [0, 0]
    assert_same(after, {f"step {step}": before[f"step {step}"] for step in range(6, 11)}, 1e-4)
    assert [path.name for path in tmp_path.glob("step-*")] == ["step-10"]
