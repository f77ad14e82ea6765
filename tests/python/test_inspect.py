"""`pumice inspect`, on made-up files and on what clang and the build write."""

import json
import os
import random
import re
import struct
import subprocess
from pathlib import Path

import pytest
from rocm_fixtures import (
    bundle,
    compressed,
    elf,
    fat_binary,
    hip_library,
    invoke,
    kpack,
    kpack_library,
    padded,
    tensile,
    write,
)
from support import BUILD, PUMICE, ROOT, built_targets, llvm, need_kernels, run


def listing(*words, **options):
    done = invoke("inspect", "--json", *words, **options)
    assert done.returncode == 0, done.stderr
    return {entry["path"]: entry["targets"] for entry in json.loads(done.stdout)["files"]}


def targets(data, *words, **options):
    path = write("file", data) if isinstance(data, bytes) else data
    (found,) = listing(path, *words, **options).values()
    return found


def refusal(data, *words):
    done = invoke("inspect", write("file", data), *words)
    assert (done.returncode, done.stdout) == (1, "")
    assert "file: " in done.stderr
    return done.stderr


def test_every_bundle_in_a_section_counts():
    section = padded(
        bundle("gfx1030", "gfx90a:xnack-"),
        compressed(bundle("gfx906"), 1),
        compressed(bundle("gfx908"), 1, "zlib"),
        compressed(bundle("gfx1170"), 2),
        bundle("gfx1030", "gfx11-generic", code=bundle("gfx803")),
    )
    expected = ["gfx11-generic", "gfx906", "gfx908", "gfx90a:xnack-", "gfx1030", "gfx1170"]
    assert targets(elf({".hip_fatbin": section})) == expected


@pytest.mark.parametrize("method", ["zstd", "zlib"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_compressed_bundles_too_large_to_unpack_by_default(version, method):
    code = random.Random(1).randbytes(200_000) + bytes(65 << 20)
    large = compressed(bundle("gfx942", code=code), version, method)
    assert targets(large + compressed(bundle("gfx950"), version, method)) == ["gfx942", "gfx950"]


def test_verify_finds_damage_past_the_table():
    data = bytearray(compressed(bundle("gfx942", code=bytes(65 << 20)), 3))
    data[-2] ^= 1  # in the checksum
    assert targets(bytes(data)) == ["gfx942"]
    assert "does not unpack" in refusal(bytes(data), "--verify")


def test_what_clang_writes():
    bundler = Path(llvm("clang")).resolve().with_name("clang-offload-bundler")
    if not bundler.exists():
        pytest.skip("there is no clang-offload-bundler beside clang")
    Path("k.hip").write_text("__attribute__((global)) void k(int *x) { *x = 1; }")
    hip = (llvm("clang"), "-x", "hip", "k.hip", "-nogpuinc", "-nogpulib", "--cuda-device-only")
    chips = ("--offload-arch=gfx90a:xnack+", "--offload-arch=gfx1030")
    for more in ((), ("--offload-compress",)):
        run(*hip, *chips, *more, "-o", "k.hipfb")
        listed = run(bundler, "--list", "--type=o", "--input=k.hipfb").stdout
        assert set(targets("k.hipfb")) == set(re.findall(r"gfx\S+", listed))
        assert targets("k.hipfb") == ["gfx90a:xnack+", "gfx1030"]


def test_the_tables_machine_numbers_are_llvms():
    table = (ROOT / "src/base/targets.c").read_text()
    rows = re.findall(r'\{"(gfx[^"]+)",.*\{0x(\w\w),', table)
    rows += [(name, n) for n, name in re.findall(r'\{0x(\w\w), "(gfx\w+)"\}', table)]
    paths = [write(name, elf(machine=224, abi=3, flags=int(n, 16))) for name, n in rows]
    assert list(listing(*paths).values()) == [[name] for name, _ in rows]
    for path in paths:
        path.write_bytes(path.read_bytes()[:7] + b"\x40" + path.read_bytes()[8:])
    flags = re.findall(r"Flags: +0x(\w+)(?:, (gfx\S+?))?(?:,|$)", readelf(paths), flags=re.M)
    known = {int(number, 16): name for number, name in flags if name}
    assert len(known) > 35
    assert all(known.get(int(n, 16), name) == name for name, n in rows)


def readelf(paths):
    return run(llvm("llvm-readelf"), "-h", *paths).stdout


@pytest.mark.parametrize(
    ("machine", "abi", "flags", "expected"),
    [
        (224, 2, 0x73F, "gfx90a:xnack+"),
        (224, 3, 0xE3F, "gfx90a:sramecc+:xnack-"),
        (224, 3, 0x54C, "gfx942"),
        (224, 4, 0x01000054, "gfx11-generic"),
        (224, 1, 0x32F, "gfx906:sramecc+:xnack+"),
        (224, 3, 0x0FE, "amdgcn-0xfe"),
        (190, 7, 0x5A0D5A, "sm_90a"),
        (190, 8, 0x06007802, "sm_120"),
    ],
)
def test_code_objects(machine, abi, flags, expected):
    assert targets(elf(machine=machine, abi=abi, flags=flags)) == [expected]


def test_nvidia_fat_binaries():
    section = fat_binary("sm_80", "compute_80") + fat_binary("sm_90a", "sm_100f")
    assert targets(elf({".nv_fatbin": section})) == ["compute_80", "sm_80", "sm_90a", "sm_100f"]


def test_openmp_offloading_and_static_libraries():
    strings = b"arch\0gfx90a\0"
    image = struct.pack("<4sIQQQ", b"\x10\xff\x10\xad", 1, 88 + len(strings), 32, 40)
    image += struct.pack("<7Q", 0, 72, 1, 0, 0, 88, 93) + strings
    write("a.o", elf({".llvm.offloading": image}))
    write("b.o", elf({"__CLANG_OFFLOAD_BUNDLE__hip-amdgcn-amd-amdhsa-gfx908": b"x"}))
    run(llvm("llvm-ar"), "rcS", "libx.a", "a.o", "b.o")
    assert targets("libx.a") == ["gfx908", "gfx90a"]


def test_pumices_own_bundles():
    need_kernels("cpu")
    assert sorted(targets(BUILD / "kernels/move.pmk")) == sorted(built_targets())
    assert set(targets(BUILD / "lib/libpumice.so")) >= set(built_targets())


def test_kpack_archives_are_found_from_their_library():
    write("lib/libx.so", kpack_library("lib/libx.so", "../.kpack/blas_@GFXARCH@.kpack"))
    assert targets("lib/libx.so") == []
    assert "none of its archives" in invoke("inspect", "lib").stdout
    write(".kpack/blas_gfx1100.kpack", kpack("gfx1100", "lib/libw.so", "lib/libx.so"))
    write(".kpack/blas_gfx942.kpack", kpack("gfx942", "lib/libx.so.old"))
    write(".kpack/fft_gfx950.kpack", kpack("gfx950", "lib/libx.so"))
    assert targets("lib/libx.so") == ["gfx1100"]
    assert targets(".kpack/blas_gfx942.kpack") == ["gfx942"]
    other = ".kpack/fft_gfx950.kpack"
    assert targets("lib/libx.so", env={"ROCM_KPACK_PATH": other}) == ["gfx950"]
    assert targets("lib/libx.so", env={"ROCM_KPACK_PATH_PREFIX": other}) == ["gfx950", "gfx1100"]


def test_only_a_tensile_index_makes_a_chip_count():
    tensile("rocblas/library", "gfx90a", "gfx1030")
    write("rocblas/library/TensileLibrary_gfx908.yaml")
    write("rocblas/library/TensileLibrary_lazy_gfx1201.dat.zlib")
    write("rocblas/library/Kernels.so-000-gfx1010.hsaco")
    write("rocblas/library/TensileLibrary_Type_SS_Contraction_l_Ailk_fallback_gfx1012.hsaco")
    write("rocblas/library/TensileLibrary_Type_SS_Contraction_l_Ailk_gfx1012.dat")
    assert listing(".") == {"./rocblas/library": ["gfx908", "gfx90a", "gfx1030", "gfx1201"]}


def test_one_tensile_index_for_all_chips():
    for name in ("TensileLibrary.dat", "TensileLibrary_gfx906.co"):
        write(f"library/{name}")
    for chip in ("gfx1010", "gfx90a-xnack-"):
        write(f"library/Kernels.so-000-{chip}.hsaco")
    assert targets("library") == ["gfx906", "gfx90a", "gfx1010"]


def test_an_empty_tensile_subfolder_hides_a_chip_only_from_rocblas():
    for owner in ("rocblas", "hipblaslt"):
        tensile(f"{owner}/library", "gfx942", subfolders=True)
        tensile(f"{owner}/library", "gfx1100")
        tensile(f"{owner}/library/gfx90a-xnack-", "gfx90a")
        Path(f"{owner}/library/gfx1100").mkdir()
    assert targets("rocblas") == ["gfx90a:xnack-", "gfx942"]
    assert targets("hipblaslt") == ["gfx90a:xnack-", "gfx942", "gfx1100"]


def test_a_folder_lists_each_file_with_gpu_code_once():
    write("d/libx.so.1.0", hip_library("gfx1030"))
    write("d/plain.so", elf())
    write("d/notes.txt", "text")
    Path("d/libx.so").symlink_to("libx.so.1.0")
    Path("d/loop").symlink_to(".")
    Path("d/dangling").symlink_to("nowhere")
    os.mkfifo("d/pipe")
    assert listing("d") == {"d/libx.so.1.0": ["gfx1030"]}
    assert listing("d/plain.so") == {"d/plain.so": []}
    assert "not a regular file" in invoke("inspect", "d/pipe").stderr


def test_any_number_of_paths_with_any_names():
    names = [f"{number}.co" for number in range(300)] + ['-a "b"\n\x1b[2J']
    for name in names:
        write(name, bundle("gfx900"))
    assert list(listing("--", *names)) == names
    assert "\x1b" not in invoke("inspect", ".").stdout


GOOD = bundle("gfx1030", code=bytes(range(256)) * 4)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a 64-bit ELF file"),
        (b"\x7fELF\2\1", "the ELF header is cut short"),
        (hip_library("gfx900")[:-10], "the table of sections is cut short"),
        (GOOD[:-1], "is cut short: entry 1 needs 1024 bytes"),
        (GOOD[:24] + b"\xff" * 8, "claims 18446744073709551615 entries"),
        (bundle("gfx\x1b[2J"), "not text"),
        (elf({".hip_fatbin": GOOD + b"junk" * 10}), "should be an offload bundle at byte"),
        (compressed(GOOD, 2, "zlib")[:-5], "a compressed bundle is cut short"),
        (compressed(GOOD, 1, "zlib")[:-5], "it is cut short"),
        (compressed(GOOD, 3, "zlib", claim=1 << 40), "the limit is 16 GiB"),
        (compressed(GOOD + bytes(99), 2, "zlib", claim=len(GOOD)), "longer than stated"),
        (compressed(GOOD, 2, "zlib", claim=1 << 20), "shorter than stated"),
        (b"CCOB\4\0\1\0" + bytes(40), "has version 4"),
        (kpack("gfx900", "x")[:-4], "kpack's table is cut short"),
        (fat_binary("sm_80")[:-1], "a fat binary is cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(data, message):
    assert message in refusal(data)


def test_one_bad_file_does_not_hide_the_rest():
    done = invoke("inspect", write("bad", GOOD[:-1]), "absent", write("good", GOOD), "--json")
    files = json.loads(done.stdout)["files"]
    assert [(f["targets"], bool(f["error"])) for f in files] == [
        ([], True),
        ([], True),
        (["gfx1030"], False),
    ]
    assert done.returncode == 1


def test_a_library_of_gigabytes_takes_little_memory():
    step, count = 1 << 20, 2200
    table = bytearray(bundle("gfx942", code=b""))
    struct.pack_into("<Q", table, table.index(b"hipv4") - 16, step - len(table))
    with Path("large").open("wb") as file:  # with holes, so it takes no room
        for number in range(count):
            file.seek(number * step)
            file.write(table)
        file.truncate(count * step)
    assert targets("large") == ["gfx942"]
    if "asan" not in run(llvm("llvm-nm"), PUMICE).stdout:
        limited = ["sh", "-c", 'ulimit -v 200000; exec "$0" inspect large', PUMICE]
        assert b"2200 bundles" in subprocess.run(limited, capture_output=True, check=True).stdout
