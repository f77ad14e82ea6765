"""Each known-bad mix on a made-up machine, and doctor's reading of a log."""

import re
import shutil

import pytest
from rocm_fixtures import SITE, Machine, Report, after_fixes, elf, invoke, tensile
from support import ROOT

GIB = 1 << 30
KERNEL, OPTIONS, MEMORY = "proc/sys/kernel/osrelease", "proc/cmdline", "proc/meminfo"
DEVICE = "sys/class/drm/renderD128/device"
MES, VRAM = f"{DEVICE}/fw_version/mes_fw_version", f"{DEVICE}/mem_info_vram_total"
GTT, IOMMU = f"{DEVICE}/mem_info_gtt_total", f"{DEVICE}/iommu_group/type"
TTM, AMDTTM = (f"sys/module/{name}/parameters/pages_limit" for name in ("ttm", "amdttm"))
CWSR = "sys/module/amdgpu/parameters/cwsr_enable"
NODE = "sys/class/kfd/kfd/topology/nodes/1"
LINK, BANK = f"{NODE}/io_links/0/properties", f"{NODE}/mem_banks/0/properties"
UNIFIED = "GGML_CUDA_ENABLE_UNIFIED_MEMORY"
AITER = "VLLM_ROCM_USE_AITER"
PASTE = None  # the cure is to paste the fix

HEALTHY = {
    "rocm": "7.2.0",
    "cwsr_size": 19185664,
    KERNEL: "6.18.9-200.fc43.x86_64",
    OPTIONS: "root=UUID=hunter2 ro quiet",
    MEMORY: f"MemTotal:       {128 << 20} kB",
    MES: "0x0000008b",
    VRAM: GIB // 2,
    GTT: 112 * GIB,
    TTM: 112 << 18,
    IOMMU: "identity",
    LINK: "type 2\nnode_to 0\nflags 1",
    "proc/mounts": "tmpfs /dev/shm tmpfs rw,size=65536000k 0 0",
}


def bank(size):
    return f"heap_type 1\nsize_in_bytes {size}"


def package(name):
    return f"{SITE}/{name}.dist-info/METADATA"


def examine(chips, facts, *words):
    """`facts` are files, variables in capitals, and the program, ROCm's version and cwsr_size."""
    shutil.rmtree("root", ignore_errors=True)
    facts = {key: value for key, value in {**HEALTHY, **facts}.items() if value is not None}
    properties = {key: facts[key] for key in ("cwsr_size", "device_id") if key in facts}
    machine = Machine(*chips.split(), rocm=facts["rocm"], **properties)
    program = [getattr(machine, facts["program"])(*chips.split()[:1])] if "program" in facts else []
    for path, text in facts.items():
        if "/" in path:
            machine.put(path, elf() if ".so" in path and not text else text)
    return machine.doctor(*program, *words, **variables(facts))


def variables(facts):
    return {key: value for key, value in facts.items() if key.isupper()}


TORCH = {"program": "pytorch"}
RCCL = {**TORCH, f"{SITE}/torch/lib/librccl.so": ""}
VLLM = {**TORCH, package("vllm-0.16.0"): ""}
OLLAMA = {"program": "ollama"}

# The row, the GPUs, what is wrong, what cures it, and words of the fix.
CASES = [
    ("strix-halo-old-rocm", "gfx1151", {"rocm": "7.1.1"}, {"rocm": "7.2.0"}, "ROCm 7.2"),
    ("strix-halo-old-rocm", "gfx1151", {"rocm": "7.10.0"}, {"rocm": "7.11.0"}, "7.11"),
    ("strix-halo-old-kernel", "gfx1151", {"cwsr_size": None}, {"cwsr_size": 1}, "6.18.4"),
    ("strix-halo-firmware", "gfx1151", {MES: "0x00000083"}, {MES: "0x00000080"}, "0x80"),
    ("strix-halo-cwsr-hang", "gfx1151", {KERNEL: "6.17.0-5"}, {CWSR: 0}, "cwsr_enable=0"),
    ("phoenix-cwsr-hang", "gfx1103", {}, {OPTIONS: "amdgpu.cwsr_enable=0"}, "cwsr_enable=0"),
    ("rdna4-idle-load", "gfx1201", {MES: "0x00000084"}, PASTE, "GPU_MAX_HW_QUEUES=1"),
    ("rdna4-idle-load", "gfx1200", {MES: None, "program": "llama"}, {MES: "0x8b"}, "QUEUES=1"),
    (
        "rdna4-wake-lockup",
        "gfx1201 gfx1201",
        {f"{DEVICE}/power/control": "auto"},
        {f"{DEVICE}/power/control": "on"},
        "echo on",
    ),
    ("pcie-atomics-missing", "gfx1100", {LINK: "flags 13"}, {LINK: "flags 3"}, "slot"),
    (
        "gpu-resume-failed",
        "gfx1201",
        {f"{DEVICE}/power/runtime_status": "error"},
        {f"{DEVICE}/power/runtime_status": "active"},
        "runpm=0",
    ),
    ("polaris-dropped", "gfx803", {}, {"rocm": "6.4.2"}, "Vulkan"),
    (
        "strix-halo-vram-hidden",
        "gfx1151",
        {KERNEL: "6.14.0", CWSR: 0, VRAM: 96 * GIB, BANK: bank(31 * GIB // 2)},
        {KERNEL: "6.16.9", BANK: bank(96 * GIB)},
        "6.18.4",
    ),
    ("apu-vram-only", "gfx1035", {KERNEL: "6.8.0", BANK: bank(GIB // 2)}, {KERNEL: "6.10"}, "UMA"),
    (
        "apu-memory-limit",
        "gfx1151",
        {GTT: 64 * GIB, TTM: 64 << 18},
        {GTT: 112 * GIB, TTM: 112 << 18},
        f"ttm.pages_limit={112 << 18}",
    ),
    (
        "gtt-option-misspelt",
        "gfx1151",
        {OPTIONS: "ro amdgpu.gtt_size=122880"},
        {OPTIONS: "ttm.pages_limit=1"},
        "ttm.pages_limit",
    ),
    (
        "ttm-option-unused",
        "gfx1151",
        {OPTIONS: "ttm.pages_limit=30000000", AMDTTM: 64 << 18},
        {OPTIONS: "amdttm.pages_limit=30000000", AMDTTM: 30000000},
        "amdttm.pages_limit=30000000",
    ),
    ("gtt-over-ttm-limit", "gfx1150", {TTM: 64 << 18}, {TTM: 112 << 18}, f"={112 << 18}"),
    (
        "mi300a-memory-limit",
        "gfx942",
        {"device_id": 0x74A0, AMDTTM: 96 << 18},
        {AMDTTM: 128 << 18},
        "amdttm.pages_limit=33554432",
    ),
    (
        "iommu-translating",
        "gfx908 gfx908",
        {**RCCL, IOMMU: "DMA-FQ"},
        {IOMMU: "identity", OPTIONS: "iommu=pt"},
        "iommu=pt",
    ),
    (
        "shared-memory-small",
        "gfx942 gfx942",
        {**RCCL, "proc/mounts": "shm /dev/shm tmpfs rw,size=65536k,inode64 0 0"},
        {"proc/mounts": "tmpfs /dev/shm tmpfs rw 0 0"},
        "--ipc=host",
    ),
    (
        "rdna4-rccl-deadlock",
        "gfx1201 gfx1201",
        {**RCCL, f"{SITE}/torch/.info/version": "7.2.1"},
        {f"{SITE}/torch/.info/version": "7.1.1"},
        "7.1.1",
    ),
    ("ipc-legacy-mode", "gfx1201 gfx1201", {"HSA_ENABLE_IPC_MODE_LEGACY": 1}, PASTE, "LEGACY=0"),
    (
        "numa-balancing",
        "gfx942",
        {"proc/sys/kernel/numa_balancing": 1},
        {"proc/sys/kernel/numa_balancing": 0},
        "numa_balancing=0",
    ),
    ("ggml-unified-memory", "gfx1151", {"program": "llama", UNIFIED: 1}, PASTE, "unset"),
    ("ggml-unified-memory-zero", "gfx1100", {"program": "llama", UNIFIED: 0}, PASTE, "unset"),
    (
        "ollama-old-driver",
        "gfx1100",
        {**OLLAMA, "sys/module/amdgpu/version": "6.12.12"},
        {"sys/module/amdgpu/version": "6.14.14"},
        "amdgpu-install",
    ),
    (
        "ollama-skips-apu",
        "gfx1150",
        {**OLLAMA, "usr/local/lib/ollama/llama-server": ""},
        PASTE,
        "IGPU",
    ),
    (
        "torch-companion-foreign",
        "gfx1100",
        {**TORCH, package("torchvision-0.24.1"): ""},
        {package("torchvision-0.24.1"): None, package("torchvision-0.24.1+rocm7.2"): ""},
        "torchvision",
    ),
    (
        "torch-hipblaslt-forced",
        "gfx1030",
        {
            **TORCH,
            f"{SITE}/torch/lib/hipblaslt/library/TensileLibrary_lazy_gfx942.dat": "",
            "TORCH_BLAS_PREFER_HIPBLASLT": 1,
        },
        PASTE,
        "HIPBLASLT=0",
    ),
    (
        "torch-attention-off",
        "gfx1151",
        {**TORCH, f"{SITE}/torch/lib/libaotriton_v2.so": ""},
        {"TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL": 1},
        "EXPERIMENTAL=1",
    ),
    (
        "miopen-slow-search",
        "gfx1100",
        {**TORCH, f"{SITE}/torch/lib/libMIOpen.so": ""},
        {"MIOPEN_FIND_MODE": "FAST"},
        "MIOPEN_FIND_MODE=FAST",
    ),
    ("vllm-aiter-on-radeon", "gfx1201", {**VLLM, AITER: 1}, {AITER: 0}, "AITER=0"),
    ("vllm-aiter-off", "gfx942", VLLM, {AITER: 1}, "AITER=1"),
    (
        "vllm-lists-differ",
        "gfx90a gfx90a",
        {**VLLM, "HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "0,1"},
        PASTE,
        "unset CUDA",
    ),
    (
        "ray-rocr-list",
        "gfx90a gfx90a gfx90a",
        {**TORCH, package("ray-2.46.0"): "", "ROCR_VISIBLE_DEVICES": "2,1"},
        PASTE,
        "HIP_VISIBLE_DEVICES=2,1",
    ),
    (
        "wsl-runtime-native",
        "",
        {
            **TORCH,
            LINK: None,
            "dev/dxg": "",
            "usr/lib/wsl/lib/libdxcore.so": "",
            f"{SITE}/torch/lib/libhsa-runtime64.so": "",
        },
        {f"{SITE}/torch/lib/libhsa-runtime64.so": None},
        "torch/lib/libhsa-runtime64.so",
    ),
]


@pytest.mark.parametrize(
    ("row", "chips", "wrong", "cure", "words"), CASES, ids=[c[0] for c in CASES]
)
def test_a_mix_is_found_saved_and_cured(row, chips, wrong, cure, words):
    report = examine(chips, wrong, "--save", "saved")
    assert set(report.problems) <= {row}
    assert words in " ".join(report[row]["fix"].replace("#", "").split())
    assert Report(invoke("doctor", "--json", "--root", "saved")).json == report.json
    if cure is PASTE:
        cure = {**dict.fromkeys(variables(wrong)), **after_fixes(report, **variables(wrong))}
    cured = examine(chips, {**wrong, **cure})
    assert (row in cured.ids, cured.problems) == (False, {})


@pytest.mark.parametrize("program", [{}, {"program": "llama"}, OLLAMA, RCCL])
@pytest.mark.parametrize("chips", ["gfx1100 gfx1100", "gfx1151", "gfx1201", "gfx942 gfx942"])
def test_a_healthy_machine_meets_no_row(chips, program):
    assert examine(chips, program).problems == {}


def test_what_later_releases_accept_is_only_noted():
    lists = {"ROCR_VISIBLE_DEVICES": 0, "HIP_VISIBLE_DEVICES": 0}
    report = examine("gfx1201", {**VLLM, AITER: 1, package("ray-2.50.0"): "", **lists})
    assert report.problems == {}
    assert {"vllm-aiter-on-radeon", "ray-rocr-list"} <= set(report.ids)


def test_what_may_apply_is_a_note_and_pastes_nothing():
    report = examine("gfx1201", {MES: None})
    assert (report.ids, report.problems, after_fixes(report)) == (["rdna4-idle-load"], {}, {})


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("sys/class/drm/card1/device/fw_version/mes_fw_version", "0x00000083"),
        (
            "sys/kernel/debug/dri/128/amdgpu_firmware_info",
            "MES_KIQ feature version: 6, firmware version: 0x0000006f\n"
            "MES feature version: 1, firmware version: 0x00000083",
        ),
    ],
)
def test_the_firmware_is_found_in_a_copy_made_by_hand(path, text):
    assert examine("gfx1151", {MES: None, path: text}).ids == ["strix-halo-firmware"]


def test_nothing_private_is_saved():
    examine("gfx1151", {"proc/mounts": "hunter2 /dev/shm tmpfs size=1k 0 0"}, "--save", "saved")
    assert invoke("-r", "hunter2", "saved", program="grep").returncode == 1


def test_every_row_is_tested_and_in_the_manual():
    listing = invoke("doctor", "--mixes").stdout
    rows = re.findall(r"^(\S+) \((\w+)\)\n +when: +(.*)\n.*\n +source: +(.*)", listing, flags=re.M)
    assert {row[0] for row in rows} == {case[0] for case in CASES}
    page = (ROOT / "docs/mixes.md").read_text().replace("`", "")
    for name, severity, condition, source in rows:
        assert f"| {name} | {severity} | {condition} |" in page
        assert source in page


# ---- Logs ----


def explain(machine, log, **env):
    done = invoke("doctor", "--json", "--root", machine.root, "--error", "-", input=log, env=env)
    return Report(done)


@pytest.mark.parametrize(
    "log",
    [
        "HIP error: the operation cannot be performed in the present state",
        "\ufeff> \x1b[31mHIP: it CANNOT be\x1b[0m\r\n> performed in the present state\0",
        "│ 10:02 cannot be\x1b]8;;x.py\a perfor │\n│ med in\x1b(B\x1b[m the present state │",
    ],
)
def test_what_explains_the_log_comes_first(log):
    machine = Machine("gfx1100", kernels=["gfx1030"])
    machine.put(LINK, "node_to 0\nflags 13")
    assert machine.doctor().ids[0] == "tensile-kernels-missing"
    report = explain(machine, log)
    assert report.ids[0] == report.json["next_step"] == "pcie-atomics-missing"
    assert report.findings[0]["explains"] == ["cannot be performed in the present state"]
    assert report.findings[1]["explains"] == []


def test_a_message_with_one_cause_outweighs_one_with_many():
    machine = Machine("gfx1151", rocm="7.1.0", cwsr_size=1)
    shutil.rmtree(machine.lib / "rocblas")
    tensile(machine.lib / "rocblas/library", "gfx1100")
    assert explain(machine, "Segmentation fault").ids[0] == "strix-halo-old-rocm"
    log = "Cannot read TensileLibrary.dat\nSegmentation fault"
    assert explain(machine, log).ids[0] == "tensile-kernels-missing"


def test_the_log_bears_out_what_only_may_apply():
    machine = Machine("gfx1151", rocm="7.2.0", cwsr_size=1)
    assert machine.doctor().findings == []
    report = explain(machine, "Flash Efficient attention on Current AMD GPU is still experimental.")
    assert report.problems == {"torch-attention-off": "warning"}
    assert after_fixes(report) == {"TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL": "1"}


@pytest.mark.parametrize("log", ["", "hipErrorNoBinaryForGpu"])
def test_a_log_that_nothing_explains_is_said_to_be_so(log):
    machine = Machine("gfx1100")
    machine.put("log", log.encode("utf-16"))
    said = invoke("doctor", "--root", machine.root, "--error", machine.root / "log").stdout
    assert ("log-unexplained" in said, "No errors" in said) == (True, False)
    assert ("kernels-missing" in said) == bool(log)
    assert "cannot read the log absent" in invoke("doctor", "--error", "absent").stderr


def test_the_page_faults_that_time_counts_are_no_fault_of_the_gpu():
    machine = Machine("gfx1151", rocm="7.1.0", cwsr_size=1)
    assert "log-unexplained" in explain(machine, "Major (requiring I/O) page faults: 0").ids
    log = "amdgpu: [gfxhub] page fault (src_id:0 ring:24 vmid:8 pasid:32770)"
    assert explain(machine, log).json["next_step"] == "strix-halo-old-rocm"


def test_a_warning_that_does_not_explain_the_log_is_not_its_next_step():
    report = explain(Machine("gfx1100", rocm="6.1.2"), "KeyError: 'lr'")
    assert (list(report.problems), report.json["next_step"]) == (["signal-pool-profiling"], None)


def test_every_cause_of_a_message_is_a_finding():
    source = (ROOT / "src/diagnose/doctor/symptoms.c").read_text().partition("flatten")[0]
    pages = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("findings", "mixes"))
    names = set(re.findall(r"(?<=[\" ])[a-z0-9]+(?:-[a-z0-9]+)+(?=[\" ])", source))
    assert len(names) > 50
    assert names <= set(re.findall(r"^\| `([a-z0-9-]+)` \|", pages, flags=re.M))
