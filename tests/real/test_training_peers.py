"""Training and quantized rows, beside PyTorch and FBGEMM. `make test-real` runs these."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import BUILD, data_file, pumice, ratings_as_bags, run, save

from pumice.torch import EmbeddingStore, Table

WIDTH, RATE = 24, 0.05


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(1)


@pytest.fixture
def fbgemm():
    return pytest.importorskip("fbgemm_gpu")


@pytest.fixture(params=["random", "real"])
def bags(request):
    """Indices, offsets and weights."""
    if request.param == "real":
        movies, offsets, ratings = map(torch.from_numpy, ratings_as_bags())
        return movies, offsets, ratings / 10
    generator = torch.Generator().manual_seed(2)
    offsets = torch.randint(30, (401,), generator=generator).cumsum(0)
    offsets -= offsets[0].item()
    count = offsets[-1].item()
    indices = torch.randint(700, (count,), generator=generator)
    return indices, offsets, torch.rand(count, generator=generator)


@pytest.fixture
def our_steps(device, monkeypatch):
    """A thread chooses among the CPU's devices at its first call, so the steps get a new one."""
    if device.startswith("hip"):
        pytest.skip("these tests pass CUDA's or the CPU's tensors")
    monkeypatch.setenv("PUMICE_DEVICE", device)
    place = "cpu" if device.startswith("cpu") else device
    with ThreadPoolExecutor(1) as thread:
        yield lambda *arguments: thread.submit(store_steps, place, *arguments).result()


def store_steps(place, table, bags, gradients, optimizer):
    """The table after a step for each gradient, and the last step's output and weight gradients."""
    indices, offsets, weights = (tensor.to(place) for tensor in bags)
    tables = [Table(*table.shape)]
    store = EmbeddingStore(tables, optimizer=optimizer, learning_rate=RATE, device=place)
    store.weight(0).copy_(table)
    for gradient in gradients.to(place):
        scales = weights.clone().requires_grad_()
        output = store(indices, offsets, scales)
        output.backward(gradient)
    return store.weight(0).cpu(), output.detach().cpu(), scales.grad.cpu()


def problem_for(bags):
    indices, offsets, _ = bags
    return torch.randn(indices.max() + 1, WIDTH), torch.rand(3, len(offsets) - 1, WIDTH) + 0.1


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
def test_steps_agree_with_pytorch(our_steps, bags, optimizer):
    table, gradients = problem_for(bags)
    found = our_steps(table, bags, gradients, optimizer)
    indices, offsets, weights = bags
    table = table.double().requires_grad_()
    stepper = (
        torch.optim.SGD([table], RATE)
        if optimizer == "sgd"
        else torch.optim.Adagrad([table], RATE, eps=1e-8)
    )
    for gradient in gradients:
        scales = weights.double().requires_grad_()
        output = torch.nn.functional.embedding_bag(
            indices, table, offsets[:-1], mode="sum", per_sample_weights=scales
        )
        stepper.zero_grad()
        output.backward(gradient.double())
        stepper.step()
    expected = [tensor.detach().float() for tensor in (table, output, scales.grad)]
    torch.testing.assert_close(list(found), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("optimizer", "name"),
    [
        ("sgd", "EXACT_SGD"),
        ("adagrad", "EXACT_ADAGRAD"),
        ("rowwise_adagrad", "EXACT_ROWWISE_ADAGRAD"),
    ],
)
def test_steps_agree_with_fbgemm(our_steps, fbgemm, bags, optimizer, name):
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe  # noqa: PLC0415

    table, gradients = problem_for(bags)
    found = our_steps(table, bags, gradients, optimizer)
    module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(len(table), WIDTH, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)],
        optimizer=tbe.OptimType[name],
        learning_rate=RATE,
    )
    theirs = module.split_embedding_weights()[0].copy_(table)
    for gradient in gradients:
        scales = bags[2].clone().requires_grad_()
        output = module(bags[0], bags[1], scales)
        output.backward(gradient)
    torch.testing.assert_close(
        list(found), [theirs, output.detach(), scales.grad], rtol=1e-3, atol=1e-3
    )


def fbgemm_rows(values, quantization):
    if quantization == "int8_fused":
        return torch.ops.fbgemm.FloatToFused8BitRowwiseQuantized(values)
    if quantization == "int4_fused":
        return torch.ops.fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(values, 4)
    from fbgemm_gpu.tbe.utils import quantize  # noqa: PLC0415

    kind = quantize.SparseType.INT8 if quantization == "int8_tbe" else quantize.SparseType.INT4
    codes, scaling = quantize.quantize_embs(values, kind)
    return torch.cat([scaling, codes], 1)


def peers_bags(rows, quantization, bags):
    indices, offsets, weights = bags
    if quantization in ("int8_fused", "int4_fused"):
        ops = torch.ops.quantized
        pool = (
            ops.embedding_bag_byte_rowwise_offsets
            if quantization == "int8_fused"
            else ops.embedding_bag_4bit_rowwise_offsets
        )
        return pool(rows, indices, offsets, per_sample_weights=weights, include_last_offset=True)
    from fbgemm_gpu import split_table_batched_embeddings_ops_inference as tbe  # noqa: PLC0415

    kind = tbe.SparseType.INT8 if quantization == "int8_tbe" else tbe.SparseType.INT4
    module = tbe.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", len(rows), WIDTH, kind, tbe.EmbeddingLocation.HOST)],
        device="cpu",
        output_dtype=tbe.SparseType.FP32,
    )
    module.initialize_weights()
    module.split_embedding_weights(split_scale_shifts=False)[0][0].copy_(rows)
    return module(indices.int(), offsets.int(), weights)


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("quantization", ["int8_fused", "int4_fused", "int8_tbe", "int4_tbe"])
def test_quantized_bytes_and_bags_agree_with_fbgemm(device, fbgemm, bags, quantization):
    values, _ = problem_for(bags)
    values *= 10 ** torch.linspace(-9, 1, len(values))[:, None]
    values[::17] = values[::17, :1]
    expected = fbgemm_rows(values, quantization)
    table = save("values", values.numpy())
    pumice("quantize", table, "--format", quantization, "-o", "rows.npy", "--device", device)
    assert np.array_equal(np.load("rows.npy"), expected.numpy())
    arguments = ["--table", "rows.npy", "--quantized", quantization, "--device", device]
    for name, tensor in zip(("indices", "offsets", "weights"), bags, strict=True):
        arguments += [f"--{name}", save(name, tensor.numpy())]
    pumice("embed", *arguments, "-o", "output.npy")
    output = torch.from_numpy(np.load("output.npy"))
    torch.testing.assert_close(
        output, peers_bags(expected, quantization, bags), rtol=1e-4, atol=1e-3
    )


def held_out_error_in_pytorch(path):
    """examples/train.c's model in f32, with PyTorch's own random numbers."""
    table = torch.from_numpy(np.loadtxt(path.read_text().replace("::", " ").splitlines())[:, :3])
    users, movies = (table[:, i].unique(return_inverse=True)[1] for i in range(2))
    held_out = torch.arange(len(table)) % 10 == 9
    stars = (table[:, 2] - table[~held_out, 2].mean()).float()
    blank = int(movies.max()) + 1
    histories = [[] for _ in range(users.max() + 1)]
    for user, movie in zip(users[~held_out].tolist(), movies[~held_out].tolist(), strict=True):
        histories[user].append(movie)
    histories = torch.tensor([(rated + [blank] * 8)[:8] for rated in histories])
    tables = [(torch.rand(len(histories), 16) - 0.5) / 8, *torch.zeros(2, blank + 1, 16)]
    tables = [rows.clone().requires_grad_() for rows in tables]
    states = [torch.zeros(len(rows), 1) for rows in tables]

    def errors(chosen):
        history = torch.nn.functional.embedding_bag(
            histories[users[chosen]], tables[2], padding_idx=blank
        )
        u, m = tables[0][users[chosen]] + history, tables[1][movies[chosen]]
        return u[:, 0] + m[:, 0] + (u * m)[:, 1:].sum(1) - stars[chosen]

    training = (~held_out).nonzero().flatten()
    for chosen in training[torch.randperm(len(training))].split(512) * 4:
        gradients = torch.autograd.grad(errors(chosen).square().sum() / 2, tables)
        for rows, state, gradient in zip(tables, states, gradients, strict=True):
            state.add_(gradient.square().mean(1, keepdim=True))
            rows.data -= 0.04 * gradient / (state.sqrt() + 1e-8)
    return errors(held_out).square().mean().sqrt().item()


def test_the_example_learns_as_pytorch_does(device):
    if device.startswith("cpu:"):
        pytest.skip("emulated waves are too slow for it")
    torch.manual_seed(1)
    path = data_file("clicks/movietweetings_100k_ratings.dat")
    said = run(BUILD / "examples" / "train", path, env={"PUMICE_DEVICE": device}).stdout
    ours, theirs = (
        float(re.findall(r"held out (\d\.\d+)", said)[-1]),
        held_out_error_in_pytorch(path),
    )
    print(f"held-out error: {ours:.4f}, and in PyTorch {theirs:.4f}")
    assert ours == pytest.approx(theirs, abs=0.01)
