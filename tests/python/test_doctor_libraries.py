"""`pumice doctor`: which libraries count, what code they hold, and their version."""

import re
import shutil
from pathlib import Path

import pytest
from rocm_fixtures import (
    OVERRIDE,
    Machine,
    assert_cured,
    elf,
    fat_binary,
    hip_library,
    kpack,
    kpack_library,
    tensile,
    write,
)


def test_a_program_is_judged_by_its_own_libraries():
    machine = Machine("gfx1100", kernels=["gfx1030"])
    assert machine.doctor(machine.program("gfx1100")).findings == []
    write(machine.root / "home/lib/libmine.so", elf(needed=["librocblas.so.4"]))
    program = elf(needed=["libmine.so"], rpath=f"$ORIGIN/lib:{machine.lib}")
    report = machine.doctor(write(machine.root / "home/other", program))
    assert report.ids == ["tensile-kernels-missing", "kernels-missing"]
    assert "librocrand" not in report["kernels-missing"]["message"]


def test_a_library_that_the_loader_will_not_find():
    machine = Machine("gfx1100")
    program = write("app", hip_library("gfx1100", needed=["libamdhip64.so.6"]))
    assert assert_cured(machine, program).problems == {"library-missing": "error"}
    write(machine.root / "etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n")
    write(machine.root / "etc/ld.so.conf.d/rocm.conf", "/opt/rocm/lib # AMD's\n")
    assert machine.doctor(program).findings == []
    old = write("old", elf(needed=["libamdhip64.so.5"]))
    assert "LD_LIBRARY_PATH" not in machine.doctor(old)["library-missing"]["fix"]


def test_pytorch_brings_its_own_rocm():
    machine = Machine("gfx1032")
    torch = Path("venv/lib/python3.12/site-packages/torch")
    machine.install(torch / "lib", "gfx1030")
    write(torch / "version.py", "__version__ = '2.4.0'\nhip: Optional[str] = '6.1.40091-a8db'\n")
    write(torch / "kernels/gfx942.co", elf(machine=224, abi=3, flags=0x4C))
    write("venv/pyvenv.cfg")
    python = write("venv/bin/python", elf(), 0o755)
    script = write("train", f"#!{python}\n", 0o755)
    for path in ("venv", python, script):
        report = assert_cured(machine, path)
        assert report.json["rocm_version"] == "6.1"
        assert "torch/lib/rocblas/library" in report["tensile-kernels-missing"]["message"]
    assert machine.settings(command=script) == {OVERRIDE: "10.3.0", "ROC_SIGNAL_POOL_SIZE": "64"}
    assert machine.settings() == {}


def test_in_a_folder_every_program_counts_but_not_files_for_one_chip():
    machine = Machine("gfx1100")
    write("bin/kernels.hsaco", elf(machine=224, abi=3, flags=0x4C), 0o755)
    write("bin/libconv_gfx942.so", hip_library("gfx942"))
    write("bin/model.x", hip_library("gfx906"), 0o755)
    assert " in model.x. " in machine.doctor("bin")["kernels-missing"]["message"]


def test_pytorch_for_the_other_vendor():
    write("venv/torch/lib/libtorch_cuda.so", elf({".nv_fatbin": fat_binary("sm_80")}))
    assert Machine("gfx1100").doctor("venv").problems == {"wrong-vendor": "error"}


def test_the_tensile_variable_replaces_the_search():
    machine = Machine("gfx1100")
    tensile(machine.root / "old", "gfx906")
    for folder, problem in (("/old", "tensile-kernels-missing"), ("", "tensile-folder-empty")):
        report = assert_cured(machine, ROCBLAS_TENSILE_LIBPATH=folder)
        assert report.problems == {problem: "error"}
    shutil.rmtree(machine.lib / "rocblas")
    assert machine.doctor().problems == {"tensile-folder-empty": "error"}
    tensile(machine.lib / "rocblas/2.47.0/library", "gfx1100")  # as Debian has it
    assert machine.doctor().problems == {}


def test_debians_patches_make_a_missing_chip_uncertain():
    for chip, severity in (("gfx1031", "warning"), ("gfx1103", "error")):
        machine = Machine(chip, rocm=None, root=chip)
        machine.install(machine.root / "usr/lib/x86_64-linux-gnu", "gfx1030", "gfx1102")
        assert set(assert_cured(machine).problems.values()) == {severity}


def test_libraries_for_a_few_chips_are_only_noted():
    machine = Machine("gfx1030")
    tensile(machine.lib / "hipblaslt/library", "gfx942", subfolders=True)
    assert machine.doctor().ids == ["optional-kernels-missing"]


@pytest.mark.parametrize(("rocm", "served"), [("6.3.3", False), ("6.4.0", True)])
def test_generic_code_needs_a_runtime_that_knows_it(rocm, served):
    machine = Machine("gfx1103", rocm=rocm)
    assert (machine.doctor(machine.program("gfx11-generic")).problems == {}) == served


def test_kpack_without_the_chips_package():
    machine = Machine("gfx1100")
    write(machine.lib / "librocfft.so", kpack_library("lib/librocfft.so", "../k/@GFXARCH@.kpack"))
    assert "Install the one for gfx1100" in machine.doctor()["kernels-missing"]["fix"]
    write(machine.lib / "../k/gfx1100.kpack", kpack("gfx1100", "lib/librocfft.so"))
    assert machine.doctor().findings == []


def test_a_damaged_library_is_unknown():
    machine = Machine("gfx1100")
    write(machine.lib / "librocfft.so", hip_library("gfx906")[:200])
    assert machine.doctor().problems == {"file-unreadable": "warning"}


@pytest.mark.parametrize(
    ("files", "version"),
    [
        ({"opt/rocm-5.7.1/.info/version": "5.7.1-98", "opt/rocm-10.0.0/lib/x": ""}, "10.0.0"),
        ({"usr/lib64/libamdhip64.so.6.1.60102": ""}, "6.1.2"),
        ({"usr/lib64/libamdhip64.so.7.16.26332": ""}, "10.1"),
        ({"usr/lib/x86_64-linux-gnu/libamdhip64.so.5.7.31921": ""}, "5.7"),
        ({"var/lib/pacman/local/rocm-core-6.0.2-2/desc": ""}, "6.0.2"),
        (
            {
                "var/lib/dpkg/status": "Package: rocm-core\nStatus: deinstall ok config-files\n"
                "Version: 5.4.0\n\nPackage: libamdhip64-6\nVersion: 6.1.2-3\n"
            },
            "6.1.2",
        ),
        (
            {"usr/lib/libamdhip64.so": elf(soname="libamdhip64.so.6", symbols=["hip_6.2"])},
            "6.2 or later",
        ),
        ({"opt/rocm/.info/version": "junk"}, None),
    ],
)
def test_where_the_version_comes_from(files, version):
    machine = Machine("gfx1100", rocm=None)
    for name, data in files.items():
        path = write(machine.root / name, data)
        if re.search(r"\.so\.\d+\.", name):
            path.with_name("libamdhip64.so").symlink_to(path.name)
    assert machine.doctor().json["rocm_version"] == version


def test_a_module_chooses_among_installs():
    machine = Machine("gfx1100")
    machine.install(machine.root / "sw/rocm/lib", "gfx1100")
    write(machine.root / "sw/rocm/.info/version", "6.0.2")
    assert machine.doctor(ROCM_PATH="/sw/rocm").json["rocm_version"] == "6.0.2"
    assert machine.doctor(LD_LIBRARY_PATH="/x:/sw/rocm/lib").json["rocm_version"] == "6.0.2"
