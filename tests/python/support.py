"""What the Python tests share: the build, the command, and file formats read independently."""

import ctypes
import functools
import json
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PUMICE_BUILD", ROOT / "build")).resolve()
DATA = Path(os.environ.get("PUMICE_TEST_DATA", ROOT.parent / "shared" / "data"))
PUMICE = BUILD / "bin" / "pumice"

# Every MPI job stays on this machine, and may run as root and on fewer cores than it has ranks.
LOCAL_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "HYDRA_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "HWLOC_COMPONENTS": "-gl",
    "MPIEXEC_TIMEOUT": "300",
}


def run(*command, status=0, env=None, **options):
    done = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, **(env or {})},
        timeout=600,
        check=False,
        **options,
    )
    assert done.returncode == status, done.stderr + done.stdout
    return done


def pumice(*arguments, **options):
    return run(PUMICE, *arguments, **options)


def refusal(*arguments, status=1, **options):
    """The message of a command that must fail."""
    return pumice(*arguments, status=status, **options).stderr


def devices():
    return [d["name"] for d in json.loads(pumice("devices", "--json").stdout)["devices"]]


def data_file(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not in PUMICE_TEST_DATA")
    return DATA / name


def standin(gpus, **more):
    """The environment in which the stand-in driver offers those GPUs, and no real driver starts."""
    chosen, other = ("CUDA", "HIP") if gpus.startswith("sm_") else ("HIP", "CUDA")
    return {
        f"PUMICE_{chosen}_LIBRARY": str(BUILD / "tests" / "libstandin.so"),
        f"PUMICE_{other}_LIBRARY": "absent.so",
        "PUMICE_DEVICE": "",
        "STANDIN_GPUS": gpus,
        **more,
    }


def llvm(tool):
    found = [shutil.which(f"{tool}{suffix}") for suffix in (*range(-30, -18), "")]
    return next(path for path in found if path)


def search_paths(path):
    """The folders in which an ELF file has its libraries looked for."""
    lists = re.findall(r"R(?:UN)?PATH.*\[(.*)\]", run(llvm("llvm-readelf"), "-d", path).stdout)
    return [folder for text in lists for folder in text.split(":")]


def save(name, array, dtype=None):
    np.save(name, np.asarray(array, dtype))
    return f"{name}.npy"


def safetensors_bytes(header, data):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def read_safetensors(path):
    """Each tensor by name, as float64."""
    data = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    tensors, header = {}, json.loads(data[8:start])
    header.pop("__metadata__", None)
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        raw = data[start + begin : start + end]
        if entry["dtype"] == "BF16":
            values = (np.frombuffer(raw, "<u2").astype("<u4") << 16).view("<f4")
        else:
            values = np.frombuffer(
                raw, f"<{entry['dtype'][0].lower()}{int(entry['dtype'][1:]) // 8}"
            )
        tensors[name] = values.reshape(entry["shape"]).astype(np.float64)
    return tensors


def bundle_entries(data):
    """A bundle's entries of kernels and of images, read as docs/formats.md specifies."""
    kernels, images = struct.unpack_from("<HH", data, 28)
    entries = [data[32 + 64 * number :][:64] for number in range(kernels + images)]
    return entries[:kernels], entries[kernels:]


def bundle_kernels(path):
    kernels, _ = bundle_entries(Path(path).read_bytes())
    return tuple(entry[:60].rstrip(b"\0").decode() for entry in kernels)


def bundle_images(path):
    """Each target's code in a bundle."""
    data = Path(path).read_bytes()
    targets, codes = [], []
    for entry in bundle_entries(data)[1]:
        target, offset, base, packed, size = struct.unpack("<48sIIII", entry)
        targets.append(target.rstrip(b"\0").decode())
        codes.append(unzstd(data[offset : offset + packed], size, codes[base - 1] if base else b""))
    return dict(zip(targets, codes, strict=True))


@functools.cache
def zstd_context():
    library = ctypes.CDLL("libzstd.so.1")
    library.ZSTD_createDCtx.restype = ctypes.c_void_p
    library.ZSTD_decompress_usingDict.argtypes = [ctypes.c_void_p] + [
        ctypes.c_char_p,
        ctypes.c_size_t,
    ] * 3
    return library, library.ZSTD_createDCtx()


def unzstd(frame, size, prefix):
    (library, context), code = zstd_context(), ctypes.create_string_buffer(size)
    arguments = (code, size, frame, len(frame), prefix, len(prefix))
    assert library.ZSTD_decompress_usingDict(context, *arguments) == size
    return code.raw


@functools.cache
def built_targets():
    if build_setting("PUMICE_TARGETS") == "none":
        return []
    return list(bundle_images(BUILD / "kernels" / "move.pmk"))


def need_kernels(*chips):
    """Skips the test unless the build has kernels for each chip: sm_90, say, or cpu."""
    for chip in chips:
        if not any(target.startswith(chip) for target in built_targets()):
            pytest.skip(f"PUMICE_TARGETS lacks {chip}")


def build_setting(name):
    """A variable of the build's CMake cache."""
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), flags=re.M)[1]


def ratings_as_bags():
    """MovieTweetings: each user's movies, numbered from 0, the offsets, and the ratings."""
    lines = data_file("clicks/movietweetings_100k_ratings.dat").read_text().splitlines()
    table = np.array(sorted(tuple(map(int, line.split("::"))) for line in lines))
    lengths = np.unique(table[:, 0], return_counts=True)[1]
    movies = np.unique(table[:, 1], return_inverse=True)[1]
    return movies, np.concatenate([[0], np.cumsum(lengths)]), table[:, 2].astype(np.float32)
