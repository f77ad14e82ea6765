"""matmul and einsum beside NumPy's, and their gradients beside PyTorch's."""

import numpy as np
import pytest
import torch
from arrays import LIBRARIES, converter, tensor_like, to_numpy, whole_numbers
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import pumice
import pumice.torch
from pumice._equations import next_pair

TYPES = st.sampled_from([np.float16, np.float32, np.float64])


@st.composite
def matmul_operands(draw, types=TYPES):
    shapes = mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=5)
    shapes = draw(shapes).input_shapes
    if draw(st.booleans()):
        m, n, k = (draw(st.integers(1, 70)) for _ in "mnk")
        shapes = (m, k), (k, n)
    dtype = draw(types)
    return [draw(whole_numbers(shape, dtype)) for shape in shapes]


@st.composite
def einsum_cases(draw, types=TYPES):
    sizes = {letter: draw(st.sampled_from([2, 3, 4, 1])) for letter in "abcdE"}
    dots, dtype = draw(st.lists(st.integers(1, 3), max_size=2)), draw(types)
    terms, arrays = [], []
    for _ in range(draw(st.sampled_from([2, 2, 1, 3, 4]))):
        term = draw(st.text(list(sizes), max_size=3))
        own = {letter: draw(st.sampled_from([size] * 4 + [1])) for letter, size in sizes.items()}
        shape = [own[letter] for letter in term]
        if draw(st.booleans()):
            at = draw(st.integers(0, len(term)))
            shape[at:at] = dots[draw(st.integers(0, len(dots))) :]
            term = f"{term[:at]}...{term[at:]}"
        terms.append(term)
        arrays.append(draw(whole_numbers(shape, dtype, -1, 2)))
    equation = ", ".join(terms)
    if draw(st.booleans()):
        letters = draw(st.permutations(sorted(set(equation) & set(sizes))))
        equation += "->..." + "".join(letters[: draw(st.integers(0, len(letters)))])
    return equation, arrays


def check(library, ours, numpys, operands):
    arrays = list(map(converter(library), operands))
    result = ours(*arrays)
    assert type(result) is type(arrays[0])
    assert result.dtype == arrays[0].dtype
    expected = numpys(*(operand.astype(np.float64) for operand in operands))
    assert result.shape == expected.shape
    np.testing.assert_array_equal(to_numpy(result), expected)


@pytest.mark.parametrize("library", LIBRARIES)
@given(matmul_operands())
def test_matmul_agrees_with_numpy(library, operands):
    check(library, pumice.matmul, np.matmul, operands)


@pytest.mark.parametrize("library", LIBRARIES)
@given(einsum_cases())
def test_einsum_agrees_with_numpy(library, case):
    equation, operands = case
    check(
        library,
        lambda *arrays: pumice.einsum(equation, *arrays),
        lambda *arrays: np.einsum(equation, *arrays),
        operands,
    )


def check_gradients(place, ours, theirs, operands):
    found = []
    for function in (ours, theirs):
        tensors = [tensor_like(operand, place).requires_grad_() for operand in operands]
        result = function(*tensors)
        outer = torch.arange(result.numel(), device=place).reshape(result.shape) % 5
        found.append(torch.autograd.grad(result, tensors, outer.to(result.dtype)))
    torch.testing.assert_close(*found, rtol=0, atol=0)


@given(matmul_operands(st.just(np.float32)))
def test_matmuls_gradients_agree_with_pytorch(place, operands):
    check_gradients(place, pumice.matmul, torch.matmul, operands)


@settings(max_examples=300)
@given(einsum_cases(st.just(np.float64)))
def test_einsums_gradients_agree_with_pytorch(place, case):
    equation, operands = case
    check_gradients(
        place,
        lambda *tensors: pumice.einsum(equation, *tensors),
        lambda *tensors: torch.einsum(equation, *tensors),
        operands,
    )


def test_gradients_have_gradients():
    a, b = (torch.randn(2, 3, 3, dtype=torch.float64, requires_grad=True) for _ in "ab")
    assert torch.autograd.gradgradcheck(lambda a, b: pumice.einsum("bii,bij->j", a, b), (a, b))


def test_a_sum_has_a_gradient_after_one_in_inference_mode():
    pumice.torch._products.kept_one.cache_clear()
    with torch.inference_mode():
        assert pumice.einsum("ij->", torch.ones(2, 3)) == 6
    x = torch.ones(2, 3, requires_grad=True)
    pumice.einsum("ij->", x).backward()
    assert torch.equal(x.grad, torch.ones(2, 3))


def test_bfloat16_is_summed_in_float32(place):
    ones = torch.ones(4096, dtype=torch.bfloat16, device=place)
    assert pumice.matmul(ones, ones).item() == 4096


def test_broadcast_byte_swapped_and_mapped_arrays_work():
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.save("values.npy", values)
    fields = np.zeros((2, 3), "i1,f4")
    fields["f1"] = values
    forms = [values.astype(">f4"), np.load("values.npy", mmap_mode="r"), fields["f1"]]
    for form in [*forms, np.broadcast_to(values[1], (2, 3))]:
        np.testing.assert_array_equal(pumice.matmul(form, values.T), form @ values.T)


def test_a_negated_view_is_negated():
    minus_ones = torch.full((2, 2), 1j).conj().imag
    assert pumice.matmul(torch.eye(2), minus_ones).tolist() == [[-1, -1], [-1, -1]]


X = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (X, X, ValueError, "`a` has 3 columns, and `b` 2 rows"),
        (X[:, :1], X, ValueError, "`a` has 1 columns, and `b` 2 rows"),
        (X, np.ones((), np.float32), ValueError, "`b` has no axes"),
        (X, X.T.astype(float), TypeError, "not float32 and float64"),
        (X.astype(int), X.T.astype(int), TypeError, "not int64 and int64"),
        (X.astype(complex), X.T, TypeError, "complex128"),
        (X.astype(object), X.T, TypeError, "object"),
        (X.tolist(), X.T, TypeError, "not a <class 'list'>"),
        (X, torch.ones(3, 2), TypeError, "`b` is a <class 'torch.Tensor'>"),
        (torch.ones(3, 2), X, TypeError, "`b` is a <class 'numpy.ndarray'>"),
        (np.ones((2, 1, 1)), np.ones((3, 1, 1)), ValueError, "has the sizes 2 and 3"),
    ],
)
def test_wrong_operands_are_named(a, b, error, message):
    with pytest.raises(error, match=message):
        pumice.matmul(a, b)


@pytest.mark.parametrize(
    ("equation", "count", "message"),
    [
        ("ij,jk", 2, '"j" has the sizes 3 and 2'),
        ("ij,ij->k", 2, "which neither operand has"),
        ("ij,ij", 3, "is for 2 operands, not 3"),
        ("ij", 0, "is for 1 operands, not 0"),
        ("i", 1, "does not fit operand 0"),
        ("i?", 1, "does not fit operand 0"),
        ("ijk...", 1, "does not fit operand 0"),
        ("i...->i", 1, r'needs "\.\.\."'),
        ("ij,ij,ij->ii", 3, '"i" twice'),
    ],
)
def test_wrong_equations_are_named(equation, count, message):
    with pytest.raises(ValueError, match=message):
        pumice.einsum(equation, *[X] * count)


def test_a_chain_is_taken_in_a_cheap_order():
    tall = np.ones((1_000_000, 1), np.float32)  # the first two would make 4 TB
    assert (pumice.einsum("ij,jk,kl->il", tall, tall.T, tall) == 1e6).all()


@pytest.mark.parametrize("library", LIBRARIES)
@given(st.data(), st.lists(st.integers(0, 4), min_size=2, max_size=4), st.sampled_from([0, 1, 2]))
def test_linear_agrees_with_numpy(library, data, sizes, bias_rank):
    *batch, columns = sizes
    shapes = [batch, (columns, batch[-1]), *[(), [(columns,)], [(*batch[:-1], 1)]][bias_rank]]
    x, weight, *bias = (data.draw(whole_numbers(shape, np.float32)) for shape in shapes)
    found = pumice.linear(*map(converter(library), (x, weight, *bias)))
    np.testing.assert_array_equal(to_numpy(found), sum(bias, x @ weight.T))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_row_can_be_made_independent_of_its_batch(place, dtype):
    layer = pumice.torch.Linear(4096, 48, device=place, dtype=dtype, batch_invariant=True)
    x, other = torch.randn(70, 4096).to(place, dtype), torch.randn(48, 300).to(place, dtype)
    for function in (
        layer,
        lambda x: pumice.matmul(x, layer.weight.T, batch_invariant=True),
        lambda x: pumice.einsum("bi,ji,jk->bk", x, layer.weight, other, batch_invariant=True),
    ):
        assert torch.equal(function(x[3:4]), function(x)[3:4])


def test_many_operands_are_ordered_by_work_and_not_by_the_first_result():
    # AB is the smaller result, but it takes 100 times the work of BC.
    sizes = {"i": 1000, "j": 100_000, "k": 100, "l": 2}
    assert next_pair(["ij", "jk", "kl"], "il", sizes) == (1, 2, "jl")
