"""`pumice tune gemm`, the tuning file and the log of shapes."""

import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from support import PUMICE, need_kernels, pumice, refusal, save, standin

FILE = Path("cache/pumice/gemm-tuning")
SHAPE = "6x8x200,f32,NN"
A, B = np.arange(1200).reshape(6, 200) % 5, np.arange(1600).reshape(200, 8) % 3
QUICK = ("--device", "cpu", "--candidates", "1")


def multiply(device="cpu", **options):
    operands = (save("a", A, np.float32), save("b", B, np.float32))
    done = pumice("gemm", *operands, "--explain", "--device", device, "-o", "c.npy", **options)
    assert np.load("c.npy").tolist() == (A @ B).tolist()
    return done


def lines():
    *body, footer = FILE.read_bytes().splitlines(keepends=True)
    assert body[0] == b"pumice-gemm-tuning 1\n"
    assert footer == b"end %08x\n" % zlib.crc32(b"".join(body))
    return [line.decode().rstrip("\n").split("\t") for line in body[1:]]


def write(*rows):
    """Writes the file as docs/gemm-tuning.md specifies."""
    body = "".join("\t".join(row) + "\n" for row in [["pumice-gemm-tuning 1"], *rows]).encode()
    FILE.parent.mkdir(parents=True, exist_ok=True)
    FILE.write_bytes(body + b"end %08x\n" % zlib.crc32(body))


@pytest.fixture(scope="module")
def cpu(tmp_path_factory):
    """How the file names this machine's CPU, and the kernels' revision."""
    path = tmp_path_factory.mktemp("tuning") / "file"
    pumice("tune", "gemm", SHAPE, "-o", path, *QUICK)
    return path.read_text().splitlines()[1].split("\t")[:2]


def test_a_logged_run_is_tuned_and_the_next_run_follows_the_file():
    for _ in range(2):
        assert "tuning file" not in multiply(env={"PUMICE_GEMM_LOG": "log"}).stdout
    assert Path("log").read_text().startswith(f"pumice-gemm-log 1\n{SHAPE}\tcpu\t")
    said = pumice(
        "tune", "gemm", "--log", "log", "-v", "--device", "cpu", "--candidates", "2"
    ).stdout
    ((_, _, shape, choice),) = lines()
    assert shape == SHAPE
    assert said.count(choice) >= 2
    done = multiply()
    assert f"kernel:    {choice}" in done.stdout
    assert "the tuning file's choice" in done.stdout
    assert not done.stderr


def test_the_file_overrides_the_model_unless_it_is_switched_off(cpu):
    write([*cpu, "7x8x200,f32,NN", "generic"], [*cpu, SHAPE, "reference"])
    assert "kernel:    reference" in multiply(env={"PUMICE_GEMM_LOG": "log"}).stdout
    assert Path("log").read_text().endswith("\treference\n")
    assert "reference" not in multiply(env={"PUMICE_GEMM_TUNING": "none"}).stdout


@pytest.mark.parametrize(
    ("spoil", "warning"),
    [
        (lambda row: write([row[0], "0", *row[2:]]), "1 stale lines"),
        (lambda row: write([*row[:3], "sse9"]), 'no kernel "sse9"'),
        (lambda row: write([*row[:3], "reference/-2"]), "1 to 1024 parts"),
        (lambda row: write(["cpu, another", *row[1:]]), "made for other devices"),
        (lambda row: write(row[:3]), "is damaged"),
        (lambda _: FILE.write_bytes(FILE.read_bytes()[:-20]), "is damaged"),
        (lambda _: FILE.write_bytes(FILE.read_bytes()[:7]), "is damaged"),
        (lambda _: FILE.write_bytes(FILE.read_bytes().replace(b"200", b"2\x000")), "is damaged"),
        (lambda _: FILE.write_text("pumice-gemm-tuning 2\n"), "format that Pumice"),
        (lambda _: FILE.write_text("shopping\n"), "not a tuning file"),
    ],
)
def test_a_bad_file_gives_one_warning_and_the_default(cpu, spoil, warning):
    row = [*cpu, SHAPE, "reference"]
    write(row)
    spoil(row)
    done = multiply()
    assert warning in done.stderr
    assert done.stderr.count("warning") == 1
    assert "kernel:    reference" not in done.stdout


def test_tuning_keeps_other_lines_and_replaces_its_own(cpu):
    others = [["hip, a card", "0", SHAPE, "x"], [*cpu, "1x2x3,f64,NN", "generic"]]
    write(*others, [*cpu, SHAPE, "reference"], [cpu[0], "0", "9x9x9,f32,NN", "generic"])
    pumice("tune", "gemm", SHAPE, *QUICK)
    *kept, new = lines()
    assert kept == others
    assert new[2] == SHAPE
    assert new[3] != "reference"


def test_tuning_destroys_no_file(cpu):
    Path("notes").write_text("shopping\n")
    assert "not a tuning file" in refusal("tune", "gemm", SHAPE, "-o", "notes", *QUICK)
    assert Path("notes").read_text() == "shopping\n"
    write([*cpu, SHAPE])
    damaged = FILE.read_bytes()
    assert "was damaged" in pumice("tune", "gemm", SHAPE, *QUICK).stderr
    assert Path(f"{FILE}.damaged").read_bytes() == damaged
    assert len(lines()) == 1


def test_concurrent_tuners_lose_nothing():
    shapes = [[f"{m}x{n}x8,f32,NN" for n in (8, 16, 24)] for m in range(2, 8)]
    tuners = [subprocess.Popen([PUMICE, "tune", "gemm", *some, *QUICK]) for some in shapes]
    assert [tuner.wait(120) for tuner in tuners] == [0] * len(shapes)
    assert sorted(row[2] for row in lines()) == sorted(shape for some in shapes for shape in some)


def test_every_kind_of_shape_is_saved_as_it_was_given():
    shapes = [
        "8x8x8,f16,TT,out=f32,batch=3",
        "8x8x8,f32,TN,tf32,indirect,batch=2",
        "8x8x8,bf16,NT,unaligned",
        "5x7x9,f64,NN,padded",
        "5x7x9,f64,NN",
        "8x8x8,f32,NT,invariant",
        "40x8x24,f64,TN,groups=9,mean=13x8x20",
    ]
    pumice("tune", "gemm", *shapes, *QUICK)
    assert [row[2] for row in lines()] == shapes


def test_the_file_counts_an_rdna_chips_units_as_hip_does(cpu):
    need_kernels("gfx1010")
    write(['hip, Stand-in "0", gfx1010, 20 units', cpu[1], SHAPE, "no_such_kernel"])
    operands = (save("a", A, np.float32), save("b", B, np.float32))
    done = pumice("gemm", *operands, "-o", "c.npy", env=standin("gfx1010/20"))
    assert "no_such_kernel" in done.stderr


def test_a_kernel_with_wrong_results_is_never_saved():
    need_kernels("sm_90")
    said = refusal("tune", "gemm", SHAPE, env=standin("sm_90"))  # its kernels do nothing
    assert "should be" in said
    assert not FILE.exists()


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("8x8,f32", "starts MxNxK"),
        ("8x0x8,f32", "each at least 1"),
        ("8x8x8", "names no type"),
        ("8x8x8,e4m3", "8-bit types cannot be tuned"),
        ("8x8x8,c32", "tuned as the real one"),
        ("8x8x8,i32", '"i32" is not'),
        ("8x8x8,f64,tf32", "tf32 with f32"),
        ("8x8x8,f64,mean=4x4x4", "mean= goes with groups="),
        ("8x8x8,f64,groups=3,mean=4x9x4", "cannot pass the largest"),
        ("99999999999x99999999999x8,f32", "impossibly large"),
    ],
)
def test_wrong_shapes_are_explained(shape, message):
    assert message in refusal("tune", "gemm", shape, status=2)
    Path("list").write_text(f"# mine\n\n{shape}\n")
    assert "list, line 3" in refusal("tune", "gemm", "--log", "list")
