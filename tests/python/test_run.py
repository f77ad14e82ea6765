"""`pumice run`, its profiles, and the C call that gives the same settings."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from rocm_fixtures import (
    Machine,
    bundle,
    clean_environment,
    compressed,
    elf,
    hip_library,
    invoke,
    write,
)
from support import BUILD, PUMICE, ROOT, llvm, run

SCRATCH, SDMA, POOL = "HSA_NO_SCRATCH_RECLAIM", "HSA_ENABLE_SDMA", "ROC_SIGNAL_POOL_SIZE"
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


@pytest.mark.parametrize(
    ("chip", "firmware", "rocm", "expected"),
    [
        ("gfx90a", 92, "7.13.0", {SCRATCH: "1"}),
        ("gfx90a", 92, "10.0.0", {SCRATCH: "1"}),
        ("gfx90a", 92, "7.2.0", {}),
        ("gfx906", 400, "7.13.0", {}),
        ("gfx942", 177, "7.13.0", {}),
        ("gfx942", 176, "7.13.0", {SCRATCH: "1"}),
        ("gfx942", 0x8000 + 138, "7.0.0", {SCRATCH: "1"}),
        ("gfx942", 177, "6.4.1", {SCRATCH: "1"}),
        ("gfx942", 177, "6.4.2", {}),
        ("gfx942", 177, None, {}),
        ("gfx950", 23, "7.0.0", {SCRATCH: "1"}),
        ("gfx950", 24, "7.0.0", {}),
        ("gfx1100", 1, "5.7.1", {}),
        ("gfx1100", 1, "6.0.0", {POOL: "64"}),
        ("gfx1100", 1, "6.1.5", {POOL: "64"}),
        ("gfx1100", 1, "6.2.0", {}),
        ("gfx1100", 1, "6.10.0", {}),
    ],
)
def test_settings_follow_the_gpu_and_the_version(chip, firmware, rocm, expected):
    assert Machine(chip, rocm=rocm, fw_version=firmware).settings() == expected


@pytest.mark.parametrize(
    ("chips", "expected"),
    [
        (["gfx942"], {SCRATCH: "1", SDMA: "1"}),
        (["gfx1100"], {SCRATCH: "1", SDMA: "1"}),
        (["gfx906"], {SDMA: "1"}),
        (["gfx803"], {SCRATCH: "1"}),
        (["gfx1013"], {}),
        (["gfx90c"], {}),
        (["gfx90a", "gfx906"], {SDMA: "1"}),
        ([], {}),
    ],
)
def test_throughput_is_left_out_where_it_harms(chips, expected):
    assert Machine(*chips).settings("--preset", "throughput") == expected


def test_the_users_values_are_kept_and_every_choice_is_explained():
    machine = Machine("gfx90a", rocm="7.13.0")
    show = ("--preset", "throughput", "--", "sh", "-c", f"echo ${SCRATCH}/${SDMA}")
    done = machine.run(*show)
    assert done.stdout == "1/1\n"
    assert re.search(f"set {SCRATCH}=1: .*collectives", done.stderr)
    done = machine.run(*show, **{SCRATCH: "", SDMA: "0"})
    assert done.stdout == "/0\n"
    assert f"kept {SDMA}=0: your value stands in place of 1" in done.stderr
    assert machine.settings("--preset", "none") == {}


def test_a_users_override_is_kept_even_if_it_is_wrong():
    machine = Machine("gfx1032", "gfx1100", kernels=["gfx1030", "gfx1100"])
    assert machine.settings() == {f"{OVERRIDE}_1": "10.3.0"}
    done = machine.run("--dry-run", **{OVERRIDE: "11.0.0"})
    assert (done.stdout, "pumice doctor" in done.stderr) == ("", True)
    assert machine.settings(ROCR_VISIBLE_DEVICES=1) == {}


def test_a_chip_that_no_setting_helps_is_pointed_out():
    done = Machine("gfx1010", kernels=["gfx1030"]).run("--dry-run", "true")
    assert "no kernels for gfx1010: see `pumice doctor`" in done.stderr


def test_no_override_on_a_guess():
    machine = Machine("gfx1032", kernels=["gfx1030", "gfx1032"])
    write(machine.lib / "librocalution.so", hip_library("gfx1030"))
    assert machine.settings() == {}
    program = machine.program("gfx1030", "gfx1032", needed=["librocalution.so"])
    assert machine.settings(command=program) == {OVERRIDE: "10.3.0"}
    assert machine.settings("--for", program) == {OVERRIDE: "10.3.0"}
    assert OVERRIDE in machine.run("--dry-run", "env", "A=1", program).stdout


@pytest.mark.parametrize("program", [elf(), "#!/bin/sh\nexec ./model\n", None])
def test_the_install_does_not_decide_for_a_program_that_shows_no_gpu_code(program):
    machine = Machine("gfx1103", kernels=["gfx1102"])
    path = machine.put("home/start", program) if program else "absent"
    done = machine.run("--dry-run", "--", path)
    assert done.stdout == ""
    assert f"did not set {OVERRIDE}: no GPU code was found" in done.stderr
    install = re.search(r"add --for (\S+)", done.stderr)[1]
    assert machine.settings("--for", install, command=path) == {OVERRIDE: "11.0.2"}
    machine.doctor("--save", "saved")
    assert invoke("run", "--root=saved", "--dry-run", "--", path).stdout == ""


@pytest.mark.parametrize("words", [["true"], ["/usr/bin/env"], ["printenv", OVERRIDE]])
def test_a_command_that_only_asks_gets_the_installs_settings(words):
    done = Machine("gfx1103", kernels=["gfx1102"]).run("--dry-run", "--", *words)
    assert done.stdout == f"{OVERRIDE}=11.0.2\n"


def test_scratch_is_not_kept_for_a_program_without_rccl():
    machine = Machine("gfx90a", rocm="7.13.0")
    write(machine.lib / "librccl.so.1", hip_library("gfx90a"))
    assert machine.settings(command=machine.program("gfx90a")) == {}
    launcher = machine.program(name="mpirun")  # it links HIP, and has no kernels
    assert machine.settings(command=launcher) == {SCRATCH: "1"}
    program = machine.program("gfx90a", needed=["librccl.so.1"])
    assert machine.settings(command=program) == {SCRATCH: "1"}


def test_it_becomes_the_command():
    machine = Machine("gfx1100", rocm="6.1.0")
    words = ["--help", "", "a b", "--", *map(str, range(1000))]
    code = "import sys, json; print(json.dumps(sys.argv[1:])); sys.exit(7)"
    for dashes in (["--"], []):
        done = machine.run(*dashes, sys.executable, "-c", code, *words)
        assert (done.returncode, json.loads(done.stdout)) == (7, words)
    assert machine.run("--", "sh", "-c", "kill -TERM $$").returncode == -signal.SIGTERM
    child = subprocess.Popen([PUMICE, "run", "sh", "-c", "echo $$"], stdout=subprocess.PIPE)
    assert int(child.communicate()[0]) == child.pid
    assert invoke("run", "cat", input="piped").stdout == "piped"
    assert invoke("run", "--", "absent-program").returncode == 127
    assert invoke("run", "--", write("text")).returncode == 126
    assert invoke("run").returncode == invoke("run", "--preset", "x", "true").returncode == 2


@pytest.mark.parametrize(
    ("env", "speaks"),
    [
        ({"SLURM_PROCID": 0}, True),
        ({"SLURM_PROCID": 3}, False),
        ({"SLURM_PROCID": 0, "OMPI_COMM_WORLD_RANK": 1}, False),
        ({"PMI_RANK": 2}, False),
    ],
)
def test_only_the_first_rank_explains(env, speaks):
    done = Machine("gfx1100", rocm="6.1.0").run("printenv", POOL, **env)
    assert (done.stdout, bool(done.stderr)) == ("64\n", speaks)


# ---- Profiles ----

CLEAN = "# pumice profile 1\nA=1\nB_2='x y'\nC=\n"


def loaded(text, *words):
    done = invoke("run", "--preset=none", "--dry-run", "--profile", write("p.env", text), *words)
    return done.stdout if done.returncode == 0 else done.stderr


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        '\ufeffexport A="1"\r\nexport\tB_2="x y"\r\nexport C=""',
        "\n  A = 1  \n\n\tB_2 =\t'x y' # why\nC = # nothing\n",
        "export A=1 B_2=x\\ y; declare -x C=''",
        "A=0\nA\u00a0=\u00a01\u00a0\nB_2=\u201cx y\u201d\nC=\u2018\u2019\n\x1a",
    ],
)
def test_profiles_read_alike_however_they_were_saved(text):
    assert loaded(text) == "A=1\nB_2=x y\nC=\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A=1\nB: 2\n", "line 2: expected NAME=value\n"),
        ("A=x y\n", "the value of A has a space"),
        ("A='x\n", "a quote is not closed"),
        ("A=$(touch ran)\n", "nothing is expanded"),
        ('A="`touch ran`"\n', "nothing is expanded"),
        ("A=~/x\n", "nothing is expanded"),
        ("A=1\0\n", "not text"),
        ("# pumice profile 2\nA=1\n", "has version 2"),
        pytest.param("A=" + "x" * (1 << 20), "over 1 MiB", id="large"),
    ],
)
def test_a_bad_profile_is_refused_by_line(text, message):
    assert message in loaded(text)
    assert not Path("ran").exists()


def test_the_user_comes_before_the_profile_and_that_before_the_rules():
    machine = Machine("gfx1032", "gfx1100", rocm="6.1.0", kernels=["gfx1030"])
    write("p.env", f"{POOL}=32\nMINE=theirs\nROCR_VISIBLE_DEVICES=0\n")
    expected = {POOL: "32", "ROCR_VISIBLE_DEVICES": "0", OVERRIDE: "10.3.0"}
    assert machine.settings("--profile", "p.env", MINE="mine") == expected
    assert machine.settings(PUMICE_PROFILE="p.env", MINE="") == expected
    assert machine.run("--profile", "absent", "true").returncode == 1


def test_only_the_values_of_gpu_settings_are_shown():
    write("p.env", f"HF_TOKEN=hunter2\nMY_KEY=hunter3\nHIP_API_KEY=hunter5\n{POOL}=32\n")
    done = invoke("run", "--profile", "p.env", "printenv", "HF_TOKEN", env={"MY_KEY": "hunter4"})
    assert (done.stdout, "hunter" in done.stderr) == ("hunter2\n", False)
    assert all(part in done.stderr for part in ("set HF_TOKEN: from", "kept MY_KEY", f"{POOL}=32"))
    assert "hunter" not in loaded("HF_TOKEN=hunter2 and more")


def test_exports_survive_the_shell():
    write("p.env", """A='it'\\''s $(touch ran) "é"; *'""")
    script = 'eval "$("$0" run --shell --profile p.env)"; printenv A'
    said = subprocess.check_output(["sh", "-c", script, PUMICE], env=clean_environment(), text=True)
    assert said == """it's $(touch ran) "é"; *\n"""


# ---- The manual ----


def output_of_c_program(source):
    library = BUILD / "lib/libpumice.so"
    if re.search("[at]san", run(llvm("llvm-nm"), "-D", library).stdout):
        pytest.skip("a sanitized library needs a sanitized program")
    write("main.c", source)
    run("cc", "main.c", f"-I{ROOT}/include", library, f"-Wl,-rpath,{library.parent}", "-pthread")
    return invoke(program="./a.out").stderr


def test_the_manuals_program_asks_for_the_same_settings():
    machine = Machine("gfx1032", rocm="6.1.0", kernels=["gfx1030"])
    source = re.search(r"```c\n(.*?)```", (ROOT / "docs/run.md").read_text(), flags=re.S)[1]
    output = output_of_c_program(source.replace('.preset = "default"', f'.root = "{machine.root}"'))
    said = re.findall(r"^(\w+)=(\S*): ", output, flags=re.M)
    assert dict(said) == machine.settings() == {OVERRIDE: "10.3.0", POOL: "64"}


ON_A_SMALL_STACK = """
#include <pthread.h>
#include <pumice/pumice.h>
#include <stdio.h>
static void show(const char *name, const char *value, const char *reason, void *context)
{
    fprintf(stderr, "%s=%s", name, value);
}
static void *ask(void *unused)
{
    pumice_rocm_options options = {sizeof options, .root = "root", .program = "/start"};
    pumice_rocm_settings(&options, show, NULL);
    return NULL;
}
int main(void)
{
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    return pthread_create(&thread, &small, ask, NULL) || pthread_join(thread, NULL);
}
"""


@pytest.mark.parametrize("method", ["zlib", "zstd"])
def test_libraries_are_read_on_a_small_stack(method):
    machine = Machine("gfx1032", kernels=["gfx1030"])
    code = bytes(20000) + compressed(bundle("gfx1030"), 1, method)
    machine.put("app", elf({".hip_fatbin": code}, runpath="/long" * 100))
    machine.put("start", '#!/bin/sh\nexec "$(dirname "$(readlink -f "$0")")/app"')
    assert output_of_c_program(ON_A_SMALL_STACK) == f"{OVERRIDE}=10.3.0"


def test_the_manual_lists_every_rule_and_finding():
    page = (ROOT / "docs/run.md").read_text()
    rules = re.findall(r"^(\S+) \(\w+\).*\n  when: +(.*)", invoke("run", "--rules").stdout, re.M)
    assert [name for name, _ in rules] == re.findall(r"^\| `([a-z][a-z-]+)` \|", page, flags=re.M)
    assert all(condition in page for _, condition in rules)

    source = "".join(path.read_text() for path in (ROOT / "src/diagnose/doctor").glob("*.c"))
    reported = set(re.findall(r'SEVERITY_\w+,\s+"([a-z0-9-]+)"', source))
    page = (ROOT / "docs/findings.md").read_text() + (ROOT / "docs/mixes.md").read_text()
    assert len(reported) > 40
    assert reported == set(re.findall(r"^\| `([a-z0-9-]+)` \|", page, flags=re.M))
