"""embedding_bag beside PyTorch's."""

import inspect

import numpy as np
import pytest
import torch
from arrays import LIBRARIES, converter, laid_out, tensor_like, to_numpy, whole_numbers
from hypothesis import given
from hypothesis import strategies as st

import pumice
import pumice.torch

theirs = torch.nn.functional.embedding_bag
ARRAYS = ("input", "weight", "offsets", "per_sample_weights")


@st.composite
def calls(draw, types=(np.float32, np.float16)):
    rows, columns = draw(st.integers(1, 9)), draw(st.sampled_from([1, 3, 8, 20, 64, 130]))
    index_type, dtype = draw(st.sampled_from([np.int32, np.int64])), draw(st.sampled_from(types))
    call = {"mode": draw(st.sampled_from(["sum", "mean", "max"]))}
    if draw(st.booleans()):
        shape = draw(st.integers(1, 5)), draw(st.integers(1, 6))
    else:
        ends = np.cumsum([0, *draw(st.lists(st.integers(0, 6), min_size=1, max_size=5))])
        call["include_last_offset"] = draw(st.booleans())
        offsets = ends if call["include_last_offset"] else ends[:-1]
        call["offsets"], shape = draw(laid_out(offsets.astype(index_type))), (ends[-1],)
    call["input"] = draw(whole_numbers(shape, index_type, 0, rows))
    call["weight"] = draw(whole_numbers((rows, columns), dtype))
    if call["mode"] == "sum" and draw(st.booleans()):
        call["per_sample_weights"] = draw(whole_numbers(shape, dtype))
    call["padding_idx"] = draw(st.none() | st.integers(-rows, rows - 1))
    return call


def converted(call, convert):
    return {name: convert(value) if name in ARRAYS else value for name, value in call.items()}


def exactly(array):
    tensor = torch.from_numpy(array.copy())
    return tensor.double() if tensor.is_floating_point() else tensor


def assert_rounded(found, expected):
    tolerance = 2 * np.finfo(found.dtype).eps
    np.testing.assert_allclose(found, to_numpy(expected), rtol=tolerance, atol=4 * tolerance)


def test_the_arguments_and_defaults_are_pytorchs():
    ours, pytorchs = (
        [(p.name, p.default, p.kind) for p in inspect.signature(function).parameters.values()]
        for function in (pumice.embedding_bag, theirs)
    )
    assert ours == pytorchs


@pytest.mark.parametrize("library", LIBRARIES)
@given(calls())
def test_bags_agree_with_pytorch(library, call):
    arguments = converted(call, converter(library))
    result = pumice.embedding_bag(**arguments)
    assert type(result) is type(arguments["weight"])
    assert result.dtype == arguments["weight"].dtype
    assert_rounded(to_numpy(result), theirs(**converted(call, exactly)))


def check_gradients(place, call, sparse):
    found = []
    for function, convert in (
        (pumice.embedding_bag, lambda a: tensor_like(a, place)),
        (theirs, exactly),
    ):
        arguments = converted(call, convert)
        inputs = [arguments[name].requires_grad_() for name in ARRAYS[1::2] if name in call]
        result = function(**arguments, sparse=sparse and function is not theirs)
        outer = torch.arange(result.numel()).reshape(result.shape[::-1]).T % 5
        found.append(torch.autograd.grad(result, inputs, outer.to(result)))
    assert found[0][0].is_sparse == sparse
    for ours, expected in zip(*found, strict=True):
        assert_rounded(to_numpy(ours.to_dense()), expected)


@given(calls(), st.booleans())
def test_gradients_agree_with_pytorch(place, call, sparse):
    check_gradients(place, call, sparse and call["mode"] != "max")


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Has the package choose the form of a sparse gradient as it does for a GPU."""
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)


@pytest.mark.usefixtures("as_on_a_gpu")
@given(calls(types=[np.float32]).filter(lambda call: call["mode"] != "max"))
def test_an_entry_for_each_index_agrees_with_pytorch(place, call):
    check_gradients(place, call | {"padding_idx": None}, sparse=True)


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("kind", ["small", "large", "bfloat16", "padded", "deterministic"])
def test_only_a_small_gradient_is_left_unsummed(place, kind, monkeypatch):
    options = {"bfloat16": {"dtype": torch.bfloat16}, "padded": {"padding_idx": 0}}.get(kind, {})
    bag = pumice.torch.EmbeddingBag(4, 2, mode="sum", sparse=True, device=place, **options)
    indices = torch.tensor([[3, 1, 3]], device=place).repeat(1, 2**16 if kind == "large" else 1)
    if kind == "deterministic":
        monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    bag(indices).sum().backward()
    assert bag.weight.grad.is_coalesced() == (kind != "small")  # optimizers are told which it is
    assert bag.weight.grad._indices().tolist() == [[3, 1, 3] if kind == "small" else [1, 3]]


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_bad_index_leaves_a_gradient_of_zeros(place):
    """On a GPU the gradient may be handed over before the index is reported."""
    indices, table = torch.tensor([[1, 2]], device=place), torch.ones(4, 2, device=place)
    pooled = pumice.embedding_bag(indices, table.requires_grad_(), sparse=True)
    indices.data[0, 1] = 4
    with pytest.raises(IndexError, match="is 4"):  # noqa: PT012
        pooled.sum().backward()
        pooled.cpu()
        pumice.check()
    assert table.grad is None or not table.grad.to_dense().any()


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_the_sparse_module_has_pytorchs_gradient_and_checks(place, mode):
    options = {"mode": mode, "sparse": True, "include_last_offset": True, "device": place}
    indices, offsets = (torch.tensor(one, device=place) for one in ([1, 2, 2, 8], [0, 1, 1, 4]))
    outer, found = torch.randn(3, 4, device=place), []
    for kind in (torch.nn.EmbeddingBag, pumice.torch.EmbeddingBag):
        bag = kind(9, 4, **options)
        found.append(torch.autograd.grad(bag(indices, offsets), bag.weight, outer)[0].to_dense())
    torch.testing.assert_close(*found)
    with pytest.raises(NotImplementedError, match="no derivative"):
        torch.autograd.grad(bag(indices, offsets).square().sum(), bag.weight, create_graph=True)
    pooled = bag(indices, offsets)
    indices.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pooled.backward(outer)
    assert bag.to("meta")(indices.to("meta"), offsets.to("meta")).shape == (3, 4)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("way", ["two uses", "two passes", "hook"])
def test_a_sparse_gradient_that_has_grown_is_still_summed(place, way):
    bag = pumice.torch.EmbeddingBag(4, 1, mode="sum", sparse=True, device=place)
    first, second = torch.tensor([[[3, 1]], [[0, 3]]], device=place)
    if way == "hook":
        more = torch.sparse_coo_tensor([[3, 0]], [[1.0], [1.0]], (4, 1), device=place)
        bag.weight.register_hook(lambda gradient: gradient + more)
    (bag(first) + (bag(second) if way == "two uses" else 0)).backward()
    if way == "two passes":
        bag(second).backward()
    summed = bag.weight.grad.coalesce()
    assert (summed.indices().tolist(), summed.values().tolist()) == ([[0, 1, 3]], [[1], [1], [2]])


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_a_gradient_can_be_scaled_by_frequency(place, mode, sparse):
    indices = torch.tensor([[4, 1, 4], [2, 4, 1]], device=place)
    weight, outer = torch.randn(6, 3, device=place, requires_grad=True), torch.randn(2, 3).to(place)
    rows = torch.nn.functional.embedding(indices, weight, scale_grad_by_freq=True)
    (expected,) = torch.autograd.grad(getattr(rows, mode)(1), weight, outer)
    bags = pumice.embedding_bag(indices, weight, mode=mode, scale_grad_by_freq=True, sparse=sparse)
    torch.testing.assert_close(torch.autograd.grad(bags, weight, outer)[0].to_dense(), expected)


@pytest.mark.parametrize("library", [name for name in LIBRARIES if name != "jax"])
@pytest.mark.parametrize("norm_type", [1, 2, 3, float("inf")])
def test_max_norm_shortens_the_rows_that_are_used(library, norm_type):
    expected = torch.randn(20, 5, generator=torch.Generator().manual_seed(1))
    indices = np.arange(12).reshape(3, 4) % 10
    weight, options = (
        converter(library)(expected.numpy().copy()),
        {"max_norm": 1.5, "norm_type": norm_type},
    )
    result = pumice.embedding_bag(converter(library)(indices), weight, **options)
    assert_rounded(to_numpy(result), theirs(torch.from_numpy(indices), expected, **options))
    assert_rounded(to_numpy(weight), expected)


def test_max_norm_leaves_a_bad_index_to_be_reported(place):
    indices, weight = torch.tensor([[1, 4]], device=place), torch.ones(4, 2, device=place)
    with pytest.raises(IndexError, match="is 4"):  # noqa: PT012
        pumice.embedding_bag(indices, weight, max_norm=1).cpu()
        pumice.check()


def test_max_norm_is_refused_for_an_immutable_array():
    convert = converter("jax")
    with pytest.raises(ValueError, match="`max_norm` changes `weight`"):
        pumice.embedding_bag(convert([[0]]), convert([[2.0]]), max_norm=1)


def test_unaligned_arrays_are_copied():
    def shifted(array):
        return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)

    table, indices = np.arange(8, dtype=np.float32).reshape(4, 2), np.array([[1, 3]])
    assert pumice.embedding_bag(shifted(indices), shifted(table)).tolist() == [[4, 5]]
    assert pumice.matmul(shifted(table), shifted(table[1])).tolist() == [3, 13, 23, 33]


def test_a_table_can_change_before_the_backward_pass():
    table = pumice.torch.EmbeddingBag(4, 2, max_norm=0.1, mode="sum")
    (table(torch.tensor([[1]])) + table(torch.tensor([[1, 2]]))).sum().backward()
    assert table.weight.grad[:, 0].tolist() == [0, 2, 1, 0]


def test_nested_tensors_are_bags():
    bags = [torch.tensor([1, 2, 3]), torch.tensor([0])]
    nested, weight = torch.nested.nested_tensor(bags, layout=torch.jagged), torch.randn(4, 2)
    expected = torch.stack([weight[bag].mean(0) for bag in bags])
    torch.testing.assert_close(pumice.embedding_bag(nested, weight), expected)
    rows = pumice.torch.Embedding.from_pretrained(weight)(nested)
    found = pumice.linear(rows, weight).unbind()
    torch.testing.assert_close(found, tuple(weight[bag] @ weight.T for bag in bags))


def test_the_module_has_pytorchs_state_and_results(place):
    options = {"mode": "max", "padding_idx": 2, "include_last_offset": True, "device": place}
    pytorchs, ours = (
        kind(9, 4, **options) for kind in (torch.nn.EmbeddingBag, pumice.torch.EmbeddingBag)
    )
    ours.load_state_dict(pytorchs.state_dict())
    bags = torch.tensor([1, 2, 2, 8], device=place), torch.tensor([0, 2, 2, 4], device=place)
    assert torch.equal(ours(*bags), pytorchs(*bags))
    assert type(ours.from_pretrained(pytorchs.weight)) is pumice.torch.EmbeddingBag


def test_a_bad_index_is_named_once(place):
    weight, bad = torch.ones(5, 2, device=place), torch.tensor([[1, 7]], device=place)

    def look_up():
        pumice.embedding_bag(bad, weight).cpu()
        pumice.check()

    with pytest.raises(IndexError, match=r"\b7\b.*\b5 rows"):
        look_up()
    assert pumice.embedding_bag(bad % 5, weight).tolist() == [[1, 1]]
    pumice.check()


TABLE, FLAT, STARTS = np.ones((5, 2), np.float32), np.array([1, 2, 3]), np.array([0, 1])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"offsets": np.array([0, 4])}, IndexError, "offset"),
        ({"input": -FLAT}, IndexError, "-1"),
        ({"offsets": None}, ValueError, "two axes and no `offsets`"),
        ({"offsets": STARTS[:0], "include_last_offset": True}, ValueError, "at least one entry"),
        ({"input": [1, 2]}, TypeError, "not a <class 'list'>"),
        ({"input": FLAT.astype(np.int16)}, TypeError, "`input` must be int32 or int64, not int16"),
        ({"weight": TABLE.astype(int)}, TypeError, "`weight` must be float.*, not int64"),
        ({"offsets": STARTS + 1}, IndexError, r"offsets\[0\] is 1"),
        ({"weight": TABLE[0]}, ValueError, "`weight` must have two axes, not 1"),
        ({"weight": None}, TypeError, "not a <class 'NoneType'>"),
        ({"mode": "none"}, ValueError, "sum, mean or max"),
        ({"mode": "max", "sparse": True}, ValueError, "max pooling"),
        ({"padding_idx": 5}, ValueError, "`weight` has 5 rows"),
        ({"per_sample_weights": TABLE}, NotImplementedError, "sum pooling only"),
        ({"per_sample_weights": TABLE, "mode": "sum"}, ValueError, r"shape \(5, 2\)"),
    ],
)
def test_wrong_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        pumice.embedding_bag(**{"input": FLAT, "weight": TABLE, "offsets": STARTS, **change})


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("bags", "length", "columns"), [(0, 2, 3), (2, 0, 3), (2, 2, 0)])
def test_nothing_gives_zeros(bags, length, columns, sparse):
    weight = torch.ones(4, columns, requires_grad=True)
    result = pumice.embedding_bag(
        torch.ones(bags, length, dtype=torch.int64), weight, sparse=sparse
    )
    assert torch.equal(result, torch.zeros(bags, columns))
    result.sum().backward()
    assert torch.equal(weight.grad.to_dense(), torch.zeros(4, columns))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("width", [2, 6, 33, 64])
def test_a_lookup_copies_every_half_exactly(dtype, width):
    """The CPU moves them in pairs, and some pairs would be signalling NaNs if they were floats."""
    values = torch.arange(-(2**15), 2**15).short().view(dtype)
    table = values[~values.isnan()].repeat_interleave(width).view(-1, width)
    indices = torch.arange(len(table)).flip(0)
    found = pumice.torch.Embedding.from_pretrained(table)(indices)
    assert torch.equal(found.view(torch.int16), table[indices].view(torch.int16))
