from pathlib import Path

import numpy as np
import pytest
from support import pumice, ratings_as_bags, read_safetensors, refusal, save

TABLE = np.array([[1, -10], [2, -20], [4, -40], [8, -80]], np.float16)


def embed(*arguments, table=TABLE):
    pumice("embed", "--table", save("t", table), *arguments, "-o", "out.npy")
    return np.load("out.npy")


def bags(indices=(0, 1, 3), offsets=(0, 2, 2, 3)):
    return "--indices", save("i", indices, np.int64), "--offsets", save("o", offsets, np.int64)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("sum", [[3, -30], [0, 0], [8, -80]]),
        ("mean", [[1.5, -15], [0, 0], [8, -80]]),
        ("max", [[2, -10], [0, 0], [8, -80]]),
        ("none", [[1, -10], [2, -20], [8, -80]]),
    ],
)
def test_modes(device, mode, expected):
    result = embed(*bags(), "--mode", mode, "--device", device)
    assert (result.dtype, result.tolist()) == (np.float16, expected)


def test_starts_weights_padding_and_a_host_table(device):
    result = embed(
        *bags((0, 1, 2, 3), (0, 3)),
        *("--starts", "--weights", save("w", [0.5, 9, 2, -1]), "--padding-index", "1"),
        *("--placement", "host", "--out-type", "f32", "--device", device),
    )
    assert (result.dtype, result.tolist()) == (np.float32, [[8.5, -85], [-8, 80]])


def test_many_tables_stand_side_by_side(device):
    second = save("u", [[100], [200]], np.float32)
    indices = save("i", [[0, 1], [2, 3], [0, 0], [0, 1]])
    result = embed("--table", second, "--indices", indices, "--device", device)
    assert result.tolist() == [[3, -30, 200], [12, -120, 300]]


@pytest.mark.parametrize("dtype", ["i1", "u1", "<i2", ">u2", ">i4", "<u4", ">i8", "<u8"])
def test_indices_of_any_integer_type(dtype):
    indices = save("i", np.asfortranarray(np.array([[0, 1], [3, 3]], dtype)))
    assert embed("--indices", indices).tolist() == [[3, -30], [16, -160]]


def test_no_indices_and_no_bags(device):
    assert embed(*bags((), (0, 0, 0)), "--device", device).tolist() == [[0, 0], [0, 0]]
    assert embed(*bags((), (0,)), "--device", device).shape == (0, 2)


def test_bf16_goes_to_safetensors():
    arguments = ("embed", "--table", save("t", TABLE), *bags(), "--out-type", "bf16", "-o")
    assert ".npy has no bf16" in refusal(*arguments, "out.npy")
    pumice(*arguments, 'out.safetensors:a "name"')
    assert read_safetensors("out.safetensors")['a "name"'].tolist() == [[3, -30], [0, 0], [8, -80]]


@pytest.mark.parametrize(
    ("indices", "offsets", "message"),
    [
        ((0, 4, -1), (0, 3), "indices[1] is 4, but table 0 has 4 rows"),
        ((0, 1, 2**32), (0, 3), "indices[2] is 4294967296"),
        ((0, 1, 2), (0, 2, 1, 3), "offsets[2] is 1, below the offset before it"),
        ((0, 1, 2), (0, 2), "use --starts"),
        ((0, 1, 2), (1, 3), "offsets[0] is 1, and must be 0"),
        ((0, 1, 2), (), "there are no offsets"),
    ],
)
def test_bad_data_is_named_and_the_old_output_stays(device, indices, offsets, message):
    Path("out.npy").write_text("old")
    arguments = ("--table", save("t", TABLE), *bags(indices, offsets), "--device", device)
    assert message in refusal("embed", *arguments, "-o", "out.npy")
    assert Path("out.npy").read_text() == "old"


def test_tensors_of_the_wrong_kind():
    def message(table, indices, *more):
        files = ("--table", save("t", table), "--indices", save("i", indices))
        return refusal("embed", *files, *more, "-o", "out.npy")

    assert "holds f64, not integers" in message(TABLE, [[0.0]])
    assert "holds f64, and a table is f32" in message([[1.0]], [[0]])
    assert "has the shape (2), and must have at least 2" in message(TABLE[0], [[0]])
    assert "--offsets must say where the bags are" in message(TABLE, [0, 1])
    assert "element 0 is 9223372036854775808" in message(TABLE, np.array([[2**63]], np.uint64))
    assert "weights have the shape (1)" in message(TABLE, [[0, 1]], "--weights", save("w", [1.0]))
    assert embed("--indices", save("i", [[0]]), "--type", "f32", table=[[1.5]]).tolist() == [[1.5]]


def test_movietweetings_users_as_bags(device):
    movies, offsets, ratings = ratings_as_bags()
    table = np.random.default_rng(1).standard_normal((movies.max() + 1, 24)).astype(np.float32)
    table[:, 0] = 1
    weights = save("w", ratings)
    result = embed(*bags(movies, offsets), "--weights", weights, "--device", device, table=table)
    assert (len(result), result[:, 0].sum()) == (16554, 732482)
    expected = np.add.reduceat(table[movies].astype(np.float64) * ratings[:, None], offsets[:-1])
    np.testing.assert_allclose(result, expected, atol=1e-3)


def test_the_last_axis_of_a_batch_of_indices_is_the_bag():
    table, indices = np.arange(12, dtype="f4").reshape(6, 2), np.arange(12).reshape(2, 3, 2) % 6
    bags = ("embed", "--table", save("t", table), "--indices", save("i", indices), "-o", "out.npy")
    pumice(*bags, "--weights", save("w", indices, "f4"))
    expected = (table[indices] * indices[..., None]).sum(2).reshape(6, 2)
    assert np.load("out.npy").tolist() == expected.tolist()
    assert "the shape (2, 2, 3)" in refusal(*bags, "--weights", save("w", np.ones((2, 2, 3))))


@pytest.mark.parametrize("conversion", [(), ("--type", "f32")])
def test_a_complex_table_gets_no_advice_that_would_fail(conversion):
    bags = ("--table", save("t", [[1j]]), "--indices", save("i", [[0]]), "-o", "out.npy")
    said = refusal("embed", *bags, *conversion)
    assert "t.npy holds complex numbers" in said
    assert "--type" not in said
