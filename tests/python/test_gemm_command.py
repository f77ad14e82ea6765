from pathlib import Path

import numpy as np
import pytest
from support import need_kernels, pumice, refusal, safetensors_bytes, save

RANDOM = np.random.default_rng(1)
A, B, C = (RANDOM.integers(-4, 5, shape) for shape in ((5, 7), (7, 3), (5, 3)))


def gemm(*arguments):
    pumice("gemm", *arguments, "-o", "out.npy")
    return np.load("out.npy")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_transposes_and_scaling(device, dtype):
    plain = gemm(save("a", A, dtype), save("b", B, dtype), "--device", device)
    assert (plain.dtype, plain.tolist()) == (dtype, (A @ B).tolist())
    full = gemm(
        *(save("a", A.T, dtype), save("b", B.T, dtype), "--trans-a", "--trans-b"),
        *("--c", save("c", C, dtype), "--alpha", "0.5", "--beta=-2", "--device", device),
    )
    assert full.tolist() == (0.5 * A @ B - 2 * C).tolist()


def test_c_is_added_by_default_and_may_be_the_output():
    save("out", C, np.float32)
    result = gemm(save("a", A, np.float32), save("b", B, np.float32), "--c", "out.npy")
    assert result.tolist() == (A @ B + C).tolist()


def test_k_of_zero(device):
    empty = (save("a", np.zeros((5, 0))), save("b", np.zeros((0, 3))))
    result = gemm(*empty, "--c", save("c", C), "--beta", "3", "--device", device)
    assert result.tolist() == (3 * C).tolist()


def test_explain_names_the_kernel_and_why():
    need_kernels("cpu")
    operands = (save("a", A, np.float64), save("b", B, np.float64))
    said = pumice("gemm", *operands, "--explain", "--device", "cpu:wave64", "-o", "o.npy").stdout
    assert "kernel:    skinny-4x64" in said
    assert "vector-1x32 is reckoned" in said
    assert "portable-128x128 has too few registers for f64" in said


def test_mismatches_are_explained():
    a, b = save("a", A, np.float32), save("b", B.T, np.float32)
    assert "other setting of --trans-b" in refusal("gemm", a, b, "-o", "out.npy")
    assert "A is f32 and B is f64" in refusal("gemm", a, save("b", B, np.float64), "-o", "out.npy")
    assert "B holds integers" in refusal("gemm", a, save("b", B), "-o", "out.npy")
    assert gemm(a, "b.npy", "--type", "f16").tolist() == (A @ B).tolist()
    assert "C has the shape (5, 7)" in refusal("gemm", a, a, "--trans-b", "--c", a, "-o", "o.npy")
    assert "cannot write no/o.npy" in refusal("gemm", a, a, "--trans-b", "-o", "no/o.npy")


def test_a_models_other_tensors_are_not_overwritten():
    entry = {"dtype": "F32", "shape": [1, 1], "data_offsets": [0, 4]}
    model = safetensors_bytes({"w": entry}, b"\0\0\0\x40")
    Path("m.safetensors").write_bytes(model)
    message = refusal("gemm", "m.safetensors", "m.safetensors:w", "-o", "m.safetensors:out")
    assert "holds other tensors" in message
    assert Path("m.safetensors").read_bytes() == model


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "frobnicate",
        "gemm a",
        "gemm a b",
        "gemm a b c -o o",
        "gemm a b -o",
        "gemm a b -o o --alpha 1,5",
        "gemm a b -o o --beta 1",
        "gemm a b -o o --fast",
        "embed --table t --indices i -o o --mode median",
        "embed --table t --indices i -o o --starts",
        "bench disk",
    ],
)
def test_wrong_usage_exits_with_2(arguments):
    assert "usage: pumice" in refusal(*arguments.split(), status=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune gemm --verbose=1", "--verbose=1 is not an option"),
        ("tune gemm --dry-run -xv", "-x is not an option"),
        ("tune env -o -- true", "-o needs a value"),
        ("inspect a --fast", "--fast is not an option"),
    ],
)
def test_a_wrong_option_is_named_as_it_was_typed(arguments, message):
    assert message in refusal(*arguments.split(), status=2)


@pytest.mark.parametrize("command", ["devices", "embed", "gemm", "bench", "selftest", "cc"])
def test_help(command):
    assert pumice(command, "--help").stdout.startswith(f"usage: pumice {command} ")
    assert f"  {command} " in pumice("--help").stdout
