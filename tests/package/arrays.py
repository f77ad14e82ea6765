"""Random arrays in awkward layouts, and each library's form of them."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch
from hypothesis import strategies as st

LIBRARIES = ["numpy", "torch", "jax", "torch on a GPU", "cupy"]


def converter(library):
    """Takes a NumPy array to the library, with its gaps and order where the library has those."""
    if library == "numpy":
        return lambda array: array
    if library == "jax":
        return pytest.importorskip("jax.numpy").asarray
    if library != "torch" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    if library == "cupy":
        cupy = pytest.importorskip("cupy")
        return lambda array: cupy.from_dlpack(tensor_like(array, "cuda"))
    return lambda array: tensor_like(array, "cpu" if library == "torch" else "cuda")


def tensor_like(array, place):
    values = torch.from_numpy(array.copy())
    if not array.size or 0 in array.strides:
        return values.to(place)
    strides = [abs(stride) // array.itemsize for stride in array.strides]
    return torch.empty_strided(array.shape, strides, dtype=values.dtype, device=place).copy_(values)


def to_numpy(array):
    if isinstance(array, torch.Tensor):
        return array.detach().cpu().numpy()
    return array.get() if hasattr(array, "get") else np.asarray(array)


@st.composite
def laid_out(draw, values):
    """The same values with their axes in any order, with gaps, backwards, or read-only."""
    order = draw(st.permutations(range(values.ndim)))
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1])) for _ in order]
    spare = draw(st.sampled_from([0, 0, 3]))
    sizes = [values.shape[axis] for axis in order]
    memory = np.full(
        [n * abs(s) + spare for n, s in zip(sizes, steps, strict=True)], 99, values.dtype
    )
    view = memory[(*(slice(None, None, step) for step in steps), ...)]
    view = view[(*map(slice, sizes), ...)].transpose(np.argsort(order).astype(int))
    view[...] = values
    view.flags.writeable = draw(st.booleans())
    return view


@st.composite
def whole_numbers(draw, shape, dtype, low=-3, high=4):
    """Small enough for most sums to be exact, in any order."""
    random = np.random.default_rng(draw(st.integers(0, 999)))
    return draw(laid_out(random.integers(low, high, shape).astype(dtype)))


def run_python(program, *arguments, status=0, **options):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        **options,
    )
    assert done.returncode == status, done.stderr + done.stdout
    return done.stdout
