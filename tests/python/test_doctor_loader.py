"""Libraries that are present, and that the loader refuses."""

import shutil
import subprocess
from pathlib import Path

import pytest
from rocm_fixtures import (
    SITE,
    Machine,
    Report,
    assert_cured,
    clean_environment,
    elf,
    hip_library,
    invoke,
    write,
)
from support import run

LIBC = "usr/lib/x86_64-linux-gnu/libc.so.6"


@pytest.mark.parametrize(
    ("path", "text", "problems"),
    [
        (LIBC, "stable release version 2.41.", {"executable-stack": "error"}),
        (LIBC, "GLIBC_2.2.5 GLIBC_2.42 GLIBC_2.9", {"executable-stack": "error"}),
        (LIBC, "GLIBC_2.39 stable release version 2.40.", {}),
        ("var/lib/dpkg/status", "Package: libc6\nVersion: 2.41-7", {"executable-stack": "error"}),
        ("var/lib/pacman/local/glibc-2.40+r66-1/desc", "", {}),
        ("unknown", "", {"executable-stack": "warning"}),
    ],
)
def test_a_wheels_hip_wants_an_executable_stack(path, text, problems):
    machine = Machine("gfx1100")
    machine.put(path, elf({".rodata": text.encode()}) if path == LIBC else text)
    python = machine.pytorch("gfx1100")
    hip = machine.put(f"{SITE}/torch/lib/libamdhip64.so.6", elf(stack="rwx"))
    report = machine.doctor(python, "--save", "saved")
    assert report.problems == machine.doctor("/venv").problems == problems
    assert Report(invoke("doctor", "--json", "--root", "saved")).json == report.json
    if problems:
        command = f"patchelf --clear-execstack /{hip.relative_to(machine.root)}"
        assert report.commands("executable-stack") == [command]
    assert machine.doctor(python, GLIBC_TUNABLES="a=1:glibc.rtld.execstack=2").findings == []
    write(hip, elf(stack="rw"))
    assert machine.doctor(python).findings == []


def test_only_dlopen_refuses_an_executable_stack():
    machine = Machine("gfx1100")
    machine.put(LIBC, elf({".rodata": b"GLIBC_2.41"}))
    write(machine.lib / "libamdhip64.so.6", elf(stack="rwx"))
    assert machine.doctor(machine.program("gfx1100")).findings == []
    assert machine.doctor(machine.llama("gfx1100")).ids == ["executable-stack"]
    assert machine.doctor(machine.put("llama/llama-cli", elf(stack="rwx"))).findings == []


@pytest.mark.parametrize(
    ("data", "problem", "words"),
    [
        (b"", "library-damaged", "no library"),
        (b"version https://git-lfs.github.com/spec/v1\n", "library-damaged", "no library"),
        (elf(machine=183), "library-missing", "another processor"),
        (b"\x7fELF\1\1\1" + bytes(57), "library-missing", "another processor"),
    ],
    ids=["empty", "pointer", "aarch64", "32 bits"],
)
def test_a_file_of_the_right_name_that_is_no_library(data, problem, words):
    machine = Machine("gfx1100")
    program = machine.program("gfx1100", needed=["librocfft.so.0"])
    machine.put("first/librocfft.so.0", data)
    report = machine.doctor(program, LD_LIBRARY_PATH="/first")
    assert (report.ids, words in str(report.findings)) == ([problem], True)

    # The loader goes on past a library for another processor, and stops at anything else.
    write(machine.lib / "librocfft.so.0", hip_library("gfx1100"))
    expected = [problem] if problem == "library-damaged" else []
    assert machine.doctor(program, LD_LIBRARY_PATH="/first").ids == expected


def test_a_system_library_that_rocm_needs():
    machine = Machine("gfx1100")
    write(machine.lib / "libamdhip64.so.6", elf(needed=["libnuma.so.1"]))
    program = machine.llama("gfx1100")
    assert machine.doctor(program).findings == []  # this root shows no system at all
    machine.put(LIBC, elf())
    assert "libnuma.so.1" in machine.doctor(program)["library-missing"]["message"]
    machine.put("usr/lib/libnuma.so.1", elf())
    assert machine.doctor(program).findings == []


def test_noexec_a_lost_preload_and_two_runtimes():
    machine = Machine("gfx1100")
    program = machine.program("gfx1100")
    for options, ids in (("rw,noexec", ["mounted-noexec"]), ("rw", [])):
        mounts = f"a / ext4 rw 0 0\nb /opt ext4 {options} 0 0\nc /op ext4 noexec 0 0"
        machine.put("proc/mounts", mounts)
        assert machine.doctor(program).ids == ids
    assert machine.doctor(program, LD_PRELOAD="/absent.so").ids == ["preload-ignored"]
    write(machine.lib / "libamdhip64.so.7", elf())
    both = machine.program("gfx1100", needed=["libamdhip64.so.7"])
    assert machine.doctor(both).ids == ["runtimes-mixed"]


# ---- Beside the real loader ----


def compile_library(path, source, versions=None, *more):
    write("code.c", source)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    script = [f"-Wl,--version-script={write('versions', versions)}"] if versions else []
    soname = f"-Wl,-soname,{Path(path).name},-z,now"
    run("cc", "-shared", "-fPIC", "code.c", "-o", path, soname, *script, *more)


@pytest.mark.parametrize(
    ("old_versions", "message", "lacking"),
    [
        ("ROCR_0 { hsa_*; };", "version `ROCR_1' not found", "symbol version ROCR_1"),
        ("ROCR_1 { hsa_*; };", "undefined symbol: hsa_new", "symbol hsa_new"),
    ],
)
def test_an_older_runtime_that_comes_first(old_versions, message, lacking):
    machine = Machine("gfx1100", rocm=None)
    new, old = machine.root / "new", machine.root / "usr/lib"
    name = "libhsa-runtime64.so.1"
    compile_library(new / name, "void hsa_init(){} void hsa_new(){}", "ROCR_1 { hsa_*; };")
    compile_library(old / name, "void hsa_init(){}", old_versions)
    source = "void hsa_new(); void hipInit(){ hsa_new(); }"
    compile_library(new / "libamdhip64.so.6", source, None, new / name)
    write("main.c", "void hipInit(); int main(){ hipInit(); }")
    program = machine.root / "app"
    flags = ("-Wl,--enable-new-dtags,-rpath,$ORIGIN/new", f"-Wl,-rpath-link,{new}")
    run("cc", "main.c", "-o", program, new / "libamdhip64.so.6", *flags)

    def loader_says(folder):
        env = clean_environment(LD_LIBRARY_PATH=folder)
        return subprocess.run(program, env=env, capture_output=True, text=True, check=False).stderr

    assert (message in loader_says(old), loader_says(new)) == (True, "")
    report = assert_cured(machine, program)
    assert report.problems == {"library-too-old": "error"}
    assert lacking in report["library-too-old"]["message"]


def test_an_environments_old_cxx_library_hides_the_systems():
    machine = Machine("gfx1100")
    python = machine.pytorch("gfx1100")
    write(python, elf(rpath="$ORIGIN/../lib"))
    system, own = (machine.root / folder / "libstdc++.so.6" for folder in ("usr/lib", "venv/lib"))
    compile_library(system, "void f(){}", "GLIBCXX_3.4.30 { f; };")
    compile_library(own, "void f(){}", "GLIBCXX_3.4.29 { f; };")
    hip = machine.root / SITE / "torch/lib/libamdhip64.so.6"
    compile_library(hip, "void f(); void g(){ f(); }", None, system)
    finding = machine.doctor(python)["library-too-old"]
    assert ("GLIBCXX_3.4.30" in finding["message"], "conda" in finding["fix"]) == (True, True)
    shutil.copy(system, own)
    assert machine.doctor(python).findings == []


def test_this_machines_own_programs_load():
    programs = [shutil.which(name) for name in ("cc", "cmake", "python3", "zstd")]
    report = Report(invoke("doctor", "--json", *programs))
    assert not [name for name in report.ids if name.startswith(("library-", "file-", "exec"))]
