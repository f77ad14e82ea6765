"""libpumice_blas: under Netlib's testers, and with arrays on devices."""

import re
import sys
from pathlib import Path

import pytest
from support import BUILD, devices, llvm, need_kernels, run, standin

LIBRARY = BUILD / "lib" / "libpumice_blas.so"
CALLER = BUILD / "tests" / "blas_caller"


def preloaded():
    """A sanitized library needs its runtime in front of it."""
    if b"__asan_init" not in LIBRARY.read_bytes():
        return {"LD_PRELOAD": str(LIBRARY)}
    folder = Path(run(llvm("clang"), "-print-resource-dir").stdout.strip())
    runtime = next(folder.glob("lib/*/libclang_rt.asan*64.so"), None) or next(
        folder.glob("lib/*/libclang_rt.asan.so")
    )
    return {"LD_PRELOAD": f"{runtime} {LIBRARY}", "ASAN_OPTIONS": "detect_leaks=0"}


@pytest.mark.parametrize(
    ("tester", "settings", "routine", "kind"),
    [
        ("xblat3s", "sblat3.in", "SGEMM", "f32"),
        ("xblat3d", "dblat3.in", "DGEMM", "f64"),
        ("xscblat3", "sin3", "cblas_sgemm", "f32"),
        ("xdcblat3", "din3", "cblas_dgemm", "f64"),
        ("xblat3c", "cblat3.in", "CGEMM", "f32"),
        ("xblat3z", "zblat3.in", "ZGEMM", "f64"),
        ("xccblat3", "cin3", "cblas_cgemm", "f32"),
        ("xzcblat3", "zin3", "cblas_zgemm", "f64"),
    ],
)
def test_netlibs_tester_passes_with_the_library_preloaded(tester, settings, routine, kind):
    program = next(Path("/usr/lib").glob(f"*/blas/{tester}"), None)
    if not program:
        pytest.skip("Debian's libblas-test is not installed")
    env = {**preloaded(), "LD_LIBRARY_PATH": str(program.parent)}
    given = program.with_name(settings).read_text()
    for log in ({}, {"PUMICE_GEMM_LOG": "log"}):  # with a log, no product takes the shortcut
        report = run(program, input=given, env=env | log).stdout
        for path in Path().glob("*.out"):
            report += path.read_text()
            path.unlink()
        passes = re.findall(rf"{routine} +PASSED THE (.*?) *(?:\(|$)", report, flags=re.M)
        assert passes[0] == "TESTS OF ERROR-EXITS"
        assert len(passes) == (3 if "cblas" in routine else 2)  # CBLAS has two layouts
        assert "***" not in report
    assert Path("log").read_text().count(f",{kind},") > 100  # so it was Pumice that computed


NAMES = [
    form.format(kind)
    for kind in "sdcz"
    for plain in ("{}gemm_", "{}gemm_64_", "cblas_{}gemm", "cblas_{}gemm64_")
    for form in (plain, f"scipy_{plain}")
] + [f"cblas_{kind}gemm_64" for kind in "sdcz"]

# Each name multiplies a row by a column. The 64-bit strides would be 0 if they were narrowed.
CALL_EACH = """
import ctypes as c, sys
for name in sys.argv[1:]:
    kind = name.split("gemm")[0][-1]
    real = c.c_float if kind in "sc" else c.c_double
    integer, stride = (c.c_int64, 2**32) if "64" in name else (c.c_int32, 2)
    a, b, result = (real * 4)(1, 2, 0, 1), (real * 4)(3, 4, 1, 0), (real * 2)(5, 6)
    alpha, beta = (real(x) if kind in "sd" else (real * 2)(x, 1) for x in (2, 1))
    m, k, lda, ld = map(integer, (1, 2, 1, stride))
    rest = [m, m, k, alpha, a, lda, b, ld, beta, result, ld]
    front = (102, 111, 111) if "cblas" in name else (b"N", b"N")
    getattr(c.CDLL(None), name)(*front, *(rest if "cblas" in name else map(c.byref, rest)))
    print(complex(*result))
"""


def test_every_name_takes_its_own_types():
    said = run(sys.executable, "-c", CALL_EACH, *NAMES, env=preloaded()).stdout
    real = complex(2 * (1 * 3 + 2 * 4) + 5, 6)
    both = (2 + 1j) * ((1 + 2j) * (3 + 4j) + 1j) + (1 + 1j) * (5 + 6j)
    assert said.split() == [str(both if re.search("[cz]gemm", name) else real) for name in NAMES]


def test_only_the_routines_are_exported():
    listing = run(llvm("llvm-nm"), "-D", "--defined-only", "-j", LIBRARY).stdout
    names = {name for name in listing.split() if not name.startswith("_")}
    assert names == set(NAMES)


@pytest.mark.parametrize("name", devices())
def test_each_array_may_be_on_the_host_or_the_device(name):
    assert run(CALLER, name).stdout == "++++++++ ++++++++\n"


@pytest.mark.parametrize(("gpus", "name"), [("sm_90,sm_90", "cuda:1"), ("gfx942,gfx942", "hip:1")])
def test_a_product_runs_on_the_gpu_that_holds_its_arrays(gpus, name):
    need_kernels(*gpus.split(","))
    said = run(CALLER, name, env=standin(gpus, PUMICE_GEMM_LOG="log")).stdout
    assert said == "+------- +-------\n"  # the stand-in's kernels compute nothing
    assert {line.split("\t")[1] for line in Path("log").read_text().splitlines()[1:]} == {
        "cpu",
        name,
    }


@pytest.mark.parametrize("gpus", ["sm_90", "gfx942"])
def test_a_driver_that_is_only_loaded_is_not_started(gpus):
    said = run(CALLER, "-", BUILD / "tests" / "libstandin.so", env=standin(gpus)).stdout
    assert said == "right, not started\n"


def test_without_a_handler_a_wrong_argument_is_named():
    assert "argument 11 of cblas_dgemm is wrong" in run(CALLER, "wrong").stderr
