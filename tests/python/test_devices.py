"""Finding devices and choosing their kernels, with the stand-in driver posing as many GPUs."""

import json

import numpy as np
import pytest
from support import need_kernels, pumice, refusal, save, standin

NO_DRIVERS = {"PUMICE_CUDA_LIBRARY": "absent.so", "PUMICE_HIP_LIBRARY": "libm.so.6"}


def listing(env):
    return json.loads(pumice("devices", "--json", env={"PUMICE_DEVICE": "", **env}).stdout)


def default_of(env):
    return [d["name"] for d in listing(env)["devices"] if d["default"]]


def test_missing_and_broken_drivers_are_explained_and_the_cpu_works():
    problems = {b["name"]: b["problem"] for b in listing(NO_DRIVERS)["backends"]}
    assert "PUMICE_CUDA_LIBRARY: absent.so" in problems["cuda"]
    assert "it lacks hipInit" in problems["hip"]
    assert default_of(NO_DRIVERS) == ["cpu"]
    assert "HIP finds no GPU" in pumice("devices", env=standin("")).stdout


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cuda:0", "cannot open cuda:0: PUMICE_CUDA_LIBRARY"),
        ("hip:1", "there is no device hip:1, only hip:0"),
        ("gpu", '"gpu" is not a device'),
    ],
)
def test_a_named_device_is_never_swapped(name, message):
    a = save("a", [[1.0]])
    assert message in refusal("gemm", a, a, "-o", "o.npy", "--device", name, env=standin("gfx1100"))
    by_setting = refusal("gemm", a, a, "-o", "o.npy", env=standin("gfx1100", PUMICE_DEVICE=name))
    assert f"PUMICE_DEVICE: {message}" in by_setting


def test_the_default_is_the_discrete_gpu_that_has_kernels():
    need_kernels("gfx1036", "gfx1010", "gfx1100")
    assert default_of(standin("gfx1036/99/i,gfx1010/20")) == ["hip:1"]
    assert default_of(standin("gfx1010/20,gfx1100/48,gfx803/64")) == ["hip:1"]
    assert default_of(standin("gfx1036/1/i")) == ["hip:0"]


def test_hips_account_of_a_chip_is_corrected():
    """It counts RDNA's compute units in pairs, and up to 6.1.0 calls every APU discrete."""
    gpus = listing(standin("gfx1100/48,gfx1103/6,gfx942/304"))["devices"][:3]
    found = [(gpu["compute_units"], gpu["integrated"]) for gpu in gpus]
    assert found == [(96, False), (12, True), (304, False)]


def test_an_unknown_chip_is_told_how_to_be_added():
    gpu, cpu = listing(standin("gfx1399"))["devices"]
    assert "give it a row in src/base/targets.c" in gpu["problem"]
    assert (gpu["product"], cpu["default"]) == ('Stand-in "0"', True)
    assert "needs sm_75" in listing(standin("sm_61"))["devices"][0]["problem"]


def test_generic_code_needs_rocm_6_4():
    need_kernels("gfx11-generic")
    assert default_of(standin("gfx1154", STANDIN_HIP_VERSION="60443484")) == ["hip:0"]
    assert default_of(standin("gfx1154", STANDIN_HIP_VERSION="60342134")) == ["cpu"]


def kernel_for(gpu, dtype, **more):
    a = save("a", np.ones((256, 256), dtype))
    said = pumice("gemm", a, a, "--explain", "-o", "o.npy", env=standin(f"{gpu}/2", **more)).stdout
    assert f"({gpu})" in said
    return said.split("kernel:")[1].split()[0].split("-")[0]


@pytest.mark.parametrize(
    ("gpus", "f16", "f32", "f64"),
    [
        ("gfx1010:xnack- gfx1011 gfx1012 gfx1013", "portable", "portable", "portable"),
        ("gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c", "portable", "portable", "portable"),
        ("gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036", *["portable"] * 3),
        ("gfx908:sramecc+:xnack-", "mfma", "mfma", "portable"),
        ("gfx90a:sramecc+:xnack+ gfx942:sramecc+:xnack-", "mfma", "mfma", "mfma"),
        ("gfx950", "mfma", "mfma", "mfma"),
        ("gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152", "wmma", "fma", "portable"),
        ("gfx1153", "wmma", "fma", "portable"),
        ("gfx1200 gfx1201", "wmma", "fma", "portable"),
    ],
)
def test_each_amd_chip_gets_its_best_kernel(gpus, f16, f32, f64):
    for gpu in gpus.split():
        need_kernels(gpu.split(":")[0])
        assert [kernel_for(gpu, dtype) for dtype in ("f2", "f4", "f8")] == [f16, f32, f64]
        assert kernel_for(gpu, "f2", STANDIN_HIP_VERSION="50731921") == f16


def test_each_nvidia_card_gets_its_best_kernel():
    need_kernels("sm_75", "sm_80", "sm_90a")
    chosen = [kernel_for(gpu, "f2") for gpu in ("sm_75", "sm_89", "sm_90", "sm_120")]
    assert chosen == ["mma", "mma", "hopper", "mma"]


def test_the_selftest_passes_and_can_fail():
    need_kernels("cpu")
    report = pumice("selftest", "--device", "cpu:wave64", "--cases", "3", "--size", "40").stdout
    assert "quantize default          ok, 3 cases" in report
    assert "portable-64x64   ok, 42 cases" in report  # 7 fixed ones in 4 types, and 11 more
    need_kernels("gfx1010")
    broken = pumice("selftest", "--cases", "3", env=standin("gfx1010"), status=1).stdout
    assert "Kernels  gfx1010" in broken
    assert "gemm     portable-64x64   FAILED" in broken  # the stand-in's kernels do nothing
