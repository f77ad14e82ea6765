"""The library as a file, the examples, `pumice cc`, `pumice bench` and traces."""

import json
import re
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from support import (
    BUILD,
    ROOT,
    bundle_images,
    llvm,
    need_kernels,
    pumice,
    refusal,
    run,
    save,
    standin,
)

LIBRARY = BUILD / "lib" / "libpumice.so"
EXAMPLES = BUILD / "examples"


def test_the_library_exports_its_interface_and_needs_only_libc():
    paths = set((ROOT / "include/pumice").glob("*.h")) - {ROOT / "include/pumice/mpi.h"}
    paths.add(ROOT / "include/pumice/detail/cpu_product.h")  # for libpumice_blas
    headers = "".join(path.read_text() for path in paths)
    declared = set(re.findall(r"^PUMICE_API [^(]*?(pumice_\w+)\(", headers, flags=re.M))
    exported = run(llvm("llvm-nm"), "-D", "--defined-only", "-j", LIBRARY).stdout.split()
    assert set(exported) == declared
    needed = re.findall(r"Shared library: \[(\w+)", run(llvm("llvm-readelf"), "-d", LIBRARY).stdout)
    assert set(needed) <= {"libc", "libm", "libpthread", "libdl", "ld", "libgcc_s"}
    assert LIBRARY.stat().st_size < 30_000_000


def test_the_header_is_strict_c_and_cxx():
    for language, standard in (("c", "c11"), ("c++", "c++11")):
        flags = ("-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-std={standard}")
        header = "#include <pumice/pumice.h>\n"
        run(llvm("clang"), *flags, f"-I{ROOT}/include", "-x", language, "-", input=header)


def test_the_recommender_checks_itself():
    assert "64 of 64 scores agree" in run(EXAMPLES / "recommend").stdout


def test_a_users_kernel_runs_on_every_device(device):
    need_kernels("cpu")
    said = run(EXAMPLES / "softmax", EXAMPLES / "softmax.pmk", env={"PUMICE_DEVICE": device}).stdout
    assert "16000 of 16000 values are right" in said


# ---- pumice cc ----

KERNEL = """#include <pumice/kernel.h>
typedef struct { int *x; } args_type;
PUMICE_KERNEL(set, args_type, args) { args->x[pumice_global_thread()] = VALUE; }
"""


def test_cc_writes_a_versioned_checksummed_bundle():
    Path("a $(b).c").write_text(KERNEL)
    targets = "cpu,sm_80,gfx1010,gfx90a:xnack+,gfx11-generic"
    pumice("cc", "a $(b).c", "-o", "k.pmk", "-DVALUE=7", "--targets", targets, "--block-threads=64")
    data = Path("k.pmk").read_bytes()
    header = struct.unpack_from("<8sIIQIHH", data)
    assert header == (b"PUMICEKB", 2, zlib.crc32(data[16:]), len(data), 64, 1, 5)
    assert struct.unpack_from("<60sI", data, 32) == (b"set".ljust(60, b"\0"), 8)
    images = bundle_images("k.pmk")
    assert b".maxntid 64" in images["sm_80"]
    flags = [struct.unpack_from("<I", images[t], 48)[0] for t in targets.split(",")[2:]]
    assert flags == [0x133, 0x73F, 0x01000054]


def test_cc_explains_failures_and_keeps_the_old_bundle():
    Path("k.c").write_text(KERNEL)
    Path("none.c").write_text("int x;")
    Path("k.pmk").write_text("old")
    assert "undeclared identifier 'VALUE'" in refusal("cc", "k.c", "-o", "k.pmk")
    assert "has no PUMICE_KERNEL" in refusal("cc", "none.c", "-o", "k.pmk")
    assert '"gfx7" is not a target' in refusal("cc", "k.c", "-o", "k.pmk", "--targets", "gfx7")
    assert "cannot run absent" in refusal("cc", "k.c", "-o", "k.pmk", "--clang", "absent")
    assert "multiple of 64" in refusal("cc", "k.c", "-o", "k.pmk", "--block-threads", "100")
    assert Path("k.pmk").read_text() == "old"


def test_more_chips_of_a_family_take_almost_no_room():
    need_kernels("gfx")
    source = ROOT / "tests/kernels/stored.c"
    pumice("cc", source, "-o", "one.pmk", "--targets=gfx1030")
    pumice("cc", source, "-o", "three.pmk", "--targets=gfx1030,gfx1031,gfx1032", "--by-family")
    assert Path("three.pmk").stat().st_size < 1.3 * Path("one.pmk").stat().st_size


def test_cc_copies_the_gpus_code_from_a_bundle_that_matches():
    Path("k.c").write_text(KERNEL)
    targets = "--by-family", "--targets", "cpu,sm_80,gfx1030,gfx1031"
    pumice("cc", "k.c", "-o", "old.pmk", "-DVALUE=7", *targets)
    again = "cc", "k.c", "-o", "new.pmk", "-DVALUE=8", "--gpu-code-from", "old.pmk"
    pumice(*again, *targets)
    old, new = bundle_images("old.pmk"), bundle_images("new.pmk")
    assert [new[target] == code for target, code in old.items()] == [False, True, True, True]
    assert "old.pmk: it has no code for gfx942" in refusal(*again, "--targets", "gfx942")
    assert "are not this source's" in refusal(*again, *targets, "--block-threads=64")


def kernel_with(declaration, statement):
    Path("k.c").write_text(f"""#include <pumice/kernel.h>
        typedef struct {{ double *x; _Complex double *z; }} args_type;
        {declaration};
        PUMICE_KERNEL(set, args_type, args) {{ {statement}; }}""")
    return "cc", "k.c", "-o", "k.pmk"


@pytest.mark.parametrize("target", ["cpu", "sm_80", "gfx942", "gfx1030 --by-family"])
@pytest.mark.parametrize(
    ("declaration", "statement", "name"),
    [
        ("", "args->z[0] *= args->z[1]", "__muldc3"),
        ("double sin(double)", "args->x[0] = sin(args->x[0])", "sin"),
        ("void helper(void)", "helper()", "helper"),
        ("extern double table[]", "args->x[0] = table[pumice_thread()]", "table"),
    ],
)
def test_cc_names_an_undefined_symbol(target, declaration, statement, name):
    said = refusal(*kernel_with(declaration, statement), "--targets", *target.split())
    assert re.search(rf"uses {name}, which nothing defines|undefined.* symbol: {name}\n", said)
    assert not Path("k.pmk").exists()


@pytest.mark.parametrize("target", ["cpu", "sm_80", "gfx942"])
def test_cc_points_from_clangs_maths_to_the_header(target):
    command = kernel_with("", "args->x[0] = __builtin_sin(args->x[0])")
    last_line = refusal(*command, "--targets", target).splitlines()[-1]
    assert re.search(r"\bsin\b.*<pumice/math.h>", last_line)


def test_cc_allows_the_calls_that_clang_makes_for_the_cpu():
    statement = """__builtin_memmove(args->x, args->z, pumice_thread());
        *args->x = __builtin_fma(__builtin_sqrt(*args->x), __builtin_floor(*args->x), 1)"""
    pumice(*kernel_with("", statement), "--targets", "cpu,sm_80,gfx942")


@pytest.mark.parametrize("family", ["gfx900,gfx90c", "gfx1010,gfx1013", "gfx1100,gfx1152"])
def test_a_chips_copy_of_its_familys_code_is_what_the_assembler_gives(family):
    """Only the first chip in the list is assembled."""
    images = []
    for chips in (family, ",".join(reversed(family.split(",")))):
        pumice(*kernel_with("", "args->x[pumice_thread()] *= 3"), "--by-family", "--targets", chips)
        images.append(bundle_images("k.pmk"))
    assert images[0] == images[1]
    assert len(set(images[0].values())) == 2


def test_a_chip_is_compiled_apart_from_its_family_only_for_a_unit_that_is_used():
    body = "\n#ifdef PUMICE_TARGET_DOT\n*(int *)args->x = 0x12345678;\n#endif\n"
    command = (*kernel_with("", body), "--by-family", "--targets=gfx1010,gfx1011,gfx1030,gfx1031")
    for options, expected in (((), "0011"), (("--uses=dot",), "0111")):
        pumice(*command, *options)
        found = [struct.pack("<I", 0x12345678) in code for code in bundle_images("k.pmk").values()]
        assert found == [digit == "1" for digit in expected]
    assert '--uses is "dots", which is not a unit' in refusal(*command, "--uses=dots", status=2)


def test_a_bundle_without_the_devices_code_lists_what_it_has():
    need_kernels("cpu")
    pumice("cc", ROOT / "examples/softmax_kernel.c", "-o", "k.pmk", "--targets", "sm_80,gfx900")
    said = run(EXAMPLES / "softmax", "k.pmk", env={"PUMICE_DEVICE": "cpu"}, status=1).stderr
    assert "only for sm_80, gfx900" in said


@pytest.mark.parametrize(
    "module",
    [
        "move/portable.c --by-family --targets all",
        "embed/pool.c --targets gfx11-generic,sm_75",
        "train/update.c -DVALUES=1 --block-threads=64 --targets gfx1010",
        "gemm/amd_matrix/kernel.c -DTILE_M=128 -DTILE_N=128 --targets gfx942,gfx1100",
        "gemm/mma/kernel.c -DTILE_M=64 -DTILE_N=64 --block-threads=128 --targets sm_75,sm_80",
        "gemm/hopper/kernel.c -DTALL=1 -DENDS=0 -DLAYOUT=LAYOUT_TN --block-threads=384"
        " --targets sm_90a",
    ],
)
def test_the_oldest_clang_compiles_the_kernels(module):
    if not shutil.which("clang-19"):
        pytest.skip("clang-19 is not installed")
    source, *options = module.split()
    options += ["--clang", "clang-19", "--flag=-Werror", f"-I{ROOT}", "-DTYPE=PUMICE_F16"]
    pumice("cc", ROOT / "kernels" / source, "-o", "k.pmk", *options)
    images = bundle_images("k.pmk")
    versions = {name: code[8] + 2 for name, code in images.items() if name.startswith("gfx")}
    assert versions == {name: 6 if "generic" in name else 5 for name in versions}
    assert images
    assert bool(versions) == ("gfx" in module or "all" in options)


def test_the_cmake_function_works_in_another_project():
    need_kernels("cpu")
    for name in ("softmax_kernel.c", "softmax.h"):
        shutil.copy(ROOT / "examples" / name, name)
    Path("CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.22)
        project(Mine NONE)
        include({ROOT}/cmake/PumiceKernels.cmake)
        pumice_add_kernels(mine.pmk softmax_kernel.c TARGETS cpu,gfx1030)
        add_custom_target(kernels ALL DEPENDS mine.pmk)""")
    run("cmake", "-B", "out", f"-DCMAKE_PREFIX_PATH={BUILD}")
    run("cmake", "--build", "out")
    run(EXAMPLES / "softmax", "out/mine.pmk", env={"PUMICE_DEVICE": "cpu"})


# ---- pumice bench ----


@pytest.mark.parametrize(
    ("suite", "case"),
    [("gemm", "f64 NN 64x64x64"), ("embed", "D=16 L=1 "), ("copy", "within"), ("queue", "trip")],
)
def test_bench_reports_json(suite, case):
    report = json.loads(pumice("bench", suite, "--only", case, "--json", "--device", "cpu").stdout)
    (result,) = report["results"]
    assert result["suite"] == suite
    assert case in result["case"]
    assert result["value"] > 0


def drawn_products(*options):
    said = pumice("bench", "gemm", "--json", "--device", "cpu", "--shrink", "16", *options).stdout
    return {result["case"]: result["value"] for result in json.loads(said)["results"]}


def test_a_seed_gives_the_same_products_however_many_are_drawn():
    few, more = (drawn_products("--only", "tiny", "--seed", "5", "--cases", n) for n in "13")
    *cases, mean, least = more
    assert list(few) == cases[:1]
    assert cases[0] not in drawn_products("--only", "tiny", "--seed", "6", "--cases", "1")
    speeds = [more[case] for case in cases]
    assert (mean, least) == ("tiny: geometric mean of 3", "tiny: least")
    assert more[mean] == pytest.approx(np.prod(speeds) ** (1 / 3), rel=1e-4)
    assert more[least] == min(speeds)


# ---- Traces ----


def traced_gemm(env, *more, **options):
    a = save("a", np.ones((800, 800), np.float32))
    return pumice("gemm", a, a, "-o", "o.npy", *more, env=env, **options)


def spans(path):
    events = json.loads(Path(path).read_text())["traceEvents"]
    rows = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    return [(rows[e["tid"]], e["cat"], e["name"]) for e in events if e["ph"] == "X"]


def test_a_cpu_run_is_traced_with_a_summary():
    env = {"PUMICE_DEVICE": "cpu", "PUMICE_TRACE": "t-%p.json", "PUMICE_TRACE_SUMMARY": "1"}
    assert re.search(r"^gemm +kernel +1 ", traced_gemm(env).stderr, flags=re.M)
    (path,) = Path().glob("t-[0-9]*.json")
    assert spans(path)[:2] == [
        ("cpu queue 1", "kernel", "gemm"),
        ("cpu queue 1: host", "wait", "host wait"),
    ]


def test_a_gpu_run_is_traced_by_queue():
    need_kernels("gfx942")
    traced_gemm(standin("gfx942", PUMICE_TRACE="t.json"), "--kernel", "mfma-128x128")
    assert [span[1:] for span in spans("t.json") if span[0] == "hip:0 queue 1"] == [
        ("copy", "copy to device"),
        ("copy", "copy to device"),
        ("kernel", "gemm_mfma_f32_128x128/gemm"),
        ("copy", "copy to host"),
    ]


def test_a_trace_that_cannot_be_written_is_refused_at_the_start():
    said = traced_gemm({"PUMICE_TRACE": "no/t.json"}, status=1).stderr
    assert "PUMICE_TRACE: cannot write no/t.json" in said


# ---- make run ----


def test_make_run_builds_for_the_gpus_present():
    def targets():
        script = ROOT / "scripts/local-targets"
        return run(script, ".", env={"HSA_OVERRIDE_GFX_VERSION": ""}).stdout.strip()

    def add_node(number, properties):
        node = Path(f"sys/class/kfd/kfd/topology/nodes/{number}")
        node.mkdir(parents=True)
        (node / "properties").write_text(properties)

    add_node(0, "simd_count 0\ngfx_target_version 0\n")
    assert targets() == "none"
    add_node(1, "simd_count 416\ngfx_target_version 90010\n")
    add_node(2, "simd_count 80\ngfx_target_version 100100\n")
    Path("dev").mkdir()
    Path("dev/nvidiactl").touch()
    assert targets() == "gfx1010,gfx90a,nvidia"
    add_node(3, "simd_count 256\n")
    assert "amd" in targets()
