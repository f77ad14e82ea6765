"""No memory, Ctrl-C, a full disk, forks and threads."""

import ctypes
import gc
import os
import resource
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from arrays import run_python

import pumice
from pumice.torch import EmbeddingBag, EmbeddingStore, Table


def test_pytorch_is_not_imported_for_numpy():
    said = run_python("""
        import sys, numpy, pumice
        print(pumice.matmul(numpy.ones(3), numpy.ones(3)), "torch" in sys.modules)""")
    assert said == "3.0 False\n"


def test_running_out_of_memory_is_an_error_that_passes():
    said = run_python("""
        import resource, numpy, pumice
        from pumice.torch import EmbeddingStore, Table
        pumice.matmul(numpy.ones((512, 512)), numpy.ones((512, 512)))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, -1))
        # Neither stride is 1, so a product needs a copy of 8 GiB.
        wide = numpy.lib.stride_tricks.as_strided(numpy.ones(2**18), (2**15, 2**15), (16, 24))
        thin = wide[:, :256]
        tall = Table(2**30, 8)
        for attempt in (lambda: pumice.matmul(wide, thin), lambda: EmbeddingStore([tall])):
            try:
                attempt()
            except MemoryError as error:
                print(error)
        print(pumice.matmul(numpy.ones(3), numpy.ones(3)))""").splitlines()
    assert said[0].endswith("the host is out of memory")
    assert said[1].startswith('table "0"')
    assert said[2] == "3.0"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
def test_a_table_too_large_for_the_gpu_is_an_error_that_passes():
    with pytest.raises(MemoryError, match='table "0"'):
        EmbeddingStore([Table(2**32, 256, placement="device")], device="cuda")
    assert EmbeddingStore([Table(4, 4)], device="cuda").weight(0).is_cuda


def test_ctrl_c_interrupts_and_leaves_the_library_usable():
    a = np.ones((600, 600))
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        any(pumice.matmul(a, a) is None for _ in range(100_000))
    signal.signal(signal.SIGINT, before)
    assert (pumice.matmul(a, a) == 600).all()


def test_a_full_disk_leaves_the_last_checkpoint():
    store = EmbeddingStore([Table(1000, 100)])
    store.save("tables.safetensors")
    saved, limits = store.weight(0).clone(), resource.getrlimit(resource.RLIMIT_FSIZE)
    store.reset_parameters()
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"tables\.safetensors.*File too large"):
            store.save(Path("tables.safetensors"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in Path().iterdir() if path.is_file()] == ["tables.safetensors"]
    store.load("tables.safetensors")
    assert torch.equal(store.weight(0), saved)


def load_in_workers(make_item):
    return list(
        torch.utils.data.DataLoader(
            range(4),
            None,
            collate_fn=make_item,
            num_workers=2,
            multiprocessing_context="fork",
            timeout=60,
        )
    )


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_data_loader_can_use_the_cpu():
    a, store = torch.ones(300, 300), EmbeddingStore([Table(4, 2)], optimizer=None)
    finished = threading.Event()

    def keep_busy():
        while not finished.is_set():
            pumice.matmul(a, a)

    def item(number):
        return pumice.matmul(a, a)[0, 0] + store(torch.tensor([[number]]))[0]

    with ThreadPoolExecutor(1) as thread:
        thread.submit(keep_busy)
        try:
            items = load_in_workers(item)
        finally:
            finished.set()
    assert torch.equal(torch.stack(items), 300 + store.weight(0))


def test_other_threads_run_during_a_call():
    a, ticks = np.ones((1500, 1500)), 0
    with ThreadPoolExecutor(1) as thread:
        started = threading.Event()
        product = thread.submit(lambda: (started.set(), pumice.matmul(a, a)))
        started.wait()
        while not product.done():
            ticks += 1
            time.sleep(0)
    assert ticks > 10


def mixed_work(seed, place, rounds):
    """Each result is checked, and one call in each round fails."""
    random = np.random.default_rng(seed)
    for _ in range(rounds):
        rows, columns = (int(n) for n in random.integers(2, 90, 2))
        a = np.ones((rows, columns), np.float32)
        assert (pumice.einsum("ij,kj,kl->il", a, a[::-1], a) == rows * columns).all()
        indices = torch.from_numpy(random.integers(rows, size=(2, 40, 3))).to(place)
        bag = EmbeddingBag(rows, columns, mode="sum", sparse=bool(seed % 2), device=place)
        pumice.matmul(bag(indices[0]), torch.ones(columns, device=place)).sum().backward()
        assert bag.weight.grad.to_dense().sum() == 120 * columns
        store = EmbeddingStore([Table(rows, columns)] * 2, learning_rate=1, device=place, std=0)
        store(indices).sum().backward()
        assert store.state_dict()["1.weight"].sum() == -120 * columns
        with pytest.raises(IndexError, match=str(rows + seed)):
            pumice.embedding_bag(np.array([[rows + seed]]), a)


class Heap(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f used g h".split()]  # noqa: SIM905


def bytes_in_use():
    """What malloc has handed out, which unlike the resident size does not wander."""
    gc.collect()
    measure = ctypes.CDLL(None).mallinfo2
    measure.restype = Heap
    heap = measure()
    return heap.mapped + heap.used


def test_mixed_work_from_eight_threads_keeps_no_memory(place):
    """PUMICE_TEST_SOAK gives the seconds. Each wave's threads are new."""
    end, sizes = time.monotonic() + float(os.environ.get("PUMICE_TEST_SOAK", "4")), []
    while len(sizes) < 8 or time.monotonic() < end:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda seed: mixed_work(seed, place, 20), range(8)))
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
        sizes.append((bytes_in_use(), sys.getallocatedblocks(), resident))
    first, last = np.array(sizes[len(sizes) // 2]), np.array(sizes[-1])
    print(f"{len(sizes)} waves; heap, Python's blocks and resident bytes: {first} to {last}")
    assert last[0] - first[0] < 2**18
    assert last[1] - first[1] < 160 * (len(sizes) // 2 - 1)  # a block for each round
