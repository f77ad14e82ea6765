"""The readers, seen through the command."""

import io
import os
from pathlib import Path

import numpy as np
import pytest
from support import data_file, pumice, refusal, safetensors_bytes, save

MATRIX = np.arange(6).reshape(2, 3)


def read(spec, columns):
    """A matrix as the command reads it: its product with the identity."""
    pumice("gemm", spec, save("eye", np.eye(columns)), "--type", "f64", "-o", "out.npy")
    return np.load("out.npy")


def message(spec):
    return refusal("gemm", spec, spec, "-o", "out.npy")


def message_for(content, name="bad.npy"):
    Path(name).write_bytes(content)
    return message(name)


def npy_bytes(array, version=(1, 0)):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f4", ">f4", ">f8", "i1", ">i4"])
@pytest.mark.parametrize("order", "CF")
def test_npy_in_every_form(version, dtype, order):
    Path("m.npy").write_bytes(npy_bytes(np.array(MATRIX - 2, dtype, order=order), version))
    assert read("m.npy", 3).tolist() == (MATRIX - 2).tolist()


@pytest.mark.parametrize("dtype", ["<c8", ">c8", "<c16", ">c16"])
@pytest.mark.parametrize("order", "CF")
def test_complex_npy_in_every_form(dtype, order):
    values = MATRIX - 2j * MATRIX[::-1]
    Path("m.npy").write_bytes(npy_bytes(np.array(values, dtype, order=order)))
    pumice("gemm", "m.npy", save("eye", np.eye(3)), "--type", "c64", "-o", "out.npy")
    assert np.load("out.npy").tolist() == values.tolist()


def test_an_npy_header_from_python_2_with_unaligned_data():
    header = b'{"shape":(2L,3L),"fortran_order":False,"descr":"<f8"}\n'
    data = MATRIX.astype("<f8").tobytes()
    Path("m.npy").write_bytes(b"\x93NUMPY\1\0" + bytes([len(header) + 1, 0]) + header + b" " + data)
    assert read("m.npy", 3).tolist() == MATRIX.tolist()


def test_every_truncation_is_refused():
    entry = {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}
    for whole in npy_bytes(MATRIX.astype("f4")), safetensors_bytes({"m": entry}, bytes(24)):
        for length in range(12, len(whole), 7):
            assert "truncated" in message_for(whole[:length])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (b"(2, 3)", b"(9, 9)", "the shape (9, 9) takes 324 bytes, and there are 24"),
        (b"(2, 3)", b"(2, 2)", "longer than its header says"),
        (b"(2, 3)", b"(-2,3)", "'shape' is damaged"),
        (b"(2, 3), }" + b" " * 20, b"(4294967296, 4294967296), }  ", "impossibly large"),
        (b"<f4", b"<c4", "'<c4' (not a type that Pumice reads)"),
        (b"<f4", b"<V1", "save bfloat16 and float8 as safetensors"),
        (b"'<f4'", b"'|O' ", "Python objects"),
        (b"NUMPY\1", b"NUMPY\4", "version 4"),
    ],
)
def test_lying_npy_headers(old, new, expected):
    assert expected in message_for(npy_bytes(MATRIX.astype("f4")).replace(old, new))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"shape": [2, 4]}, "takes 32 bytes, and the tensor has 24"),
        ({"shape": [2, -3]}, "not a size"),
        ({"shape": [2**40, 2**40]}, "impossibly large"),
        ({"data_offsets": [4, 24]}, "overlap or leave a gap"),
        ({"data_offsets": [24, 0]}, "no valid data_offsets"),
        ({"data_offsets": [0, 2**50]}, "truncated"),
        ({"dtype": "F8_E8M0"}, "type is F8_E8M0"),
    ],
)
def test_lying_safetensors_headers(change, expected):
    entry = {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24], **change}
    assert expected in message_for(safetensors_bytes({"m": entry}, bytes(24)), "m.safetensors")


def test_things_that_are_not_tensors():
    np.savez("z.npz", MATRIX)
    os.mkfifo("pipe.npy")
    assert "zip archive" in message("z.npz")
    assert "not a regular file" in message("pipe.npy")
    assert "a folder" in message(".")
    assert "No such file" in message("absent.safetensors:name")
    assert "it is empty" in message_for(b"")
    assert "Git LFS pointer" in message_for(b"version https://git-lfs.github.com/spec/v1\n")
    assert "the limit is 100000000" in message_for(b"\0\0\0\0\1\0\0\0{}")


# ---- Files that other programs wrote ----


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("data_float32_2x3_corder.npy", [[0, 1, 2], [3, 4, 5]]),
        ("data_float32_2x3_forder.npy", [[0, 2, 4], [1, 3, 5]]),
        ("data_int64_2x3_forder.npy", [[0, 2, 4], [1, 3, 5]]),
        ("data_int32_6x1_corder.npy", [[0], [1], [2], [3], [4], [5]]),
        ("model.numpy.safetensors:float16_35", np.arange(15).reshape(3, 5).tolist()),
    ],
)
def test_real_matrices(name, expected):
    file, _, tensor = name.partition(":")
    spec = f"{data_file(f'tensors/{file}')}{':' if tensor else ''}{tensor}"
    assert read(spec, len(expected[0])).tolist() == expected


def test_a_real_file_of_complex_numbers():
    path = data_file("tensors/example_c64_little_endian_standard.npy")
    Path("m.npy").write_bytes(path.read_bytes().replace(b"(2, 3, 4)", b"(6, 4)   "))
    pumice("gemm", "m.npy", save("eye", np.eye(4), complex), "-o", "out.npy")
    assert np.load("out.npy").tolist() == np.load(path).reshape(6, 4).tolist()


@pytest.mark.parametrize(
    ("name", "count"),
    [("model.numpy", 27), ("model", 36), ("model.with_metadata", 36)],
)
def test_a_wrong_name_lists_a_real_files_tensors(name, count):
    said = message(f"{data_file(f'tensors/{name}.safetensors')}:nope")
    assert f'no tensor "nope"; its {count} are' in said
    assert "float16_357" in said
    assert "__metadata__" not in said
