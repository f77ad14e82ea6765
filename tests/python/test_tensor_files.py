"""The readers, seen through the command."""

import io
import json
import os
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from support import PUMICE, data_file, pumice, refusal, run, safetensors_bytes, save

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
    os.mkfifo("pipe.npy")
    assert "not a regular file" in message("pipe.npy")
    assert "a folder without a .safetensors file" in message(".")
    assert "No such file" in message("absent.safetensors:name")
    assert "it is empty" in message_for(b"")
    assert "Git LFS pointer" in message_for(b"version https://git-lfs.github.com/spec/v1\n")
    assert "the limit is 100000000" in message_for(b"\0\0\0\0\1\0\0\0{}")


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ('{"m": ENTRY, "m": ENTRY}', 'has the key "m" twice'),
        ('{"m": ENTRY,}', "at byte 65: a key was expected"),
        ('{"m" ENTRY}', "':' was expected"),
        ('{"m": ENTRY', "',' or '}' was expected"),
        ('{"m": ENTRY} {}', "the end was expected"),
        ('{"m": {"shape": [2, 3}}', "not valid JSON"),
        ('{"__metadata__": {"m.quantization": "int3"}, "m": ENTRY}', 'quantized as "int3"'),
    ],
)
def test_headers_that_are_not_json_or_not_clear(header, expected):
    entry = json.dumps({"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]})
    text = header.replace("ENTRY", entry).encode()
    assert expected in message_for(len(text).to_bytes(8, "little") + text + bytes(24))


def write_safetensors(path, notes=None, **tensors):
    header, data = {"__metadata__": notes}, b""
    for name, values in tensors.items():
        span = [len(data), len(data := data + values.astype("<f4").tobytes())]
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": span}
    Path(path).write_bytes(safetensors_bytes(header, data))


def test_long_notes_and_escaped_names():
    write_safetensors("m", {"card": 'é\\"}' * 50_000}, **{'"é"': MATRIX})
    assert read('m:"é"', 3).tolist() == MATRIX.tolist()


EMPTY = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


@pytest.mark.parametrize(
    ("make_header", "expected"),
    [
        (lambda: {"a": [{}] * 1_500_000}, "is over 16384 bytes long"),
        (lambda: {"__metadata__": {"a": [[]] * 1_500_000}}, "is over 16384 bytes long"),
        (
            lambda: dict.fromkeys(range(90_000), EMPTY),
            "it has 90000 tensors",
        ),
    ],
)
def test_a_header_of_6_mb_takes_little_memory(make_header, expected):
    Path("m").write_bytes(safetensors_bytes(make_header(), b""))
    assert Path("m").stat().st_size > 5_500_000
    command = (PUMICE, "gemm", "m", "m", "-o", "out.npy")
    done = run(sys.executable, "-c", PEAK, *command, env={"ASAN_OPTIONS": "quarantine_size_mb=1"})
    assert expected in done.stderr
    assert int(done.stdout) < 80


def test_a_checksum_is_compared():
    checksum = f"{zlib.crc32(MATRIX.astype('<f4').tobytes()):08x}"
    write_safetensors("m", {"a.crc32": checksum, "b.crc32": checksum}, a=MATRIX, b=-MATRIX)
    assert read("m:a", 3).tolist() == MATRIX.tolist()
    assert 'it is damaged: tensor "b"' in message("m:b")


@pytest.mark.parametrize("path", ["weights", "M.SAFETENSORS", "m.bin", "m.json", "12:30.st"])
def test_a_name_follows_any_path(path):
    write_safetensors(path, **{"dense/kernel:0": MATRIX, "other": -MATRIX})
    assert read(f"{path}:dense/kernel:0", 3).tolist() == MATRIX.tolist()
    assert "add :NAME to choose one: dense/kernel:0, other" in message(path)


def test_an_npy_file_has_no_names():
    assert 'leave out ":a"' in message(f"{save('m', MATRIX)}:a")


# ---- .npz ----


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("zip64", [False, True])
def test_npz_in_every_form(write, zip64, monkeypatch):
    if zip64:  # which a real archive has from 2 GiB
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    write("m.npz", MATRIX + 1, **{"a/b.c": np.asfortranarray(MATRIX, ">f4")})
    assert (b"PK\6\6" in Path("m.npz").read_bytes()) == zip64
    assert read("m.npz:arr_0", 3).tolist() == (MATRIX + 1).tolist()
    assert read("m.npz:a/b.c", 3).tolist() == MATRIX.tolist()
    assert 'no tensor "A/B.C"; its 2 are: a/b.c, arr_0' in message("m.npz:A/B.C")
    write("one.npz", only=MATRIX)
    assert read("one.npz", 3).tolist() == MATRIX.tolist()


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_a_damaged_npz_is_refused(write):
    write("m.npz", np.random.default_rng(1).random((8, 8)))
    whole = Path("m.npz").read_bytes()
    for at in range(200, 600, 50):
        assert "damaged" in message_for(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        assert "truncated" in message_for(whole[:at])


# ---- Sharded models ----


@pytest.fixture
def shards():
    Path("model").mkdir()
    write_safetensors("model/1.safetensors", a=MATRIX, b=MATRIX + 1)
    write_safetensors("model/2.safetensors", c=MATRIX + 2)
    places = {"a": "1.safetensors", "b": "1.safetensors", "c": "2.safetensors"}
    index = Path("model/model.safetensors.index.json")
    index.write_text(json.dumps({"metadata": {"total_size": 72}, "weight_map": places}, indent=2))
    return index


def test_shards_by_their_index_or_folder(shards):
    Path("model/config.json").write_text("{}")
    for path in shards, "model", "model/":
        assert read(f"{path}:c", 3).tolist() == (MATRIX + 2).tolist()
    assert "its 3 are: a, b, c" in message("model:d")
    assert 'has no "weight_map"' in message("model/config.json:a")
    shards.unlink()
    assert read("model:b", 3).tolist() == (MATRIX + 1).tolist()


def test_only_the_shard_with_the_tensor_is_needed(shards):
    Path("model/2.safetensors").unlink()
    assert read("model:a", 3).tolist() == MATRIX.tolist()
    assert "cannot read model/2.safetensors: No such file" in message("model:c")


def test_an_unclear_folder_or_index_is_refused(shards):
    text = shards.read_text()
    shards.write_text(text.replace("2.safetensors", "../2.safetensors"))
    assert 'does not give "c" a file in its own folder' in message("model:a")
    shards.write_text(text.replace("2.safetensors", "1.safetensors"))
    assert 'model/1.safetensors: it has no tensor "c"' in message("model:c")
    other = Path("model/other.safetensors.index.json")
    other.write_text(text)
    assert "more than one index" in message("model:a")
    shards.unlink()
    other.unlink()
    write_safetensors("model/3.safetensors", c=MATRIX)
    assert 'and 3.safetensors have a tensor "c"' in message("model:c")


# ---- Other formats ----


@pytest.mark.parametrize(("name", "text"), [("m.csv", "0,1,2\n3,4,5\n"), ("M.TXT", "0 1 2\n3 4 5")])
def test_the_advice_for_text_works(name, text):
    said = message_for(text.encode(), name)
    assert said.count("\n") == 1
    exec(said.partition(" with ")[2], {"numpy": np, "IN": name, "TYPE": "float32"})
    assert read("OUT.npy", 3).tolist() == MATRIX.tolist()


def test_pytorchs_files_are_known_by_their_contents():
    with zipfile.ZipFile("pytorch_model.bin", "w") as archive:
        archive.writestr("pytorch_model/data.pkl", "")
    assert "safetensors.torch.save_file" in message("pytorch_model.bin:weight")
    index = Path("pytorch_model.bin.index.json")
    index.write_text('{"weight_map": {"weight": "pytorch_model.bin"}}')
    assert "safetensors.torch.save_file" in message(f"{index}:weight")
    assert "safetensors.torch.save_file" in message_for(
        b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j", "old.bin"
    )
    assert "not a .npy, .npz or safetensors file" in message_for(b"something else")


# ---- Conversions ----


@pytest.mark.parametrize(
    ("values", "to", "expected"),
    [
        ([65519, 65520, -1e6, np.inf], "f16", "2 values past the range of f16"),
        ([1e39, 1], "bf16", "1 value past the range of bf16 became infinite, such as 1e+39"),
        ([1 + 1e39j, 1], "c32", "1 value past the range of c32"),
        (np.int32([70000]), "f16", "such as 70000"),
    ],
)
def test_an_overflow_to_infinity_is_a_warning(values, to, expected):
    operands = (save("a", values), save("b", np.ones(len(values))), "-o", "out.safetensors")
    said = pumice("gemm", *operands, "--type", to).stderr
    assert "warning: A, a.npy: " in said
    assert expected in said


def test_so_is_a_result_that_is_too_large_for_f16():
    bags = ("--table", save("t", [[4e4, 1]], "f4"), "--indices", save("i", [[0, 0]]), "-o", "o.npy")
    assert "infinite in 1 place" in pumice("embed", *bags, "--out-type", "f16").stderr
    assert not pumice("embed", *bags, "--type", "f16", "--out-type", "f32").stderr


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
