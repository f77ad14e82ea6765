"""`pumice report`, from end to end on an emulated card."""

import getpass
import re
import socket
from pathlib import Path

import pytest
from emulated import on_emulator
from support import BUILD, build_setting, need_kernels, pumice, run, standin

CHIP = "gfx1010"
PEER = str(BUILD / "tests/layers/peer")
SMALL = ("--shrink", "1024", "--cases", "1")
KINDS = "decoding mixed prefill gradients batches single double tiny unaligned invariant"


def report(*options, env, status=1):
    need_kernels(CHIP)
    done = pumice("report", *SMALL, *options, env=env, status=status)
    text = Path("pumice-report.txt").read_text()
    assert done.stdout.startswith(text)
    return text, re.split(r"^\$ pumice (\w+(?: gemm| embed)?).*\n", text, flags=re.M)[1:]


def test_every_step_runs_beside_rocblas_and_nothing_else_is_written(tmp_path):
    env = on_emulator(CHIP, LD_LIBRARY_PATH=PEER, TMPDIR=str(tmp_path))
    text, parts = report(env=env, status=0)
    assert parts[::2] == ["devices", "selftest", "bench gemm", "tune gemm", "bench embed"]
    _, selftest, products, tuning, embeddings = parts[1::2]
    assert f"Kernels  {CHIP}" in selftest
    assert "All passed." in selftest
    assert "peer: rocBLAS stand-in" in products
    assert re.findall(r"^gemm +(\w+) \w+ [NT]{2} .*x rocBLAS", products, re.M) == KINDS.split()
    assert len(re.findall("Legendre .*x rocBLAS", products)) >= 4
    assert tuning.count("the default") >= len(KINDS.split())
    assert ",groups=" in tuning
    assert embeddings.count("x copy") >= 12
    assert text.endswith("Every step passed.\n```\n")
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["pumice-report.txt"]


def test_every_timed_product_of_both_sides_follows_a_foreign_kernel():
    need_kernels(CHIP)
    env = on_emulator(CHIP, LD_LIBRARY_PATH=PEER, EMULATED_COUNTS="counts")
    pumice("bench", "gemm", "--peer", "--only", "prefill", *SMALL, env=env)
    launched = re.findall(r"^kernel=(convert|gemm) ", Path("counts").read_text(), re.M)
    assert launched == ["convert", "gemm"] * max(len(launched) // 2, 10)


@pytest.fixture
def rocblas():
    """Builds a rocBLAS that runs some code when it is loaded, in a home folder with a blank."""

    def build(code):
        home = Path("John Smith").resolve()
        (home / "rocm").mkdir(parents=True)
        Path("rocblas.c").write_text(f"""
            #include <stdio.h>
            #include <stdlib.h>
            #include <unistd.h>
            __attribute__((constructor)) static void start(void) {{ {code} }}""")
        compiler = build_setting("CMAKE_C_COMPILER")
        run(compiler, "-shared", "-fPIC", "rocblas.c", "-o", home / "rocm/librocblas.so.5")
        return {"HOME": str(home), "LD_LIBRARY_PATH": str(home / "rocm")}

    return build


# The stand-in's kernels compute nothing, so each step fails at once, as on a broken card.
def test_a_rocblas_that_aborts_is_reported_without_personal_details(rocblas):
    who = f"{getpass.getuser()}@{socket.gethostname().split('.')[0]}"
    said = f"{who} cannot read %s/rocm/Tensile.dat, /data/secret/x.co or /opt/rocm/lib\\n"
    env = rocblas(f'fprintf(stderr, "{said}", getenv("HOME")); abort();')
    text, parts = report(env={**standin(CHIP), **env})
    assert parts[4:8:2] == ["bench gemm", "bench gemm"]
    assert "...@... cannot read .../Tensile.dat, .../x.co or /opt/rocm/lib\n" in parts[5]
    assert 'the signal "Aborted"' in parts[5]
    assert "Failed: selftest, products, tuning, embeddings.\n" in text


def test_a_step_that_hangs_is_stopped(rocblas):
    text, parts = report("--timeout", "1", env={**standin(CHIP), **rocblas("pause();")})
    assert "It was stopped after 1 s." in parts[5]
    assert "$ pumice bench embed" in text


def test_a_file_that_cannot_be_written_is_refused_before_the_work():
    done = pumice("report", "-o", "absent/report.txt", status=1)
    assert not done.stdout
    assert "cannot write absent/report.txt" in done.stderr
