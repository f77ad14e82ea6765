"""`pumice quantize`, quantized tables in `pumice embed`, and the example that trains."""

import json
import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from support import BUILD, data_file, pumice, read_safetensors, refusal, run, save

TRAIN = BUILD / "examples" / "train"
ROWS = np.array([[0, 7.5, 3, 1], [-2, -2, -2, -2]], np.float32)


def halves(*values):
    return list(np.array(values, "<f2").tobytes())


def floats(*values):
    return list(np.array(values, "<f4").tobytes())


BYTES = {
    "int8_fused": [[0, 255, 102, 34, *floats(7.5 / 255, 0)], [0, 0, 0, 0, *floats(0, -2)]],
    "int8_tbe": [[*halves(7.5 / 255, 0), 0, 255, 102, 34], [*halves(0, -2), 0, 0, 0, 0]],
    "int4_fused": [[0xF0, 0x26, *halves(0.5, 0)], [0, 0, *halves(1, -2)]],
    "int4_tbe": [[*halves(0.5, 0), 0xF0, 0x26], [*halves(1, -2), 0, 0]],
}


@pytest.mark.parametrize("name", BYTES)
def test_a_table_is_quantized_and_pooled(device, name):
    pumice("quantize", save("t", ROWS), "--format", name, "-o", "q.npy", "--device", device)
    assert (np.load("q.npy").dtype, np.load("q.npy").tolist()) == (np.uint8, BYTES[name])
    bags = ("--indices", save("i", [[0, 1], [0, 0]]), "-o", "out.npy", "--device", device)
    pumice("embed", "--table", "q.npy", "--quantized", name, *bags)
    np.testing.assert_allclose(np.load("out.npy"), [ROWS.sum(0), 2 * ROWS[0]], atol=0.01)


@pytest.mark.parametrize(
    ("value", "name"), [(np.nan, "int8_fused"), (np.inf, "int4_tbe"), (-1e6, "int8_tbe")]
)
def test_a_value_that_a_format_cannot_hold_is_refused(device, value, name):
    table = save("t", [[1, 2, 3], [4, value, 6]], np.float32)
    said = refusal("quantize", table, "--format", name, "-o", "q.npy", "--device", device)
    assert "row 1 of t.npy" in said
    assert not Path("q.npy").exists()


def test_bytes_and_floats_are_not_mixed_up():
    embed = ("embed", "--indices", save("i", [[0]]), "-o", "out.npy", "--table")
    codes = save("q", [[1, 2, 3, 4]], np.uint8)
    assert "give its format with --quantized" in refusal(*embed, codes)
    assert "too few for a scale" in refusal(*embed, codes, "--quantized", "int8_tbe")
    assert "does not hold uint8" in refusal(*embed, save("t", ROWS), "--quantized", "int8_tbe")
    assert "quantized already" in refusal("quantize", codes, "--format", "int4_tbe", "-o", "o.npy")


@pytest.mark.parametrize("name", BYTES)
def test_safetensors_record_the_format_and_an_odd_width(name):
    table = ROWS[:, :3]
    pumice("quantize", save("t", table), "--format", name, "-o", "q.safetensors:words")
    embed = ("embed", "--table", "q.safetensors", "--indices", save("i", [[0, 1]]), "-o", "out.npy")
    for given in (), ("--quantized", name):
        pumice(*embed, *given)
        np.testing.assert_allclose(np.load("out.npy"), [table.sum(0)], atol=0.01)
    for other in set(BYTES) - {name}:
        assert f"is quantized as {name}, not {other}" in refusal(*embed, "--quantized", other)
    assert "--type does not go with that" in refusal(*embed, "--type", "f32")
    square = ("gemm", "q.safetensors", "q.safetensors", "--trans-b", "--type", "f32")
    assert "only `pumice embed` reads" in refusal(*square, "-o", "out.npy")


def test_the_wrong_format_for_an_npy_file_is_noticed():
    table = save("t", np.random.default_rng(1).normal(size=(1000, 16)), np.float32)
    pumice("quantize", table, "--format", "int8_tbe", "-o", "q.npy")
    embed = ("embed", "--table", "q.npy", "--indices", save("i", [[0]]), "-o", "out.npy")
    assert "is damaged, or is not int8_fused" in refusal(*embed, "--quantized", "int8_fused")


def held_out_errors(*arguments):
    return [float(e) for e in re.findall(r"held out (\d\.\d+)", run(TRAIN, *arguments).stdout)]


def test_the_example_learns_made_up_ratings():
    errors = held_out_errors()
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < errors[0] / 2


def test_the_example_learns_real_ratings():
    errors = held_out_errors(data_file("clicks/movietweetings_100k_ratings.dat"))
    assert errors[-1] < 0.87 * errors[0]


def test_the_example_reads_a_spreadsheet_and_saves_a_checkpoint():
    lines = [f"{i % 7},{i % 5},{i % 3}" for i in range(50)]
    Path("plain").write_text("\n".join(lines).replace(",", "::"))
    Path("sheet").write_text("\ufeffuser,movie,rating\r\n" + "\r\n".join(lines) + "\r\n\r\n")
    assert held_out_errors("sheet") == held_out_errors("plain", "saved.safetensors")

    data = Path("saved.safetensors").read_bytes()
    header = json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])
    notes, body = header.pop("__metadata__"), data[8 + struct.unpack_from("<Q", data)[0] :]
    checksums = {
        f"{name}.crc32": f"{zlib.crc32(body[slice(*entry['data_offsets'])]):08x}"
        for name, entry in header.items()
    }
    assert notes == {"pumice.version": "2", "pumice.optimizer": "rowwise_adagrad", **checksums}
    tensors = read_safetensors("saved.safetensors")
    assert tensors["users"].shape == (7, 16)
    assert tensors["movies.optimizer_state"].shape == (5,)
    assert tensors["movies.optimizer_state"].min() > 0

    Path("bad").write_text("1::2::3\n1::two::3\n")
    assert "bad:2: this is not a user" in run(TRAIN, "bad", status=1).stderr
