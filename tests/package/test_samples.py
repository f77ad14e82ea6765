"""PyTorch's own samples for its operators, from the installed package, and its checks of ours."""

from functools import partial

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import pumice
import pumice.torch
from pumice.torch import EmbeddingStore, Table


def embedding(indices, weight, **options):
    module = pumice.torch.Embedding(*weight.shape, device="meta", **options)
    return torch.func.functional_call(module, {"weight": weight}, indices)


OURS = {
    "nn.functional.embedding_bag": lambda weight, indices, **options: pumice.embedding_bag(
        indices, weight, **options
    ),
    "nn.functional.embedding": lambda weight, indices, **options: embedding(
        indices, weight, **options
    ),
    "matmul": pumice.matmul,
    "einsum": lambda operands, equation: pumice.einsum(equation, *operands),
    "nn.functional.linear": pumice.linear,
}
TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def exception_for(name, options):
    """Why a sample's gradient is not compared with PyTorch's. Every sample's result is."""
    if name.endswith("embedding_bag") and options.get("scale_grad_by_freq"):
        return "PyTorch's CPU kernel divides by the wrong rows' counts. test_bags.py checks ours"
    return None


def run(function, sample, convert):
    leaves = []

    def copy(value):
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            leaves.append(convert(value.detach()).requires_grad_())
            return leaves[-1]
        return convert(value) if isinstance(value, torch.Tensor) else value

    first, args, kwargs = torch.utils._pytree.tree_map(
        copy, (sample.input, sample.args, sample.kwargs)
    )
    result = function(first, *args, **kwargs)
    outer = (torch.arange(result.numel()) % 5 - 2).reshape(result.shape).to(result)
    gradients = torch.autograd.grad(result, leaves, outer)
    return result, [gradient.to_dense() for gradient in gradients]


def densely(function, *args, **kwargs):
    """PyTorch has no sparse gradient for some of its own samples."""
    return function(*args, **kwargs | ({"sparse": False} if "sparse" in kwargs else {}))


def exactly(tensor):
    return tensor.to("cpu", torch.float64 if tensor.is_floating_point() else None, copy=True)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", OURS)
def test_every_sample_gives_pytorchs_result_and_gradients(name, dtype, place):
    """PyTorch's side is computed in float64, on the CPU."""
    (info,) = [info for info in op_db if info.name == name and not info.variant_test_name]
    samples = list(info.sample_inputs(place, dtype))
    assert samples
    for sample in samples:
        result, gradients = run(OURS[name], sample, torch.clone)
        expected, their_gradients = run(partial(densely, info.op), sample, exactly)
        assert result.dtype == dtype
        pairs = [(result, expected)]
        if not exception_for(name, sample.kwargs):
            pairs += zip(gradients, their_gradients, strict=True)
        for found, wanted in pairs:
            bound = TOLERANCES[dtype] * (1 + wanted.abs().max().item() if wanted.numel() else 1)
            torch.testing.assert_close(
                exactly(found),
                wanted,
                rtol=0,
                atol=bound,
                msg=lambda text, s=sample: f"{text}\n{s}",
            )


def calls(place):
    def floats(*shape):
        return torch.randn(shape, device=place, requires_grad=True)

    indices = torch.randint(5, (6,), device=place)
    bags = (indices, torch.tensor([0, 2, 2], device=place), floats(6), 3, 0, None)
    store = EmbeddingStore([Table(5, 4)], learning_rate=0, device=place)
    anchor, offsets = torch.zeros(1, device=place), torch.tensor([0, 2, 2, 6], device=place)
    lookup = (store._handle, indices, offsets, floats(6).detach(), 3)
    features = ([0], [4], [0], [2], [store.weight(0)])
    codes, scale = torch.randint(9, (4, 5), dtype=torch.int8, device=place), floats(1, 5).detach()
    halves = floats(3, 4).detach().half().requires_grad_()
    ends = torch.tensor([1, 3], dtype=torch.int32, device=place)
    groups = (floats(3, 4), floats(2, 4, 5), ends)
    return store, {
        "scaled_product": (halves, codes, None, scale, floats(5), torch.float32, False),
        "grouped_product": (*groups, None, None, torch.float32, False, False),
        "product": ("bij,jk->bik", floats(2, 3, 4), floats(4, 5), False),
        "layer": (floats(2, 3, 4), floats(5, 4), floats(5), False, False),
        "pool": (False, False, floats(5, 4), *bags),
        "dense_gradient": (floats(3, 4), 5, None, *bags),
        "weights_gradient": (floats(3, 4), floats(5, 4), *bags[:2], bags[2].detach(), *bags[3:]),
        "store_pool": (anchor, 3, 4, torch.float32, *lookup[:3], floats(6), 3),
        "store_weights_gradient": (anchor, floats(3, 4).detach(), *lookup),
        "pool_tables": (anchor, None, indices, offsets, None, torch.float32, False, *features),
    }


UNCHECKED = {
    "store_learn": "it works only inside a backward pass, where test_features.py compiles it",
    "refuse_learning": "all it does is raise an error",
    **dict.fromkeys(
        ("embedding", "embedding_bag", "einsum", "linear", "matmul"),
        "it is made of the operators that are checked, and has no fake or gradient of its own",
    ),
}


@pytest.mark.parametrize("name", sorted({*torch.ops.pumice} - {*UNCHECKED}))
def test_an_operator_passes_opcheck(name, place):
    _store, arguments = calls(place)
    torch.library.opcheck(getattr(torch.ops.pumice, name).default, arguments[name])


@pytest.mark.parametrize("padding", [None, 1])
def test_derivatives_hold_to_the_second_order_in_both_modes(place, padding):
    indices = torch.tensor([[1, 3, 3], [0, 1, 2]], device=place)

    def model(table, weights, matrix, bias):
        pooled = pumice.embedding_bag(
            indices, table, mode="sum", per_sample_weights=weights, padding_idx=padding
        )
        return pumice.linear(pooled * embedding(indices[:, 0], table), matrix, bias)

    shapes = [(4, 2), (2, 3), (3, 2), (3,)]
    inputs = [
        torch.randn(one, dtype=torch.float64, device=place, requires_grad=True) for one in shapes
    ]
    assert torch.autograd.gradcheck(model, inputs, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(model, inputs, check_fwd_over_rev=True, fast_mode=True)
