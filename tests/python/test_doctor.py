"""`pumice doctor`, on real topologies and on made-up machines."""

import itertools
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from rocm_fixtures import (
    OVERRIDE,
    Machine,
    Report,
    after_fixes,
    assert_cured,
    elf,
    fat_binary,
    hip_library,
    invoke,
    write,
)
from support import PUMICE, ROOT, data_file, standin

# ---- Topologies ----

TOPOLOGIES = {
    "mi210-8x-two-hives": [(n, "gfx90a", 104, 64, None, False) for n in range(2, 10)],
    "mi300x-8x-cpx": [(n, "gfx942", 38, 64, None, False) for n in range(2, 65)],
    "vega10-2x-old-kernel": [(n, "gfx900", 64, 64, 17_163_091_968, False) for n in (1, 2)],
    "mi300a-4x": [(n, "gfx942", 228, 64, None, True) for n in range(4, 8)],
    "radeon-pro-w6600m-laptop": [(1, "gfx1032", 28, 32, 8_573_157_376, False)],
    "ryzen-5800h-igpu": [(1, "gfx90c", 8, 64, 32_082_518_016, True)],
    "raven-apu-plus-broken-dgpu": [
        (0, "gfx902", 11, 64, None, True),
        (1, None, 64, 64, None, False),
    ],
}


@pytest.mark.parametrize("name", TOPOLOGIES)
def test_real_topologies(name):
    report = Report(invoke("doctor", "--json", "--root", data_file(f"kfd/{name}")))
    keys = ("node", "target", "compute_units", "wave_size", "memory_bytes", "integrated")
    assert [tuple(gpu[key] for key in keys) for gpu in report.gpus] == TOPOLOGIES[name]
    assert report.column("visible") == [row[1] is not None for row in TOPOLOGIES[name]]
    assert report.problems == ({"gpu-half-started": "warning"} if "broken" in name else {})
    assert report.json["rocm_version"] is None
    assert {"devices-unknown", "no-libraries"} <= set(report.json["unchecked"])
    assert "No errors" not in invoke("doctor", "--root", data_file(f"kfd/{name}")).stdout


@pytest.mark.parametrize("chips", [["gfx1100"], ["gfx90a"] * 8, ["gfx942"] * 12, ["gfx1151"]])
def test_a_healthy_machine_has_no_findings(chips):
    machine = Machine(*chips, rocm="7.2.0", cwsr_size=19185664)
    report = machine.doctor()
    assert report.findings == []
    assert report.column("index") == list(range(len(chips)))
    assert "No errors and no warnings" in invoke("doctor", "--root", machine.root).stdout


def test_damaged_nodes_are_unknown_and_not_zero():
    machine = Machine("gfx1100")
    write(machine.nodes / "2/properties", b"\xff\xfejunk")
    write(machine.nodes / "3/properties", "simd_count 8\r\nsimd_per_cu 0\r\ngfx_target_version -5")
    write(machine.nodes / "notes/properties", "simd_count 8")
    report = machine.doctor()
    assert report.column("node") == [1, 3]
    keys = ("target", "effective_target", "compute_units", "memory_bytes", "integrated")
    assert [report.gpus[1][key] for key in keys] == [None] * 5
    assert report.ids == ["topology-unreadable", "chip-unknown"]


# ---- Failures that people reported ----


def test_780m_without_tensile_files():
    machine = Machine("gfx1103", kernels=["gfx1030", "gfx1100", "gfx1101", "gfx1102"])
    report = assert_cured(machine)
    finding = report["tensile-kernels-missing"]
    assert finding["severity"] == "error"
    parts = ("gfx1103", f"{machine.lib}/rocblas/library", "gfx1100, gfx1101, gfx1102", "absent")
    assert all(part in finding["message"] for part in parts)
    assert report.commands("tensile-kernels-missing") == [f"export {OVERRIDE}=11.0.2"]
    assert "unsupported" in finding["fix"]
    assert "librocrand.so.1" in report["kernels-missing"]["message"]


def test_override_left_over_from_an_earlier_card():
    machine = Machine("gfx90a", kernels=["gfx90a", "gfx1030"])
    report = assert_cured(machine, **{OVERRIDE: "10.3.0"})
    assert (report.gpus[0]["target"], report.gpus[0]["effective_target"]) == ("gfx90a", "gfx1030")
    assert report.problems == {"override-unsafe": "error"}
    assert report["override-unsafe"]["fix"] == f"unset {OVERRIDE}"
    text = invoke("doctor", "--root", machine.root, env={OVERRIDE: "10.3.0"}).stdout
    assert "gfx90a posing as gfx1030" in text


def test_integrated_gpu_as_device_0():
    machine = Machine("gfx1036", "gfx1100", kernels=["gfx1030", "gfx1100"])
    report = assert_cured(machine)
    assert "is device 0, the default" in report["integrated-gpu"]["message"]
    assert "gfx1036" in report["kernels-missing"]["message"]
    assert set(report.fixes.splitlines()) == {"export ROCR_VISIBLE_DEVICES=1"}
    report = assert_cured(machine, ROCR_VISIBLE_DEVICES="1,0", HIP_VISIBLE_DEVICES="0,1")
    assert report.commands("integrated-gpu") == ["export HIP_VISIBLE_DEVICES=0"]


@pytest.fixture
def public_folder():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def test_devices_of_a_group_that_the_user_is_not_in(public_folder):
    machine = Machine("gfx1100", "gfx1100", root=public_folder / "root")
    as_root = os.getuid() == 0
    options = {"user": 65534, "group": 65534, "extra_groups": []} if as_root else {}
    options["program"] = shutil.copy(PUMICE, public_folder)
    group = 109 if as_root else os.getgid()
    write(machine.root / "etc/group", f"video:x:{group + 1}:nobody\nrender:x:{group}:\n")

    for device in ("dev/kfd", "dev/dri/renderD129"):
        os.chown(machine.root / device, -1, group)
        (machine.root / device).chmod(0o060)
        done = invoke("doctor", "--json", "--root", machine.root, cwd=public_folder, **options)
        report = Report(done)
        assert report.problems == {"permission-denied": "error"}
        assert f"/{device}, of the group render" in report["permission-denied"]["message"]
        assert report.commands("permission-denied") == ['sudo usermod -aG render "$USER"']
        assert report.column("visible") == [False, False]
        (machine.root / device).chmod(0o666)


def test_a_container_started_without_the_devices():
    machine = Machine("gfx1100", "gfx1100")
    write(machine.root / ".dockerenv")
    (machine.root / "dev/dri/renderD128").unlink()
    report = machine.doctor()
    assert (report.ids, report.column("index")) == (["gpus-withheld"], [None, 0])
    (machine.root / "dev/dri/renderD129").unlink()
    assert machine.doctor().problems == {"render-node-missing": "error"}
    (machine.root / "dev/kfd").unlink()
    assert "--device=/dev/kfd" in machine.doctor()["kfd-missing"]["fix"]


@pytest.mark.parametrize(
    ("rocm", "env", "words", "problems"),
    [
        ("6.0.2", {}, (), {"signal-pool-profiling": "warning"}),
        ("6.1.2", {}, (), {"signal-pool-profiling": "warning"}),
        ("6.1.2", {"ROC_SIGNAL_POOL_SIZE": 64}, (), {}),
        ("5.7.1", {}, (), {}),
        ("6.2.0", {}, (), {}),
        ("6.2.0", {"ROC_SIGNAL_POOL_SIZE": 4096}, (), {"signal-pool-over-limit": "warning"}),
        ("6.2.0", {"ROC_SIGNAL_POOL_SIZE": 2047}, ("--streams", 2), {}),
        ("6.2.0", {}, ("--streams", 64), {"signal-pool-over-limit": "warning"}),
        ("6.2.0", {"ROC_SIGNAL_POOL_SIZE": ""}, (), {"signal-pool-empty": "error"}),
        ("6.2.0", {"ROC_SIGNAL_POOL_SIZE_PROFILE": 64}, (), {"setting-misread": "warning"}),
    ],
)
def test_signal_pools(rocm, env, words, problems):
    machine = Machine("gfx1100", rocm=rocm)
    report = assert_cured(machine, *words, **env) if problems else machine.doctor(*words, **env)
    assert report.problems == problems


@pytest.mark.parametrize(
    ("chip", "rocm", "offered"),
    [("gfx90c", "5.7.1", True), ("gfx90c", "6.1.0", False), ("gfx1035", "5.7.1", False)],
)
def test_copies_that_hang_on_one_apu(chip, rocm, offered):
    machine = Machine(chip, rocm=rocm)
    assert ("export HSA_ENABLE_SDMA=0" in machine.doctor().fixes) == offered
    assert ("sdma-off" in machine.doctor(HSA_ENABLE_SDMA=0).ids) != offered


def test_mi300a_is_told_from_mi300x():
    machine = Machine("gfx942", device_id=0x74A0)
    write(machine.root / "sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never\n")
    report = machine.doctor()
    assert (report.column("product"), report.column("integrated")) == (["MI300A"], [True])
    assert report.ids == ["mi300a-mpi", "mi300a-huge-pages"]
    machine.add_gpu(1, "gfx942", device_id=0x74A1)
    report = machine.doctor()
    assert (report.column("product"), report.column("integrated")) == (["MI300X"], [False])
    assert report.ids == []


# ---- Numbering ----


@pytest.mark.parametrize(
    ("rocr", "hip", "cuda", "indices", "problem"),
    [
        ("2,0", None, None, [1, None, 0], None),
        (" 0x2 , 1", None, None, [None, 1, 0], None),
        ("gpu-ABCD02,0", None, None, [1, 0, None], None),
        ("GPU-abcd", None, None, [None] * 3, "no-visible-gpu"),
        ("1,1,2", None, None, [None, 0, None], "visible-list-cut"),
        ("", None, None, [None] * 3, "no-visible-gpu"),
        ("2", "2", None, [None] * 3, "no-visible-gpu"),
        ("2", "2", "2", [None] * 3, "no-visible-gpu"),
        ("2,1", "1", None, [None, 0, None], None),
        (None, "1,1,2,", None, [None, 0, 1], None),
        (None, "0, 1", None, [0, None, None], "visible-list-cut"),
        (None, "01", None, [None] * 3, "no-visible-gpu"),
        (None, "GPU-abcd03", None, [None, None, 0], None),
        (None, "", "1", [None] * 3, "no-visible-gpu"),
        (None, None, "1", [None, 0, None], None),
        (None, "2", "1", [None, None, 0], None),
    ],
)
def test_visibility_variables(rocr, hip, cuda, indices, problem):
    values = {"ROCR": rocr, "HIP": hip, "CUDA": cuda}
    env = {f"{key}_VISIBLE_DEVICES": value for key, value in values.items() if value is not None}
    machine = Machine("gfx90a", "gfx90a", "gfx90a")
    report = assert_cured(machine, **env) if problem else machine.doctor(**env)
    assert report.column("index") == indices
    assert report.column("visible") == [index is not None for index in indices]
    assert list(report.problems) == ([problem] if problem else [])


def test_an_override_for_one_node_counts_only_nodes_in_reach():
    machine = Machine("gfx1100", "gfx1100", "gfx1032", kernels=["gfx1030", "gfx1100"])
    (machine.root / "dev/dri/renderD128").unlink()
    report = assert_cured(machine, **{f"{OVERRIDE}_3": "10.3.0"})
    assert report.commands("kernels-missing") == [f"export {OVERRIDE}_2=10.3.0"]
    assert "override-unused" in report.problems


# ---- Overrides ----


@pytest.mark.parametrize(
    ("chip", "value", "kernels", "verdict"),
    [
        ("gfx1031", "10.3.0", ["gfx1030"], "safe"),
        ("gfx90c", "9.0.0", ["gfx900:xnack-", "gfx900"], "safe"),
        ("gfx1031", "10.3.0", ["gfx1030", "gfx1031"], "stale"),
        ("gfx1030", "10.3.0", ["gfx1030"], "idle"),
        ("gfx1151", "11.0.0", ["gfx1100"], "risky"),
        ("gfx1103", "11.0.0", ["gfx1100", "gfx1102"], "risky"),
        ("gfx1010", "10.3.0", ["gfx1030"], "unsafe"),
        ("gfx1010", "10.1.2", ["gfx1012"], "unsafe"),
        ("gfx906", "9.0.0", ["gfx900"], "unsafe"),
        ("gfx1100", "11.5.1", ["gfx1151"], "unsafe"),
        ("gfx942", "9.0.10", ["gfx90a"], "unsafe"),
        ("gfx803", "9.0.0", ["gfx900"], "unsafe"),
        ("gfx1170", "11.0.0", ["gfx1100"], "unjudged"),
        ("gfx1031", "10.3.9", ["gfx1030"], "no-such-chip"),
        ("gfx1031", "1.0.48", ["gfx1030"], "no-such-chip"),
        *(
            ("gfx1031", value, ["gfx1030"], "malformed")
            for value in (
                "",
                "10.3",
                "gfx1030",
                "10.3.0 ",
                "10.3.0\r",
                "9.0.a",
                "64.0.0",
                "1.2.3.4",
            )
        ),
    ],
)
def test_verdicts_on_overrides(chip, value, kernels, verdict):
    report = Machine(chip, kernels=kernels).doctor(**{OVERRIDE: value})
    assert [name for name in report.ids if name.startswith("override")] == [f"override-{verdict}"]
    assert report.column("visible") == [verdict not in ("malformed", "no-such-chip")]
    if chip == "gfx1031" and report.problems and verdict != "stale":
        assert after_fixes(report, **{OVERRIDE: value}) == {OVERRIDE: "10.3.0"}


# From the instruction sets, and not from the table under test.
SAFE = {
    **dict.fromkeys(["gfx902", "gfx909", "gfx90c"], "9.0.0"),
    **dict.fromkeys(["gfx1011", "gfx1012", "gfx1013"], "10.1.0"),
    **{f"gfx{number}": "10.3.0" for number in range(1031, 1037)},
    "gfx1030": "10.3.1",
    "gfx1101": "11.0.0",
    "gfx1103": "11.0.2",
    "gfx1150": "11.5.2",
    "gfx1152": "11.5.0",
    "gfx1153": "11.5.0",
    "gfx1200": "12.0.1",
    "gfx1201": "12.0.0",
}
CHIPS = re.findall(r'^    \{"(gfx\w+)",', (ROOT / "src/base/targets.c").read_text(), flags=re.M)


@pytest.mark.parametrize("chip", CHIPS)
def test_only_safe_overrides_are_advised_or_set(chip):
    machine = Machine(chip, kernels=[other for other in CHIPS if other != chip])
    expected = {OVERRIDE: SAFE[chip]} if chip in SAFE else {}
    report = machine.doctor()
    assert after_fixes(report) == expected
    assert machine.settings("--gemm", "never") == expected
    assert ("No setting cures" in report.fixes) == (chip not in SAFE)
    assert (OVERRIDE in report.fixes) == (chip in SAFE)


@pytest.mark.parametrize("rocm", ["6.2.4", "6.3.0"])
def test_no_advice_breaks_another_gpu(rocm):
    chips = ["gfx1010", "gfx1031", "gfx1036", "gfx1100", "gfx1101"]
    for number, pair in enumerate(itertools.permutations(chips, 2)):
        machine = Machine(*pair, rocm=rocm, kernels=["gfx1030", "gfx1100"], root=f"{number}")
        for env in (after_fixes(machine.doctor()), machine.settings()):
            report = machine.doctor(**env)
            assert not any(name.startswith("override") for name in report.problems), (pair, env)
            assert any(report.column("visible"))
        if rocm == "6.3.0":
            assert_cured(machine)


def test_no_override_that_would_lose_a_library():
    machine = Machine("gfx1032", kernels=["gfx1030"])
    program = machine.program("gfx1032", needed=["librocblas.so.4"])
    assert OVERRIDE not in machine.doctor(program).fixes
    assert machine.settings("--gemm", "never", command=program) == {}


# ---- Settings ----


@pytest.mark.parametrize(
    ("chip", "env", "problem"),
    [
        ("gfx90a", {"HSA_NO_SCRATCH_RECLAIM": "true"}, "setting-misread"),
        ("gfx90a", {"HSA_XNACK": "1 "}, "setting-misread"),
        ("gfx90a", {"HSA_SCRATCH_SINGLE_LIMIT": "512M"}, "setting-misread"),
        ("gfx906", {"HSA_NO_SCRATCH_RECLAIM": "1"}, "scratch-slowdown"),
        ("gfx1013", {"HSA_ENABLE_SDMA": "1"}, "sdma-forced"),
        ("gfx1100", {"HSA_XNACK": "1"}, "xnack-refused"),
        ("gfx90a", {"UCX_TLS": "rc,sm"}, "ucx-without-rocm"),
        ("gfx90a", {"UCX_TLS": "^rocm"}, "ucx-without-rocm"),
    ],
)
def test_settings_that_miss_their_mark(chip, env, problem):
    assert assert_cured(Machine(chip), **env).problems == {problem: "warning"}


def test_xnack_decides_which_code_loads():
    machine = Machine("gfx90a")
    off, on = machine.program("gfx90a:xnack-"), machine.program("gfx90a:xnack+", name="on")
    assert machine.doctor(off).findings == []
    assert assert_cured(machine, off, HSA_XNACK=1).problems == {"xnack-mismatch": "error"}
    assert assert_cured(machine, on).commands("xnack-mismatch") == ["export HSA_XNACK=1"]


def test_the_xnack_mode_of_a_vega_apu_is_the_kernels():
    machine = Machine("gfx90c")
    program = machine.program("gfx90c:xnack-")
    assert machine.doctor(program).ids == ["xnack-unknown"]
    for no_retry, ids in (("1", []), ("0", ["xnack-mismatch"])):
        write(machine.root / "sys/module/amdgpu/parameters/noretry", no_retry)
        assert machine.doctor(program).ids == ids


def test_rccl_on_old_firmware():
    machine = Machine("gfx942", fw_version=138)
    assert machine.doctor()["rccl-scratch"]["severity"] == "note"
    write(machine.lib / "librccl.so.1", hip_library("gfx942"))
    assert assert_cured(machine).problems == {"rccl-scratch": "warning"}


def test_cray_mpich_needs_both_the_variable_and_the_library():
    machine = Machine("gfx90a")
    linked = machine.program("gfx90a", needed=["libmpi_cray.so.12", "libmpi_gtl_hsa.so.0"])
    bare = machine.program("gfx90a", needed=["libmpi_cray.so.12"], name="bare")
    assert assert_cured(machine, linked).problems == {"mpi-gpu-support-off": "warning"}
    report = assert_cured(machine, bare, MPICH_GPU_SUPPORT_ENABLED=1)
    assert report.problems == {"mpi-transport-missing": "error"}


# ---- Other machines ----


def test_machines_without_kfd():
    machine = Machine(rocm=None)
    shutil.rmtree(machine.root / "sys")
    assert (machine.doctor().ids, machine.doctor().gpus) == (["no-gpu"], [])
    write(machine.root / "dev/dxg")
    assert machine.doctor().ids == ["wsl-library-missing", "wsl"]
    write(machine.root / "usr/lib/wsl/lib/libdxcore.so")
    assert machine.doctor(HSA_ENABLE_DXG_DETECTION=0).ids == ["wsl-detection-off", "wsl"]
    write(machine.root / "sys/bus/pci/devices/0000:03:00.0/vendor", "0x1002\n")
    write(machine.root / "sys/bus/pci/devices/0000:03:00.0/class", "0x030000\n")
    assert machine.doctor().problems == {"driver-missing": "error"}
    write(
        machine.root / "proc/driver/nvidia/gpus/0000:01:00.0/information", "Model: \t NVIDIA T4\n"
    )
    report = machine.doctor()
    assert (report.problems, report.column("product")) == ({}, ["NVIDIA T4"])


def test_a_ryzen_beside_an_nvidia_card_is_healthy():
    machine = Machine("gfx1036", rocm=None)
    write(machine.root / "proc/driver/nvidia/gpus/0000:01:00.0/information", "Model: RTX 4090")
    assert machine.doctor(CUDA_VISIBLE_DEVICES=1).ids == ["apu-not-checked"]


@pytest.mark.parametrize(
    ("code", "runs"),
    [("sm_80", True), ("sm_89", False), ("sm_75", False), ("compute_75", True), ("sm_80a", False)],
)
def test_nvidia_kernels(code, runs):
    library = write("libmine.so", elf({".nv_fatbin": fat_binary(code)}))
    report = Report(invoke("doctor", "--json", library, "--save", "saved", env=standin("sm_86")))
    assert [gpu["target"] for gpu in report.gpus if gpu["vendor"] == "nvidia"] == ["sm_86"]
    assert ("cuda-kernels-missing" not in report.ids) == runs
    assert Report(invoke("doctor", "--json", "--root", "saved")).json == report.json
