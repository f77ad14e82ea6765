"""The rocBLAS and cuBLAS layers, and their place in `run` and `doctor`.

Products are computed on the CPU, behind tests/layers/vendor.c. PUMICE_TEST_HIP lists more ROCm
installs whose headers to compile the caller against, with colons.
"""

import os
import shutil
from pathlib import Path

import pytest
from rocm_fixtures import Machine, hip_library, invoke, write
from support import BUILD, PUMICE, ROOT, llvm, need_kernels, pumice, run

ROCBLAS, CUBLAS = (BUILD / "lib" / f"libpumice_{name}.so" for name in ("rocblas", "cublas"))
PROGRAMS = BUILD / "tests"
CALLER, OPENER = PROGRAMS / "rocblas_caller", PROGRAMS / "layer_opener"
ALL_RIGHT = "1140 products are right\n"
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def call_rocblas(*words, status=0, chip="gfx1010:xnack-", **env):
    env = {"LD_PRELOAD": str(ROCBLAS), "VENDOR_CHIP": chip, **env}
    return run(CALLER, *words, status=status, env=env)


def call_cublas(*words, status=0, **env):
    if not (PROGRAMS / "cublas_caller").exists():
        pytest.skip("the CUDA toolkit is not installed")
    env = {"LD_PRELOAD": str(CUBLAS), **env}
    return run(PROGRAMS / "cublas_caller", *words, status=status, env=env)


def test_every_rocblas_routine_is_served_and_its_shapes_can_be_tuned():
    assert call_rocblas(PUMICE_GEMM_LOG="log").stdout == ALL_RIGHT
    logged = {line.split("\t")[0] for line in Path("log").read_text().splitlines()[1:]}
    assert {shape.split(",")[1] for shape in logged} == {"f16", "bf16", "f32", "f64"}
    Path("few").write_text("".join(Path("log").read_text().splitlines(keepends=True)[:2]))
    said = pumice("tune", "gemm", "--device=cpu", "--candidates=1", "--dry-run", "--log", "few")
    assert "13x19x9,f16" in said.stdout


def test_every_gemv_routine_is_served_with_any_increments():
    assert call_rocblas("gemv").stdout == "288 products are right\n"
    assert "got 99" in call_rocblas("gemv", status=1, PUMICE_ROCBLAS="gfx900").stderr


def test_wrong_and_empty_calls_get_the_statuses_of_rocblas():
    assert call_rocblas("statuses").stdout == "the statuses are right\n"


@pytest.mark.parametrize(
    ("chips", "served"),
    [("gfx1010", True), ("gfx900,gfx1010", True), ("all", True), ("gfx101,gfx10100,,", False)],
)
def test_only_the_chips_named_are_served(chips, served):
    done = call_rocblas(status=0 if served else 1, PUMICE_ROCBLAS=chips)
    assert done.stdout == (ALL_RIGHT if served else "Tensile is loaded\n")
    assert ("got 99" in done.stderr) != served  # the status of a call that reached the library


def test_packed_integers_are_forwarded_or_else_refused_by_name():
    assert call_rocblas("integers").stdout == "rocBLAS got 1 2 3 4 5 6 162\nstatus 99\n"
    done = call_rocblas("integers", PUMICE_ROCBLAS="gfx1010,all")
    assert done.stdout == "status 2\n"
    assert "rocblas_gemm_ex: neither" in done.stderr
    assert "A in i8_r, B in i8_r, C in i32_r" in done.stderr
    assert "with rocblas_gemm_flags_pack_int8x4" in done.stderr


def share_an_emulated_gpu(*words, chip="gfx1010", **env):
    need_kernels(chip)
    return run(PROGRAMS / "layer_sharer", *words, env={"EMULATED_GFX": chip, **env}).stdout


def test_the_layer_keeps_a_queue_that_the_program_destroys_until_its_stream_goes():
    assert share_an_emulated_gpu("destroy") == "9\n"


def test_once_the_program_has_destroyed_its_queue_the_stream_may_go_behind_the_layers_back():
    assert share_an_emulated_gpu("unseen") == "9\n"


@pytest.mark.parametrize("library", ["rocblas", "blas"])
def test_a_product_leaves_the_programs_bad_index_for_the_program(library):
    assert share_an_emulated_gpu(library) == "9\n"


ALT_IMPL = "ROCBLAS_INTERNAL_FP16_ALT_IMPL"


@pytest.mark.parametrize(
    ("flags", "env", "kept"),
    [
        (0x0, {}, False),
        (0x4, {}, True),
        (0x10, {}, True),
        (0x0, {ALT_IMPL: "1"}, True),
        (0x0, {f"{ALT_IMPL}_RNZ": "1"}, True),
        (0x4, {ALT_IMPL: "0"}, False),
        (0x4, {f"{ALT_IMPL}_RNZ": "0"}, True),
    ],
)
def test_an_mi200_keeps_subnormal_halves_when_rocblas_would(flags, env, kept):
    assert int(share_an_emulated_gpu("subnormals", flags, chip="gfx90a", **env)) == 64 * kept


def test_a_library_that_was_opened_privately_is_found():
    said = run(OPENER, PROGRAMS / "librocblas-vendor.so", env={"LD_PRELOAD": str(ROCBLAS)}).stdout
    assert said.startswith("status 99\n")


def test_the_caller_compiles_against_the_headers_of_rocblas():
    prefixes = ["/usr", "/opt/rocm", *filter(None, os.getenv("PUMICE_TEST_HIP", "").split(":"))]
    prefixes = [p for p in prefixes if Path(p, "include/rocblas/rocblas.h").exists()]
    if not prefixes:
        pytest.skip("rocblas.h is not installed")
    for prefix in prefixes:
        flags = ["-DREAL_HEADERS", "-D__HIP_PLATFORM_AMD__", f"-isystem{prefix}/include"]
        source = ROOT / "tests/layers/rocblas_calls.c"
        assert not run(llvm("clang"), "-fsyntax-only", *flags, source).stderr


def test_every_cublas_routine_is_served():
    assert call_cublas().stdout == "720 products are right\n"


def test_cublaslt_is_served_with_the_epilogues_that_pumice_has():
    assert call_cublas("epilogues").stdout.splitlines() == [
        "status 0: -3.00 -2.00 -1.00 0.00",
        "status 0: 7.00 18.00 -31.00 40.00",
        "status 0: 7.00 18.00 0.00 40.00",
        "status 0: -0.00 -0.05 -0.16 0.00",
        "status 99: 0.00 0.00 0.00 0.00",
    ]


def test_cublaslt_is_served_in_fp8_with_the_scales_that_pumice_has():
    said = call_cublas("scales").stdout
    if not said:
        pytest.skip("the CUDA toolkit is older than 12.9")
    assert said.splitlines() == ["status 0"] * 4 + ["status 99"]


def test_a_thread_in_a_context_of_its_own_is_left_to_cublas():
    assert "got 99" in call_cublas(status=1, VENDOR_OWN_CONTEXT="1").stderr


def test_without_scratch_rocblas_is_served_all_the_same_and_cublas_is_not():
    assert call_rocblas(VENDOR_NO_SCRATCH="1").stdout == ALL_RIGHT
    said = call_cublas(status=1, VENDOR_NO_SCRATCH="1").stderr
    assert "cublasHgemm is left to cuBLAS: no scratch" in said
    assert "got 99" in said


def test_a_program_without_a_gpu_library_is_unchanged():
    def files(**env):
        done = run(OPENER, env={"PUMICE_GEMM_LOG": "log", **env})
        assert not done.stderr
        return {line.split("/")[-1] for line in done.stdout.splitlines() if "/" in line}

    driver = str(PROGRAMS / "libstandin.so")
    preloaded = files(
        LD_PRELOAD=f"{ROCBLAS}:{CUBLAS}", PUMICE_HIP_LIBRARY=driver, PUMICE_CUDA_LIBRARY=driver
    )
    added = {name.split(".")[0] for name in preloaded - files()}
    assert added - {"libm"} == {"libpumice", "libpumice_rocblas", "libpumice_cublas"}
    assert not Path("log").exists()


@pytest.mark.parametrize(("library", "count"), [(ROCBLAS, 62), (CUBLAS, 42)])
def test_only_the_vendors_names_are_exported(library, count):
    listing = run(llvm("llvm-nm"), "-D", "--defined-only", "-j", library).stdout
    names = [name for name in listing.split() if not name.startswith("_")]
    assert len(names) == count
    assert all(name.startswith(("rocblas_", "cublas")) or "StreamDestroy" in name for name in names)


def test_run_makes_a_program_work_on_a_chip_that_rocblas_lacks():
    machine = Machine("gfx1010", kernels=["gfx1030"])
    done = machine.run("--for", machine.lib, "--", CALLER, VENDOR_CHIP="gfx1010:xnack-")
    assert (done.returncode, done.stdout) == (0, ALL_RIGHT)
    assert "rocBLAS has no kernels for gfx1010, so Pumice does" in done.stderr


def test_run_serves_only_the_gpus_that_nothing_else_helps():
    machine = Machine("gfx1010", "gfx1032", "gfx1100", "gfx803", kernels=["gfx1030", "gfx1100"])
    override = {f"{OVERRIDE}_2": "10.3.0"}
    layer = {"LD_PRELOAD": str(ROCBLAS), "PUMICE_ROCBLAS": "gfx1010"}
    assert machine.settings() == {**override, **layer}
    assert machine.settings(ROCR_VISIBLE_DEVICES="2,3") == {}
    assert machine.settings("--gemm", "never") == override
    assert machine.settings("--preset", "none") == {}
    assert machine.settings("--gemm", "always")["PUMICE_ROCBLAS"] == "gfx1010,all"
    assert "PUMICE_ROCBLAS" not in machine.settings(PUMICE_ROCBLAS="all")
    assert machine.run("--gemm", "yes", "true").returncode == 2


def test_run_steers_pytorch_to_rocblas_on_amd_when_asked_to_serve_it():
    steering = {"TORCH_BLAS_PREFER_HIPBLASLT": "0", "DISABLE_ADDMM_CUDA_LT": "1"}
    machine = Machine("gfx1201", kernels=["gfx1201"])
    assert machine.settings() == {}
    assert steering.items() <= machine.settings("--gemm", "always").items()
    theirs = machine.settings("--gemm", "always", TORCH_BLAS_PREFER_HIPBLASLT="1")
    assert theirs.keys() & steering.keys() == {"DISABLE_ADDMM_CUDA_LT"}
    hidden = machine.settings("--gemm", "always", ROCR_VISIBLE_DEVICES="")
    assert not hidden.keys() & steering.keys()


def test_run_adds_to_what_is_preloaded_already():
    machine = Machine()
    assert machine.settings("--gemm", "always", LD_PRELOAD="libm.so.6") == {
        "LD_PRELOAD": f"libm.so.6:{CUBLAS}:{ROCBLAS}",
        "PUMICE_ROCBLAS": "all",
    }
    said = machine.run("--gemm", "always", "--", OPENER, LD_PRELOAD="libm.so.6").stdout
    assert "libpumice_cublas" in said
    write(Path("profile"), f"LD_PRELOAD={ROCBLAS}\n")
    both = machine.settings("--gemm", "always", "--profile", "profile")["LD_PRELOAD"]
    assert both == f"{ROCBLAS}:{CUBLAS}"


@pytest.mark.parametrize(("prefix", "cause"), [("bare", "is missing"), ("a b", "space or colon")])
def test_run_says_why_it_cannot_preload(prefix, cause):
    Path(prefix, "bin").mkdir(parents=True)
    if prefix != "bare":
        write(Path(prefix, "lib", ROCBLAS.name))
    root = Machine("gfx1010", kernels=["gfx1030"]).root
    done = invoke("run", "--root", root, "--dry-run", program=shutil.copy(PUMICE, f"{prefix}/bin"))
    assert done.stdout == ""
    assert "did not set LD_PRELOAD" in done.stderr
    assert cause in done.stderr


def test_doctor_offers_the_layer_and_says_what_it_leaves():
    machine = Machine("gfx1010", kernels=["gfx1030"])
    write(machine.lib / "librocfft.so.0", hip_library("gfx1010"))
    (cure,) = machine.doctor()["tensile-kernels-missing"]["alternatives"]
    fix = " ".join(cure.replace("#", "").split())
    assert "pumice run -- PROGRAM" in fix
    assert "trsm" in fix
    assert "The kernels in librocrand.so.1 would still lack gfx1010" in fix


@pytest.mark.parametrize("chip", ["gfx1032", "gfx803"])
def test_doctor_does_not_offer_it_beside_an_override_or_on_a_chip_that_pumice_lacks(chip):
    assert "pumice run" not in str(Machine(chip, kernels=["gfx1030"]).doctor().findings)
