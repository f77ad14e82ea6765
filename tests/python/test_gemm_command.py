from pathlib import Path

import numpy as np
import pytest
from support import need_kernels, pumice, read_safetensors, refusal, safetensors_bytes, save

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


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        ((7,), (7, 3)),
        ((5, 7), (7,)),
        ((7,), (7,)),
        ((4, 5, 7), (4, 7, 3)),
        ((2, 4, 5, 7), (7, 3)),
        ((1, 1, 5, 7), (4, 7, 3)),
        ((7,), (2, 4, 7, 3)),
        ((0, 5, 7), (7,)),
    ],
)
def test_vectors_and_batches_are_as_in_numpy(device, a_shape, b_shape):
    a, b = (np.float32(RANDOM.integers(-4, 5, shape)) for shape in (a_shape, b_shape))
    plain = gemm(save("a", a), save("b", b), "--device", device)
    assert (plain.shape, plain.tolist()) == ((a @ b).shape, (a @ b).tolist())
    turned = (save(name, x.swapaxes(-1, -min(x.ndim, 2))) for name, x in (("a", a), ("b", b)))
    row = RANDOM.integers(-4, 5, plain.shape[-1:])
    biased = gemm(*turned, "--trans-a", "--trans-b", "--c", save("c", row), "--device", device)
    assert biased.tolist() == (a @ b + row).tolist()


def test_a_vector_and_a_batch_take_scales():
    a, b = np.int8(A[0]), np.int8([B, -B])
    scales = RANDOM.integers(1, 4, (2, 1, 3))
    given = ("--a-scale", save("s", 0.5), "--b-scale", save("t", scales, np.float32))
    assert gemm(save("a", a), save("b", b), *given).tolist() == (a / 2 @ (b * scales)).tolist()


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


# ---- 8-bit types, groups and complex numbers ----

CODES = {"F8_E4M3": [0, 0x38, 0xC0, 0x44], "F8_E5M2": [0, 0x3C, 0xC0, 0x42], "I8": [0, 1, 0xFE, 3]}
VALUES = np.array([0, 1, -2, 3])  # of those codes


def write_checkpoint(**tensors):
    """Each is a type's name in the format, and an array of its bytes."""
    header, data = {}, b""
    for name, (dtype, array) in tensors.items():
        span = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    Path("m.safetensors").write_bytes(safetensors_bytes(header, data))


@pytest.mark.parametrize("dtype", CODES)
def test_a_checkpoints_weight_is_scaled_by_its_blocks(device, dtype):
    picks, x = RANDOM.integers(0, 4, (130, 260)), RANDOM.integers(-4, 5, (3, 260))
    scales = 2.0 ** RANDOM.integers(-2, 3, (2, 3))
    write_checkpoint(
        weight=(dtype, np.uint8(CODES[dtype])[picks]), weight_scale_inv=("F32", np.float32(scales))
    )
    weight = VALUES[picks] * np.kron(scales, np.ones((128, 128)))[:130, :260]
    layer = ("m.safetensors:weight", "--trans-b", "--b-scale", "m.safetensors:weight_scale_inv")
    found = gemm(
        save("x", x, np.float32), *layer, "--type=bf16", "--out-type=f32", "--device", device
    )
    assert found.tolist() == (x @ weight.T).tolist()

    by_line = 2.0 ** RANDOM.integers(-2, 3, 130)
    found = gemm(layer[0], *layer, "--a-scale", save("s", by_line), "--device", device)
    assert found.dtype == np.float32
    assert found.tolist() == (by_line[:, None] * VALUES[picks] @ weight.T).tolist()


def test_scales_lie_as_their_operands_file_does():
    a, b = RANDOM.integers(-4, 5, (200, 5)), RANDOM.integers(-4, 5, (200, 3))
    a_scale, b_scale = 2.0 ** RANDOM.integers(-2, 3, (2, 5)), [[1, 2, 4.0]]
    found = gemm(
        *(save("a", a, np.int8), save("b", b, np.int8), "--trans-a", "--out-type", "f16"),
        *("--a-scale", save("s", a_scale), "--b-scale", save("t", b_scale)),
    )
    expected = (a * a_scale.repeat(128, 0)[:200]).T @ (b * b_scale)
    np.testing.assert_array_equal(found, np.float16(expected), strict=True)


def test_int8_gives_int32(device):
    a, b = save("a", A * 30, np.int8), save("b", B * 30, np.int8)
    found = gemm(a, b, "--c", save("c", C), "--alpha", "2", "--device", device)
    np.testing.assert_array_equal(found, np.int32(1800 * A @ B + C), strict=True)


def test_ends_divide_each_size(device):
    options = "--ends", save("ends", [2, 3]), "--type", "f32", "--device", device
    by_m = gemm(save("a", A), save("b", [B, -B]), *options)
    assert by_m.tolist() == (A @ B * [[1], [1], [-1], [0], [0]]).tolist()
    by_n = gemm(save("a", [A, -A]), save("b", B.T), "--trans-b", *options)
    assert by_n.tolist() == (A @ B * [1, 1, -1]).tolist()
    by_k = [(A[:, :2] @ B[:2]).tolist(), (A[:, 2:3] @ B[2:3]).tolist()]
    assert gemm(save("a", A), save("b", B), *options).tolist() == by_k
    pumice("gemm", "a.npy", "b.npy", *options, "-o", "out.safetensors")
    assert read_safetensors("out.safetensors")["output"].tolist() == by_k


def test_each_expert_has_its_scale():
    operands = save("a", A, np.float16), save("b", [B, B], np.int8), "--ends", save("e", [2, 5])
    found = gemm(*operands, "--b-scale", save("s", [0.5, 2]))
    assert found.tolist() == (A @ B * [[0.5], [0.5], [2], [2], [2]]).tolist()


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_numbers(device, dtype):
    a, b, c = (matrix + 1j * matrix[::-1] for matrix in (A, B, C))
    found = gemm(
        *(save("a", a.T, dtype), save("b", b, dtype), "--trans-a", "--conj-a"),
        *("--c", save("c", c), "--alpha", "1-2i", "--beta", "0.5j", "--device", device),
    )
    np.testing.assert_array_equal(found, dtype((1 - 2j) * a.conj() @ b + 0.5j * c), strict=True)


def test_complex64_in_safetensors():
    b = np.complex64(B + 1j * B[::-1])
    write_checkpoint(b=("C64", b))
    pumice("gemm", save("a", A), "m.safetensors", "--conj-b", "--type=c32", "-o", "o.safetensors")
    written = Path("o.safetensors").read_bytes()
    assert b'"C64"' in written
    assert written.endswith(np.complex64(A @ b.conj()).tobytes())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("f.npy i.npy --b-scale one.npy", "convert the one without scales to f16 or bf16"),
        ("f.npy f.npy --a-scale one.npy", "A is f32, and only int8 and fp8 take scales"),
        ("i.npy i.npy --b-scale f.npy", "--b-scale has the shape (3, 3), and B has (3, 3)"),
        ("i.npy i.npy --b-scale falling.npy", "holds integers"),
        ("i.npy i.npy --out-type f64", "i8 operands cannot give f64"),
        ("i.npy i.npy --alpha 0.5", "alpha"),
        (
            "large.npy i.npy --type i8",
            "A, large.npy: element 0 is 500, which is past the range of i8",
        ),
        ("large.npy i.npy --type e4m3", "past the range of e4m3"),
        ("f.npy i.npy --type i8", "it holds f32, not integers"),
        ("z.npy f.npy --type f32", "complex numbers, which cannot become f32"),
        ("f.npy f.npy --alpha 2i", "add --type c32 or c64"),
        ("z.npy z.npy -o out.safetensors", "safetensors has no complex128"),
        ("f.npy one.npy", "must have at least 1 dimension"),
        ("stack.npy pair.npy", "A has the shape (3, 3, 3) and B (2, 3, 3)"),
        ("f.npy f.npy --c falling.npy", "C has the shape (2), and the product (3, 3)"),
        ("stack.npy stack.npy --ends falling.npy", "nothing to divide"),
        ("f.npy stack.npy --ends falling.npy", "B has 3 matrices, and --ends has 2 values"),
        ("f.npy f.npy --ends falling.npy", "ends[1] is 1, below the end before it"),
        ("f.npy f.npy --ends huge.npy", "4294967297, which is past the range of i32"),
    ],
)
def test_what_does_not_fit_is_named_and_nothing_is_written(arguments, message):
    for name, dtype in ("f", np.float32), ("i", np.int8), ("z", complex):
        save(name, np.eye(3), dtype)
    others = {"one": 1.0, "falling": [2, 1], "huge": [2**32 + 1], "large": np.full((3, 3), 500)}
    for name, values in {**others, "stack": np.ones((3, 3, 3), np.float32)}.items():
        save(name, values)
    save("pair", np.ones((2, 3, 3)), np.float32)
    output = () if " -o " in arguments else ("-o", "out.npy")
    assert message in refusal("gemm", *arguments.split(), *output)
    assert not list(Path().glob("out.*"))


# ---- Outputs and usage ----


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
        "gemm a b -o o --alpha 1+i",
        "gemm a b -o o --beta 1",
        "gemm a b -o o --beta 1i",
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
