"""A store beside the files that PyTorch and the safetensors library write."""

import copy
import json
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from support import pumice, refusal, save

from pumice.torch import EmbeddingStore, Table

safetensors = pytest.importorskip("safetensors.torch")
load_file, save_file = safetensors.load_file, safetensors.save_file

TABLES = {"a": Table(6, 3, torch.bfloat16), "a.weight": Table(4, 3)}


def trained(optimizer, place="cpu"):
    store = EmbeddingStore(TABLES, optimizer=optimizer, device=place)
    store(torch.tensor([[1, 2], [0, 3]], device=place)).square().sum().backward()
    return store


def assert_same(store, other):
    torch.testing.assert_close(store.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("optimizer", ["sgd", "rowwise_adagrad", "adam"])
def test_a_file_made_from_the_state_dict_loads(place, optimizer):
    store, fresh = trained(optimizer, place), trained(optimizer, place)
    save_file(store.state_dict(), "state.safetensors")
    fresh.load("state.safetensors")
    assert_same(fresh, store)


def test_a_sharded_state_dict_loads():
    store = trained("adam")
    places = {key: f"{number % 3}.safetensors" for number, key in enumerate(store.state_dict())}
    Path("model").mkdir()
    for name in set(places.values()):
        shard = {key: value for key, value in store.state_dict().items() if places[key] == name}
        save_file(shard, f"model/{name}")
    Path("model/model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    for path in "model", "model/model.safetensors.index.json":
        fresh = trained("adam")
        fresh.load(path)
        assert_same(fresh, store)


def test_the_library_and_the_command_read_a_quantized_checkpoint():
    store = EmbeddingStore({"words": Table(4, 5)}).quantized("int4")
    store.save("served")
    assert torch.equal(load_file("served")["words"], store.weight("words"))
    pumice("embed", "--table", "served", "--indices", save("i", [[1, 2]]), "-o", "out.npy")
    assert np.load("out.npy").tolist() == store(*map(torch.tensor, ([1, 2], [0, 2]))).tolist()
    wider = EmbeddingStore({"words": Table(4, 6)}).quantized("int4")
    with pytest.raises(OSError, match="has 5 columns, and the store's has 6"):
        wider.load("served")


def test_the_advice_for_pytorchs_file_works():
    store, fresh = trained("sgd"), trained("sgd")
    torch.save(store.state_dict(), "state.pt")
    with pytest.raises(OSError, match="convert it in Python") as caught:
        fresh.load("state.pt")
    advice = 'safetensors.torch.save_file(torch.load(IN), "OUT.safetensors")'
    assert advice in str(caught.value)
    assert advice in refusal("gemm", "state.pt:a", "state.pt:a", "-o", "out.npy")
    save_file(torch.load("state.pt"), "OUT.safetensors")
    fresh.load("OUT.safetensors")
    assert_same(fresh, store)


def test_each_failure_has_pythons_exception():
    store = trained("sgd")
    with pytest.raises(FileNotFoundError, match="cannot read absent"):
        store.load("absent")
    with pytest.raises(FileNotFoundError, match="cannot write absent/saved"):
        store.save("absent/saved")
    with pytest.raises(IsADirectoryError):
        store.save(".")
    Path("kept").touch(0o444)
    with pytest.raises(PermissionError, match="write-protected"):
        store.save("kept")

    save_file({**store.state_dict(), "head": torch.ones(2)}, "model.safetensors")
    store.load("model.safetensors")
    with pytest.raises(FileExistsError, match="is not a checkpoint"):
        store.save("model.safetensors")
    assert "head" in load_file("model.safetensors")


def test_a_save_beside_a_training_thread_is_whole(place):
    """Each step adds 1 to every value."""
    store = EmbeddingStore([Table(4096, 32)] * 2, learning_rate=-1, std=0, device=place)
    twin, stops = copy.deepcopy(store), threading.Event()
    stepped, everything = threading.Semaphore(0), torch.arange(4096, device=place).repeat(2, 1)

    def train():
        while not stops.is_set():
            store(everything).sum().backward()
            stepped.release()

    thread = threading.Thread(target=train)
    thread.start()
    try:
        for _ in range(10):
            assert stepped.acquire(timeout=60)
            store.save("saved")
            twin.load("saved")
            (step,) = torch.cat([twin.weight(0), twin.weight(1)]).unique()
            assert step > 0
    finally:
        stops.set()
        thread.join()
