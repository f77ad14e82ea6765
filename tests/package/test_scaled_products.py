"""8-bit products, expert groups and complex products, beside ordinary products in float64.

Values are small whole numbers and scales are powers of two, so every result is exact.
"""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import pumice
import pumice.torch

F16, BF16, F32, F64, INT8 = torch.half, torch.bfloat16, torch.float, torch.double, torch.int8
FP8_NAMES = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ = FP8 = [getattr(torch, name) for name in FP8_NAMES]
M, N, K = 131, 150, 300  # each ends in part of a block


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def values(place, dtype, *shape, transposed=False):
    if transposed:
        return values(place, dtype, *shape[:-2], shape[-1], shape[-2]).mT
    parts = torch.randint(-3, 4, (2, *shape)).float()
    return (torch.complex(*parts) if dtype.is_complex else parts[0]).to(dtype).to(place)


def scales(place, *shape):
    return (2.0 ** torch.randint(-2, 2, shape)).to(place)


def scaled(operand, scale):
    """In float64. The scale has the operand's axes, or none."""
    if scale is None:
        return operand.double()
    for axis in (-2, -1)[: scale.ndim]:
        if scale.shape[axis] not in (1, operand.shape[axis]):
            scale = scale.index_select(
                axis, torch.arange(operand.shape[axis]).to(scale.device) // 128
            )
    return operand.double() * scale


def assert_same(found, expected, dtype=None):
    torch.testing.assert_close(
        found, expected.to(dtype or found.dtype), rtol=0, atol=0, equal_nan=True
    )


def assert_same_gradients(found, expected, leaves):
    outer = values(found.device, found.dtype, *found.shape)
    ours = torch.autograd.grad(found, leaves, outer)
    theirs = torch.autograd.grad(expected, leaves, outer.to(expected.dtype))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


# ---- The fp8 formats ----


@pytest.mark.parametrize("other", ["the same", F16, BF16], ids=str)
@pytest.mark.parametrize("dtype", FP8, ids=str)
def test_all_256_codes_have_pytorchs_values(place, dtype, other):
    """Each code is alone in its row, as zero times an infinity or a NaN would spoil the others."""
    codes = torch.zeros(256, 32, dtype=torch.uint8)
    codes[range(256), torch.arange(256) % 32] = torch.arange(256, dtype=torch.uint8)
    expected = torch.arange(256, dtype=torch.uint8).view(dtype).float().to(place)
    codes = codes.view(dtype).to(place)
    for lines in (1, 80):  # decoding has kernels of its own
        ones = torch.ones(lines, 32).to(dtype if other == "the same" else other).to(place)
        as_a = pumice.scaled_matmul(codes, ones.T, None, None, out_dtype=F32)
        as_b = pumice.scaled_matmul(ones, codes.T, None, None, out_dtype=F32)
        assert_same(as_a.T, expected.expand(lines, 256))
        assert_same(as_b, expected.expand(lines, 256))


@pytest.mark.parametrize("library", ["numpy", "jax.numpy"])
@pytest.mark.parametrize("name", FP8_NAMES)
def test_all_256_codes_have_the_values_of_ml_dtypes(library, name):
    ml_dtypes, convert = pytest.importorskip("ml_dtypes"), pytest.importorskip(library).asarray
    codes = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, name)).reshape(256, 1)
    one, half = np.ones((1, 1), codes.dtype), np.array(0.5, np.float32)
    found = pumice.scaled_matmul(
        *map(convert, (codes, one, half, half)), out_dtype=ml_dtypes.bfloat16
    )
    assert found.dtype == ml_dtypes.bfloat16
    np.testing.assert_array_equal(np.asarray(found, np.float32), codes.astype(np.float32) / 4)


def test_a_long_fp8_sum_keeps_its_small_terms(place):
    """Hopper's own sums keep about 14 bits, and would drop every term after the first."""
    a = torch.full((64, 8192), 2.0**-6)
    a[:, 0] = 448
    a, b = a.to(E4M3).to(place), torch.ones(64, 8192).to(E4M3).to(place).T
    found = pumice.scaled_matmul(a, b, None, None)
    torch.testing.assert_close(found, torch.full_like(found, 448 + 8191 / 64), rtol=0, atol=2.5)


# ---- Scales ----

SCALINGS = {  # the shapes of the two scales
    "tensor": ((), ()),
    "row": ((M, 1), (1, N)),
    "tensor and row": ((1, 1), (1, N)),
    "1x128 and 128x128": ((M, 3), (3, 2)),
    "128x128 and 1x128": ((2, 3), (3, N)),
    "1x128 and 1x128": ((M, 3), (3, N)),
}
PAIRS = [(E4M3, E4M3), (E5M2, E4M3), (E4M3_FNUZ, E5M2_FNUZ), (INT8, INT8)]
PAIRS += [(BF16, INT8), (F16, E4M3), (E4M3, BF16)]


def scaled_operands(place, types, scaling, layout=(False, True)):
    a = values(place, types[0], M, K, transposed=layout[0])
    b = values(place, types[1], K, N, transposed=layout[1])
    a_scale, b_scale = (
        scales(place, *shape) if dtype.itemsize == 1 else None
        for dtype, shape in zip(types, SCALINGS[scaling], strict=True)
    )
    return a, b, a_scale, b_scale


@pytest.mark.parametrize("types", PAIRS, ids=str)
@pytest.mark.parametrize("scaling", SCALINGS)
def test_scaled_matmul_agrees_with_float64(place, types, scaling):
    number = PAIRS.index(types) + list(SCALINGS).index(scaling)
    for layout in [(False, True), [(False, False), (True, False), (True, True)][number % 3]]:
        a, b, *given = scaled_operands(place, types, scaling, layout)
        if number % 2:  # as cuBLAS wants them
            given = [s.mT.contiguous().mT if s is not None and s.ndim else s for s in given]
        choices = [F32, *([one for one in types if one.itemsize == 2] or [BF16, F16])]
        dtype = choices[number // 2 % len(choices)]
        bias = values(place, dtype, N)
        found = pumice.scaled_matmul(a, b, *given, bias, out_dtype=dtype)
        assert_same(found, scaled(a, given[0]) @ scaled(b, given[1]) + bias, dtype)


def test_it_agrees_with_scaled_mm(place):
    if place == "cuda" and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("only on Hopper does PyTorch have each kind of scale")
    a, b = values(place, E4M3, 256, 512), values(place, E4M3, 512, 384, transposed=True)
    kinds = [(scales(place), scales(place))]
    if place == "cuda":
        kinds.append((scales(place, 256, 1), scales(place, 1, 384)))
        kinds.append((scales(place, 4, 256).T, scales(place, 3, 4).T))
    for pair in kinds:
        expected = torch._scaled_mm(a, b, *pair, out_dtype=BF16)
        assert_same(pumice.scaled_matmul(a, b, *pair, out_dtype=BF16), expected)


def test_scales_may_be_vectors_with_any_strides(place):
    a, b = values(place, INT8, 5, 40), values(place, INT8, 40, 14)[:, ::2]
    a_scale, b_scale = scales(place, 15)[::3], scales(place, 1).expand(7)
    expected = a.double() * a_scale[:, None] @ b.double() * b_scale
    assert_same(pumice.scaled_matmul(a, b, a_scale, b_scale), expected, F32)


@pytest.mark.parametrize(("m", "n", "k"), [(0, 3, 4), (3, 0, 4), (3, 4, 0)])
def test_empty_operands(place, m, n, k):
    a, b = values(place, E4M3, m, k), values(place, E4M3, k, n)
    for blocks in (1, math.ceil(k / 128)):
        found = pumice.scaled_matmul(a, b, scales(place, m, blocks), scales(place, blocks, n))
        assert_same(found, torch.zeros(m, n, device=place))


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("types", [(INT8, INT8), (F16, E4M3)], ids=str)
def test_activations_scales_and_bias_have_gradients(place, types, scaling):
    a, b, a_scale, b_scale = scaled_operands(place, types, scaling)
    bias = values(place, F32, N)
    leaves = [one.requires_grad_() for one in (a if a_scale is None else a_scale, b_scale, bias)]
    found = pumice.scaled_matmul(a, b, a_scale, b_scale, bias, out_dtype=F32)
    wide = [None if scale is None else scale.double() for scale in (a_scale, b_scale)]
    assert_same_gradients(found, scaled(a, wide[0]) @ scaled(b, wide[1]) + bias, leaves)


def test_autocast_narrows_the_activations(place):
    x, b, bias = values(place, F32, 3, 8), values(place, INT8, 8, 5), values(place, F32, 5)
    with torch.autocast(place, BF16):
        found = pumice.scaled_matmul(x, b, None, None, bias)
    assert_same(found, x @ b.float() + bias, BF16)


# ---- int8 into int32 ----


@pytest.mark.parametrize(
    "shapes",
    [((70, 2050), (2050, 9)), ((5,), (5,)), ((5,), (2, 5, 3)), ((2, 3, 4, 5), (5,)),
     ((2, 3, 4, 5), (2, 3, 5, 6)), ((2, 4, 5), (1, 5, 6)), ((4, 0), (0, 3))],
    ids=str,
)  # fmt: skip
def test_int8_sums_are_exact(place, shapes):
    """The first case's are too large for float32 to hold."""
    a, b = (np.random.default_rng(0).integers(-128, -100, shape, np.int8) for shape in shapes)
    expected = np.matmul(a, b, dtype=np.int32)
    found = pumice.matmul(torch.tensor(a).to(place), torch.tensor(b).to(place))
    assert_same(found.cpu(), torch.tensor(expected), torch.int32)
    backwards = pumice.matmul(a[..., ::-1], np.flip(b, max(b.ndim - 2, 0)))
    np.testing.assert_array_equal(backwards, expected, strict=True)


# ---- Groups ----

ENDS = [0, 37, 37, 170, 171]  # the divided axis has 180, so some of it is in no group
GROUPS = len(ENDS)
FORMS = {
    "m": ((180, 40), (GROUPS, 40, 24)),
    "k": ((24, 180), (180, 40)),
    "n": ((GROUPS, 24, 40), (40, 180)),
    "none": ((GROUPS, 24, 40), (GROUPS, 40, 16)),
}


def ends_for(place, form):
    return None if form == "none" else torch.tensor(ENDS, dtype=torch.int32, device=place)


def by_loop(form, a, b, ends=ENDS):
    spans = [slice(*pair) for pair in itertools.pairwise([0, *ends])]
    if form == "k":
        return torch.stack([a[:, span] @ b[span] for span in spans])
    if form == "n":
        return by_loop("m", b.mT, a.mT, ends).mT
    if form == "m":
        rest = a.new_zeros(len(a) - ends[-1], b.shape[-1])
        return torch.cat([*(a[span] @ own for span, own in zip(spans, b, strict=True)), rest])
    return a @ b


@pytest.mark.parametrize("dtype", [BF16, F16, F32, F64], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_groups_and_their_gradients_agree_with_a_loop(place, form, dtype):
    for layout in itertools.product((False, True), repeat=2):
        a, b = (
            values(place, dtype, *shape, transposed=transposed).requires_grad_()
            for shape, transposed in zip(FORMS[form], layout, strict=True)
        )
        found = pumice.grouped_matmul(a, b, ends_for(place, form))
        expected = by_loop(form, a.double(), b.double())
        assert_same(found, expected, dtype)
        assert_same_gradients(found, expected, (a, b))


@pytest.mark.parametrize("form", ["m", "k", "n"])
def test_it_agrees_with_grouped_mm(place, form):
    a, b = (values(place, BF16, *(176 if n == 180 else n for n in shape)) for shape in FORMS[form])
    ends = torch.tensor([16, 48, 56, 160, 176], dtype=torch.int32, device=place)
    assert_same(pumice.grouped_matmul(a, b, ends), torch._grouped_mm(a, b, ends))


@pytest.mark.parametrize("dtype", [E4M3, INT8], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_groups_take_scales_as_scaled_grouped_mm_does(place, form, dtype):
    a, b = (
        values(place, dtype, *FORMS[form][0]),
        values(place, dtype, *FORMS[form][1], transposed=True),
    )
    a_scale, b_scale = scales(place, *a.shape[:-1]), scales(place, *b.mT.shape[:-1])
    if form == "k":
        a_scale, b_scale = scales(place, GROUPS, 24, 1), scales(place, GROUPS, 1, 40)
        expected = by_loop(form, a.double(), b.double()) * a_scale * b_scale
        a_scale, b_scale = a_scale.flatten(), b_scale.flatten()
    else:
        a_scale.requires_grad_(), b_scale.requires_grad_()
        expected = by_loop(form, scaled(a, a_scale[..., None]), scaled(b, b_scale[..., None, :]))
    found = pumice.grouped_matmul(a, b, ends_for(place, form), a_scale, b_scale)
    assert_same(found, expected, F32)
    if form != "k":
        assert_same_gradients(found, expected, (a_scale, b_scale))


@pytest.mark.parametrize("b_shape", [(), (GROUPS, 1, 1), (GROUPS, 3, 2)], ids=str)
@pytest.mark.parametrize("a_type", [E4M3, BF16], ids=str)
def test_experts_take_scales_by_tensor_and_by_block(place, a_type, b_shape):
    a, b = values(place, a_type, 180, K), values(place, E4M3, GROUPS, K, N, transposed=True)
    a_scale, b_scale = scales(place, 180, 3) if a_type == E4M3 else None, scales(place, *b_shape)
    found = pumice.grouped_matmul(a, b, ends_for(place, "m"), a_scale, b_scale, out_dtype=BF16)
    assert_same(found, by_loop("m", scaled(a, a_scale), scaled(b, b_scale)), BF16)


def test_numpy_has_groups_too():
    a, b = (values("cpu", INT8, *shape) for shape in FORMS["m"])
    found = pumice.grouped_matmul(a.numpy(), b.numpy(), np.repeat(np.int32(ENDS), 2)[::2])
    np.testing.assert_array_equal(found, by_loop("m", a.int(), b.int()).numpy(), strict=True)


@pytest.mark.parametrize("ends", [[5, 3, 8], [2, 4, 9], [-1, 4, 8]], ids=str)
def test_bad_ends_are_reported(place, ends):
    a, b = values(place, F32, 8, 4), values(place, F32, 3, 4, 2)

    def multiply(ends):
        result = pumice.grouped_matmul(a, b, torch.tensor(ends, dtype=torch.int32, device=place))
        result.cpu()
        pumice.check()
        return result

    with pytest.raises(IndexError, match="end"):
        multiply(ends)
    assert_same(multiply([2, 4, 8]), by_loop("m", a, b, [2, 4, 8]))


# ---- Complex numbers ----

VIEWS = [lambda x: x, torch.conj, torch._neg_view, lambda x: torch._neg_view(x.conj())]


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128], ids=str)
@pytest.mark.parametrize(
    ("ours", "theirs", "shapes"),
    [
        (pumice.matmul, torch.matmul, [(33, 20), (20, 9)]),
        (pumice.matmul, torch.matmul, [(2, 1, 3, 4), (3, 4, 5)]),
        (pumice.matmul, torch.matmul, [(7,), (7,)]),
        (lambda a, b: pumice.grouped_matmul(a, b, None), torch.bmm, [(2, 3, 4), (2, 4, 5)]),
        (pumice.linear, torch.nn.functional.linear, [(2, 3, 4), (5, 4), (5,)]),
        ("bii,bij->j", None, [(2, 3, 3), (2, 3, 4)]),
        ("ij,ij->ji", None, [(3, 4), (3, 4)]),
        ("ij,jk,kl->", None, [(2, 3), (3, 4), (4, 2)]),
        ("ij->j", None, [(2, 3)]),
    ],
)
def test_complex_products_honour_lazy_views(place, dtype, ours, theirs, shapes):
    if not theirs:
        equation = ours
        ours, theirs = (lambda *x, f=f: f(equation, *x) for f in (pumice.einsum, torch.einsum))
    leaves = [values(place, dtype, *shape).requires_grad_() for shape in shapes]
    for first, others in itertools.product(VIEWS, VIEWS[:2]):
        found, expected = (
            function(first(leaves[0]), *map(others, leaves[1:])) for function in (ours, theirs)
        )
        assert_same(found, expected, dtype)
        assert_same_gradients(found, expected, leaves)


def test_a_conjugated_view_is_not_copied():
    a = values("cpu", torch.complex64, 5, 3)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        pumice.matmul(a.mH, a)
    called = {event.key for event in profile.key_averages()}
    assert "aten::new_empty" in called
    assert "aten::copy_" not in called


@pytest.mark.parametrize("library", ["numpy", "jax.numpy"])
def test_other_libraries_have_complex_products(library):
    convert = pytest.importorskip(library).asarray
    a, b = (values("cpu", torch.complex64, *shape).numpy() for shape in [(3, 4), (4, 5)])
    np.testing.assert_array_equal(pumice.matmul(convert(a), convert(b)), a @ b, strict=True)


# ---- PyTorch's tracers and transforms ----


class Mixture(torch.nn.Module):
    """Each of the new products in turn."""

    def __init__(self, place):
        super().__init__()
        self.experts = torch.nn.Parameter(values(place, F32, GROUPS, 8, 8))
        self.scale = torch.nn.Parameter(scales(place, 1, 8))
        self.bias = torch.nn.Parameter(values(place, F32, 8))
        self.register_buffer("codes", values(place, INT8, 8, 8))

    def forward(self, x, ends):
        x = pumice.scaled_matmul(x.half(), self.codes, None, self.scale, self.bias, out_dtype=F32)
        x = pumice.grouped_matmul(x, self.experts, ends)
        turned = torch.complex(x, x.flip(1))
        x = pumice.matmul(turned, turned[:8].conj()).imag
        return x + pumice.matmul(self.codes, self.codes)[0]

    def plainly(self, x, ends=ENDS):
        x = x.half().float() @ (self.codes * self.scale) + self.bias
        x = by_loop("m", x, self.experts, ends)
        turned = torch.complex(x, x.flip(1))
        return (turned @ turned[:8].conj()).imag + (self.codes.float() @ self.codes.float())[0]


TRACERS = {
    "compile": lambda model, _: torch.compile(model, backend="aot_eager", fullgraph=True),
    "export": lambda model, inputs: torch.export.export(model, inputs).module(),
    "fx": lambda model, _: torch.fx.symbolic_trace(model),
    "jit.trace": torch.jit.trace,
}


def assert_near(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-3 * expected.abs().max().item())


@pytest.mark.filterwarnings("ignore")  # PyTorch's, about what is deprecated
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_model_reads_the_ends_anew(place, tracer):
    model, x = Mixture(place), values(place, F32, 180, 8).requires_grad_()
    traced = TRACERS[tracer](model, (x, ends_for(place, "m")))
    ends = [3, 9, 100, 100, 180]
    found = traced(x, torch.tensor(ends, dtype=torch.int32, device=place))
    expected = model.plainly(x, ends)
    assert_near(found, expected)
    assert_near(*(torch.autograd.grad(y[:, 0].mean(), x)[0] for y in (found, expected)))


@pytest.mark.filterwarnings("ignore")  # PyTorch's, about what is slow or deprecated
def test_forward_mode_and_vmap(place):
    model, (x, tangent) = Mixture(place), values(place, F32, 2, 180, 8)
    for transform in (
        lambda function: torch.func.jvp(function, (x,), (tangent,))[1],
        lambda function: torch.vmap(function)(torch.stack([x, tangent])),
    ):
        assert_near(transform(lambda x: model(x, ends_for(place, "m"))), transform(model.plainly))


def test_groups_have_second_derivatives():
    a, b = torch.randn(4, 2, dtype=F64), torch.randn(2, 2, 3, dtype=F64)
    ends = torch.tensor([1, 3], dtype=torch.int32)
    leaves = a.requires_grad_(), b.requires_grad_()
    assert torch.autograd.gradgradcheck(lambda a, b: pumice.grouped_matmul(a, b, ends), leaves)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("types", [(BF16, BF16), (INT8, INT8), (E4M3, E5M2), (INT8, F16)], ids=str)
def test_tracers_foresee_the_result_and_the_work(form, types):
    operands = [
        values("cpu", dtype, *shape) for dtype, shape in zip(types, FORMS[form], strict=True)
    ]
    real = pumice.grouped_matmul(*operands, ends_for("cpu", form))
    with FlopCounterMode(display=False) as counter:
        fake = pumice.grouped_matmul(*(one.to("meta") for one in operands), ends_for("meta", form))
    assert (fake.shape, fake.dtype, fake.stride()) == (real.shape, real.dtype, real.stride())
    assert counter.get_total_flops() == 2 * 24 * 40 * (GROUPS * 16 if form == "none" else 180)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
def test_a_captured_graph_reads_the_ends_anew():
    model, x, ends = Mixture("cuda"), values("cuda", F32, 180, 8), ends_for("cuda", "m")
    graph, later = torch.cuda.CUDAGraph(), [3, 9, 100, 100, 180]
    with torch.no_grad():
        model(x, ends)
        with torch.cuda.graph(graph):
            found = model(x, ends)
        ends.copy_(torch.tensor(later))
        graph.replay()
        assert_near(found, model.plainly(x, later))


# ---- Wrong arguments ----

CODES, HALVES, ONE = torch.ones(300, 300).to(E4M3), torch.ones(300, 300).half(), torch.ones(())
STACK, TWO_ENDS = HALVES.expand(2, 300, 300), torch.tensor([100, 300], dtype=torch.int32)
BYTES = torch.ones(2, 1, 3, 3, dtype=INT8)
SCALED, GROUPED = pumice.scaled_matmul, pumice.grouped_matmul


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (SCALED, (HALVES, HALVES, None, None), TypeError, "they are torch.float16 and"),
        (SCALED, (CODES, CODES.view(INT8), ONE, ONE), TypeError, "and torch.int8"),
        (SCALED, (HALVES.float(), CODES, None, ONE), TypeError, "they are torch.float32"),
        (SCALED, (HALVES, CODES, ONE, ONE), TypeError, "`a_scale` must be None"),
        (SCALED, (CODES, CODES, ONE, ONE.double()), TypeError, "`b_scale` must be float32"),
        (SCALED, (CODES, CODES, 1.0, ONE), TypeError, "`a_scale` is a <class 'float'>"),
        (
            SCALED,
            (CODES, CODES, torch.ones(1, 300), ONE),
            ValueError,
            r"shape \(1, 300\).*each row",
        ),
        (SCALED, (CODES, CODES, ONE, torch.ones(2, 3)), ValueError, r"shape \(2, 3\).*each column"),
        (SCALED, (CODES, CODES, torch.ones(1, 1, 1), ONE), ValueError, "`a_scale` has the shape"),
        (SCALED, (CODES, CODES[:7], ONE, ONE), ValueError, "300 columns, and `b` 7 rows"),
        (SCALED, (CODES[0], CODES, ONE, ONE), ValueError, "`a` must have two axes"),
        (SCALED, (CODES, CODES, ONE, ONE, HALVES[0]), TypeError, "and the result float32"),
        (SCALED, (CODES, CODES, ONE, ONE, torch.ones(7)), ValueError, "a vector of 300"),
        (GROUPED, (HALVES, STACK.float(), TWO_ENDS), TypeError, "of one floating-point type"),
        (GROUPED, (HALVES, STACK, TWO_ENDS.long()), TypeError, "`ends` must be int32"),
        (GROUPED, (HALVES, STACK, TWO_ENDS[:1]), ValueError, "`b` has 2 groups, and `ends` 1"),
        (GROUPED, (HALVES, HALVES, TWO_ENDS[:0]), ValueError, "one or more"),
        (GROUPED, (STACK[:1], STACK, None), ValueError, "`b` has 2 groups, and `a` 1"),
        (GROUPED, (HALVES, STACK, None), ValueError, "`ends` must be None if"),
        (GROUPED, (STACK, STACK, TWO_ENDS), ValueError, "`ends` must be None if"),
        (GROUPED, (CODES, STACK, TWO_ENDS, torch.ones(3, 3)), ValueError, "128"),
        (
            GROUPED,
            (HALVES, CODES.expand(2, -1, -1), TWO_ENDS, None, torch.ones(3)),
            ValueError,
            "`b_scale` has",
        ),
        (GROUPED, (*[torch.eye(300) * 1j] * 2, TWO_ENDS), RuntimeError, "c32 takes no `ends`"),
        (pumice.matmul, (CODES, CODES), TypeError, "see scaled_matmul"),
        (pumice.matmul, (BYTES, BYTES[:, 0]), ValueError, "the same axes"),
        (pumice.einsum, ("...,...", BYTES, BYTES), TypeError, "not torch.int8"),
        (pumice.linear, (BYTES, BYTES[0, 0]), TypeError, "not torch.int8"),
    ],
)
def test_wrong_arguments_are_named(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(*arguments)


@pytest.mark.parametrize(("dtype", "error"), [(E4M3, ValueError), (torch.bool, TypeError)])
def test_a_wrong_type_of_result_is_refused(dtype, error):
    with pytest.raises(error, match=r"e4m3|bool"):
        pumice.scaled_matmul(CODES, CODES, ONE, ONE, out_dtype=dtype)
