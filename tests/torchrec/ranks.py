"""Runs functions on a group of gloo ranks, which meet through a file."""

import json
import multiprocessing
import os
import tempfile
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

PATIENCE = timedelta(seconds=120)


def gather_unequal(outputs, tensor, group=None, async_op=False):
    """gloo's all_gather takes only tensors of one size. Row-wise shards need more of it, once the
    ranks' batches differ."""
    outputs[dist.get_rank(group)].copy_(tensor)
    for source, output in enumerate(outputs):
        work = dist.broadcast(output, group=group, group_src=source, async_op=True)
        work.wait()
    return work if async_op else None


def join_group(folder, rank, count, on_one_host):
    """Otherwise each rank poses as a host of its own, and so takes the first GPU."""
    os.environ["LOCAL_WORLD_SIZE"] = str(count if on_one_host else 1)
    os.environ["LOCAL_RANK"] = str(rank if on_one_host else 0)
    dist.all_gather = gather_unequal
    store = dist.FileStore(f"{folder}/store", count)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=count, timeout=PATIENCE)
    return store


def run_rank(folder, rank, count, place, calls):
    store = join_group(folder, rank, count, on_one_host=place == "cpu" and count != 2)
    failures = {}
    for name, call in calls.items():
        try:
            call()
            failures[name] = ""
        except BaseException:  # pytest's own failures are no Exceptions
            failures[name] = f"rank {rank}: {traceback.format_exc()}"
        Path(folder, f"{rank}.json").write_text(json.dumps(failures))
    store.set(f"done {rank}", "")
    store.wait([f"done {other}" for other in range(count)], PATIENCE)


def start(target, *arguments):
    """A forked rank has nothing to import, but could not use a GPU."""
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "fork")
    process = context.Process(target=target, args=arguments, daemon=True)
    process.start()
    return process


def run_on_ranks(count, place, calls):
    """Gives each call's tracebacks from all ranks, which are "" if it passed."""
    with tempfile.TemporaryDirectory() as folder:
        processes = [start(run_rank, folder, rank, count, place, calls) for rank in range(count)]
        for process in processes:
            process.join()
        paths = [Path(folder, f"{rank}.json") for rank in range(count)]
        reports = [json.loads(path.read_text()) if path.exists() else {} for path in paths]
    ended = f"a rank ended before this, and their codes are {[p.exitcode for p in processes]}"
    return {name: "".join(report.get(name, ended) for report in reports) for name in calls}
