"""Programs that open their GPU code at run time, and the cures for a chip that they lack."""

import shutil

import pytest
from rocm_fixtures import (
    OVERRIDE,
    SITE,
    Machine,
    Report,
    assert_cured,
    elf,
    fat_binary,
    hip_library,
    invoke,
    tensile,
)

CUDA_CODE = elf({".nv_fatbin": fat_binary("sm_80")})

# ---- llama.cpp and ollama ----


@pytest.mark.parametrize(
    "folder", ["usr/bin", "usr/lib/x86_64-linux-gnu/ggml/backends0", "srv/built-in", "named"]
)
def test_ggmls_backend_is_found_where_ggml_looks(folder):
    machine = Machine("gfx1100")
    machine.put("usr/lib/x86_64-linux-gnu/libggml.so.0", elf({".rodata": b"\0/srv/built-in\0"}))
    program = machine.put("usr/bin/transcribe", elf(needed=["libggml.so.0"]))
    env = {"GGML_BACKEND_PATH": "/named/libggml-hip.so"}
    machine.backend(f"{folder}/libggml-hip.so", "gfx1030")
    report = machine.doctor(program, **env)
    assert report.problems == {"kernels-missing": "error"}
    assert "Build libggml-hip.so again for gfx1100" in report.fixes
    machine.backend(f"{folder}/libggml-hip.so", "gfx1100")
    assert machine.doctor(program, **env).findings == []


def test_no_override_for_which_the_backend_has_no_code():
    machine = Machine("gfx1103", kernels=["gfx1102"])
    program = machine.llama("gfx1103")
    path = f"{program.parent}:/usr/bin:/bin"
    for words in (["llama-cli"], ["env", "A=1", "nice", "-n", "5", "llama-cli"]):
        said = machine.run("--dry-run", "--gemm=never", "--", *words, PATH=path)
        assert (said.stdout, "no kernels for gfx1103" in said.stderr) == ("", True)
        assert "`pumice doctor /llama/llama-cli`" in said.stderr
    finding = machine.doctor(program)["tensile-kernels-missing"]
    assert "Vulkan" in finding["fix"]
    assert "-DGPU_TARGETS=gfx1102" in finding["alternatives"][0]
    assert machine.settings(command=machine.llama("gfx1102")) == {OVERRIDE: "11.0.2"}


@pytest.mark.parametrize(
    ("backend", "ids"),
    [("cpu", ["cpu-only-build"]), ("cuda", ["wrong-vendor"]), ("vulkan", ["vulkan-not-checked"])],
)
def test_llama_without_hip_is_not_judged_by_the_install(backend, ids):
    machine = Machine("gfx1103", kernels=["gfx1102"])
    machine.put(f"llama/libggml-{backend}.so", elf())
    program = machine.put("llama/llama-server", elf())
    assert machine.doctor(program).ids == machine.doctor(program.parent).ids == ids
    assert machine.settings(command=program) == {}


def test_ollama_brings_its_own_rocblas():
    machine = Machine("gfx1010")
    program = machine.ollama("gfx1010", "gfx1030")
    folder = machine.root / "usr/local/lib/ollama/rocm"
    (folder / "rocblas/library/TensileLibrary_lazy_gfx1010.dat").unlink()
    report = machine.doctor(program, LD_LIBRARY_PATH="/opt/rocm/lib")
    assert report.problems == {"tensile-kernels-missing": "error"}
    assert str(folder) in report["tensile-kernels-missing"]["message"]
    assert "Vulkan" in report.fixes
    log = machine.put("log", 'msg="dropping ROCm device: no rocblas support for gfx target"')
    assert machine.doctor("--error", log, program)["tensile-kernels-missing"]["explains"]
    tensile(folder / "rocblas/library", "gfx1010")
    assert machine.doctor(program).findings == []
    shutil.rmtree(folder)
    assert "ollama-linux-amd64-rocm" in machine.doctor(program)["cpu-only-build"]["fix"]


def test_a_named_backend_is_loaded_beside_the_others_whatever_its_name():
    machine = Machine("gfx1103", kernels=["gfx1102"])
    program = machine.llama("gfx1102")
    machine.backend("mine/radeon.so", "gfx1103")
    assert OVERRIDE not in machine.settings(command=program, GGML_BACKEND_PATH="/mine/radeon.so")


def test_ollamas_backend_may_lie_above_its_rocm():
    machine = Machine("gfx1100", rocm=None)
    machine.backend("usr/lib/ollama/libggml-hip.so", "gfx1030")
    program = machine.put("usr/bin/ollama", elf())
    assert "ollama-linux-amd64-rocm" in machine.doctor(program)["library-missing"]["fix"]
    machine.install(machine.root / "usr/lib/ollama/rocm", "gfx1100")
    assert machine.doctor(program).problems == {"kernels-missing": "error"}


def test_ollamas_service_has_variables_of_its_own():
    machine = Machine("gfx1031")
    program = machine.ollama("gfx1030")
    machine.put("etc/systemd/system/ollama.service", '[Service]\nEnvironment="PATH=/bin"')
    assert "systemctl edit ollama" in machine.doctor(program).fixes
    report = machine.doctor(program, "--save", "saved", **{OVERRIDE: "10.3.0"})
    assert report.problems == {"service-lacks-variable": "warning"}
    assert Report(invoke("doctor", "--json", "--root", "saved")).json == report.json
    unit = f'[Service]\nEnvironment=KEY=secret "{OVERRIDE}=10.3.0"'
    machine.put("etc/systemd/system/ollama.service.d/override.conf", unit)
    report = machine.doctor(program)
    assert (report.problems, report.json["environment"]) == ({}, [f"{OVERRIDE}=10.3.0"])


# ---- Python ----


@pytest.mark.parametrize(
    "module", ["cupy_backends/cuda/api/runtime.cpython-312.so", "jax_plugins/xla_rocm7/plugin.so"]
)
def test_cupy_and_jax_are_judged_by_the_rocm_that_they_link(module):
    machine = Machine("gfx1032")
    machine.install(machine.root / "sw/lib", "gfx1030")
    python = machine.python({module: elf(needed=["libamdhip64.so.6"], runpath="/sw/lib")})
    for path in (python, machine.root / "venv"):
        report = assert_cured(machine, path)
        assert "/sw/lib/rocblas" in report["tensile-kernels-missing"]["message"]
    assert machine.settings(command=python) == {OVERRIDE: "10.3.0"}
    machine.python({module: elf(needed=["libamdhip64.so.5"])})
    assert machine.doctor(python).problems == {"library-missing": "error"}


@pytest.mark.parametrize(
    ("files", "problems"),
    [
        ({"torch/lib/libtorch_cpu.so": elf()}, {"cpu-only-build": "error"}),
        ({"torch/version.py": "\ncuda = None\nhip = None\nx = 1"}, {"cpu-only-build": "error"}),
        ({"torch/lib/libtorch_cuda.so": CUDA_CODE}, {"wrong-vendor": "error"}),
        ({"jaxlib/_jax.so": elf()}, {"cpu-only-build": "warning"}),
        ({"jax_plugins/xla_cuda12/plugin.so": elf()}, {"wrong-vendor": "warning"}),
        ({"cupy/_core/core.so": CUDA_CODE}, {"wrong-vendor": "warning"}),
    ],
)
def test_a_framework_that_cannot_reach_the_gpu(files, problems):
    machine = Machine("gfx1103", kernels=["gfx1102"])
    python = machine.python(files)
    for path in (python, machine.root / "venv"):
        assert machine.doctor(path).problems == problems
    said = machine.run("--dry-run", python)
    assert said.stdout == ""
    assert "is not built for ROCm: see `pumice doctor /venv/bin/python`" in said.stderr
    shutil.rmtree(machine.root / SITE)
    assert machine.doctor(machine.pytorch("gfx1103")).findings == []


@pytest.mark.parametrize(
    ("chips", "words"),
    [
        (["gfx1103"], "device-gfx1103"),
        (["gfx1036", "gfx1010"], "device-gfx1010"),
        (["gfx1036", "gfx1100"], "pytorch.org"),
    ],
)
def test_the_pytorch_that_is_advised_has_the_chip(chips, words):
    machine = Machine(*chips)
    python = machine.python({"torch/lib/libtorch_cuda.so": CUDA_CODE})
    assert words in machine.doctor(python)["wrong-vendor"]["fix"]


def test_rocms_own_wheels_are_loaded_before_pytorch():
    machine = Machine("gfx1103", rocm=None)
    machine.install(machine.root / SITE / "_rocm_sdk_libraries/lib", "gfx1103")
    needed = ["libamdhip64.so.6", "librocblas.so.4", "librocm_sysdeps_liblzma.so.5"]
    python = machine.python({"torch/lib/libtorch_hip.so": hip_library("gfx1103", needed=needed)})
    assert "The wheel brings" in machine.doctor(python)["library-missing"]["fix"]
    machine.put(f"{SITE}/_rocm_sdk_core/lib/rocm_sysdeps/lib/{needed[2]}", elf())
    assert machine.doctor(python).problems == {}


def test_a_second_framework_for_the_cpu_is_only_noted():
    machine = Machine("gfx1100")
    report = machine.doctor(machine.pytorch("gfx1100", more={"jaxlib/_jax.so": elf()}))
    assert (report.ids, report.problems) == (["cpu-only-build"], {})


def test_what_is_preloaded_takes_the_place_of_a_wheels_own():
    machine = Machine("gfx1100", kernels=["gfx1030"])
    python = machine.pytorch("gfx1100")
    assert machine.doctor(python).findings == []
    for env in ({"LD_PRELOAD": "/opt/rocm/lib/librocblas.so.4"}, {"LD_LIBRARY_PATH": machine.lib}):
        assert (
            str(machine.lib) in machine.doctor(python, **env)["tensile-kernels-missing"]["message"]
        )


def test_what_was_not_checked_is_not_called_sound():
    machine = Machine("gfx1100")
    for program in (machine.put("start", "#!/bin/sh"), machine.python({"other/x.so": elf()})):
        said = invoke("doctor", "--root", machine.root, program).stdout
        assert "No errors" not in said
        assert "not everything could be checked: see no-gpu-code" in said


# ---- Cures ----


def test_the_stand_in_is_the_nearest_chip():
    machine = Machine("gfx1152", kernels=["gfx1100", "gfx1150", "gfx1151"])
    program = machine.llama("gfx1100", "gfx1150", "gfx1151")
    assert assert_cured(machine, program).commands("kernels-missing") == [
        f"export {OVERRIDE}=11.5.0"
    ]
    assert machine.settings(command=program) == {OVERRIDE: "11.5.0"}


@pytest.mark.parametrize(
    ("chip", "kernels", "value"),
    [
        ("gfx1150", ["gfx1100", "gfx1151"], "11.5.1"),
        ("gfx1150", ["gfx1100", "gfx1102"], "11.0.2"),
        ("gfx1151", ["gfx1100", "gfx1102"], "11.0.0"),
        ("gfx1103", ["gfx1100", "gfx1101"], "11.0.0"),
    ],
)
def test_a_risky_stand_in_is_the_last_resort(chip, kernels, value):
    finding = Machine(chip, kernels=kernels).doctor()["tensile-kernels-missing"]
    assert f"rocm[libraries,devel,device-{chip}]" in finding["fix"]
    assert OVERRIDE not in finding["fix"]
    assert "pumice run" not in finding["fix"]
    assert f"{OVERRIDE}={value}" in finding["alternatives"][-1]


def test_the_package_is_named_and_the_report_ends_with_it():
    machine = Machine("gfx1010")
    python = machine.pytorch("gfx1030")
    report = machine.doctor(python)
    assert len({finding["fix"] for finding in report.findings}) == 1
    assert report.json["next_step"] == "tensile-kernels-missing"
    said = invoke("doctor", "--root", machine.root, python).stdout
    assert "'torch[device-gfx1010]'" in said.partition("Next step")[2]


def test_the_layer_comes_first_where_it_is_a_whole_cure():
    machine = Machine("gfx1010", kernels=["gfx1030"])
    machine.put("opt/rocm-6.4.2/lib/librocblas.so.4", hip_library("gfx1010"))
    report = machine.doctor(machine.program("gfx1010", needed=["librocblas.so.4"]))
    assert "pumice run -- PROGRAM" in report.fixes
    assert "No setting cures" not in str(report.findings)
