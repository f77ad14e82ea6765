"""Nothing is lost: what each kind of output replaces, and what an interruption leaves."""

import contextlib
import io
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from support import PUMICE, ROOT, pumice, read_safetensors, refusal, safetensors_bytes, save

ENTRY = {"dtype": "F32", "shape": [1, 1], "data_offsets": [0, 4]}
MODEL = safetensors_bytes({"w": ENTRY}, b"\0\0\0\x40")
SQUARE = ("gemm", "two.npy", "two.npy", "--device", "cpu")
TUNE = ("tune", "gemm", "2x2x2,f32", "--device", "cpu", "--candidates", "1", "-o")
KERNELS = ROOT / "tests/kernels/stored.c"

# Each writes to the file that is named last, or that its variable names.
WRITERS = {
    "tensor": (*SQUARE, "-o"),
    "quantized": ("quantize", "two.npy", "--format", "int8_tbe", "--device", "cpu", "-o"),
    "bundle": ("cc", KERNELS, "--targets", "cpu", "-o"),
    "report": ("report", "--device", "cpu", "-o"),
    "tuning": TUNE,
    "profile": ("tune", "env", "--try", "A=1", "-o"),
    "PUMICE_TRACE": (*SQUARE, "-o", "out.npy"),
    "PUMICE_GEMM_LOG": (*SQUARE, "-o", "out.npy"),
}


@pytest.fixture(autouse=True)
def two(in_scratch_folder):
    save("two", [[2]], np.float32)


def files_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def failure_of(writer, path):
    """A log of shapes that cannot be written is only a warning."""
    if writer.startswith("PUMICE_"):
        return refusal(*WRITERS[writer], env={writer: path}, status=int(writer == "PUMICE_TRACE"))
    return refusal(*WRITERS[writer], path, *(["true"] if writer == "profile" else []))


# ---- The format follows the name ----


@pytest.mark.parametrize("name", ["M.SAFETENSORS", "m.SafeTensors:a:b/c"])
def test_safetensors_in_either_case(name):
    pumice(*SQUARE, "-o", name)
    path, _, tensor = name.partition(":")
    assert read_safetensors(path) == {tensor or "output": [[4]]}


@pytest.mark.parametrize("name", ["M.NPY", "result", "result.bin", "run:1.out"])
def test_a_name_that_says_no_other_format_gets_npy_again_and_again(name):
    for _ in range(2):
        pumice(*SQUARE, "-o", name)
        assert np.load(name).tolist() == [[4]]


@pytest.mark.parametrize("name", ["x.npz", "x.pt", "X.CSV", "x.npy.gz", "x.npz:a", "x.npy:a"])
def test_a_format_that_is_not_written_is_refused(name):
    assert ".npy" in refusal(*SQUARE, "-o", name)
    assert files_in(".") == ["two.npy"]


# ---- What is replaced ----


@pytest.mark.parametrize("name", ["M.SAFETENSORS", "m.safetensors:out", "model.npy", "model"])
def test_a_model_is_not_replaced_under_any_name(name):
    path = Path(name.partition(":")[0])
    path.write_bytes(MODEL)
    assert str(path) in refusal(*SQUARE, "-o", name)
    assert path.read_bytes() == MODEL


@pytest.mark.parametrize("writer", WRITERS)
def test_no_output_replaces_a_file_of_another_kind(writer):
    Path("notes.c").write_text("mine\n")
    assert "notes.c" in failure_of(writer, "notes.c")
    assert Path("notes.c").read_text() == "mine\n"


@pytest.mark.parametrize("writer", WRITERS)
def test_no_output_replaces_a_write_protected_file(writer):
    Path("kept").touch(0o444)
    assert "cannot write kept: it is write-protected" in failure_of(writer, "kept")
    assert Path("kept").read_bytes() == b""


def test_a_link_is_followed_and_permissions_are_kept():
    Path("results").mkdir()
    Path("results/latest.npy").symlink_to("../first.npy")  # which does not exist yet
    pumice(*SQUARE, "-o", "results/latest.npy")
    Path("first.npy").chmod(0o640)
    pumice(*SQUARE, "--alpha", "2", "-o", "results/latest.npy")
    assert Path("results/latest.npy").is_symlink()
    assert (np.load("first.npy"), Path("first.npy").stat().st_mode & 0o777) == (8, 0o640)


# ---- Streams ----


def added_to_a_log(*arguments, mode="wb", status=0, env=None):
    """What the command puts between two lines of a log that is its standard output."""
    with Path("job").open(mode, buffering=0) as log:
        log.write(b"before\n")
        words = [str(word).format(log.fileno()) for word in (PUMICE, *arguments)]
        environment = {**os.environ, **(env or {})}
        options = {"stdout": log, "pass_fds": [log.fileno()], "env": environment}
        assert subprocess.run(words, check=False, **options).returncode == status
        log.write(b"after\n")
    text = Path("job").read_bytes()
    assert (text[:7], text[-6:]) == (b"before\n", b"after\n")
    return text[7:-6]


@pytest.mark.parametrize("mode", ["wb", "ab"])
@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/{}", "job"])
def test_a_tensor_is_added_to_a_log(mode, name):
    assert np.load(io.BytesIO(added_to_a_log(*SQUARE, "-o", name, mode=mode))) == 4


def test_a_trace_and_shapes_are_added_to_a_log():
    trace = added_to_a_log(*SQUARE, "-o", "out.npy", env={"PUMICE_TRACE": "/dev/stdout"})
    assert json.loads(trace)["pumice_trace_version"] == 1
    shapes = added_to_a_log(*SQUARE, "-o", "out.npy", env={"PUMICE_GEMM_LOG": "/dev/stdout"})
    assert shapes.startswith(b"pumice-gemm-log 1\n1x1x1,f32")


def test_a_tuning_file_cannot_be_a_stream():
    added_to_a_log(*TUNE, "/dev/stdout", status=1)
    assert files_in(".") == ["job", "two.npy"]


# ---- While the command runs ----


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@contextlib.contextmanager
def held_before_the_work(*arguments, **env):
    """Runs a command whose --explain blocks on a full pipe, until the `with` ends."""
    source, sink = os.pipe()
    os.set_blocking(sink, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(sink, bytes(4096))
    os.set_blocking(sink, True)
    with subprocess.Popen(
        [PUMICE, *arguments, "--device", "cpu", "--explain", "-o", "out.npy"],
        stdout=sink,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, **env},
    ) as process:
        os.close(sink)
        try:
            wait_until(lambda: "two.npy" in Path(f"/proc/{process.pid}/maps").read_text())
            yield process
        finally:
            with os.fdopen(source, "rb") as output:
                output.read()
        process.said = process.stderr.read()


@pytest.mark.parametrize("length", [0, 100_000, 128 + 4 * 100_000 - 4])
def test_an_input_that_is_truncated_in_use_is_an_error(length):
    row = save("row", np.ones((1, 100_000)), np.float32)
    with held_before_the_work("gemm", row, "two.npy", "--trans-a") as process:
        os.truncate(row, length)
    assert process.returncode == 1
    assert "A, row.npy: it was truncated while in use" in process.said
    assert not Path("out.npy").exists()


def test_so_it_is_when_another_thread_meets_the_end():
    """The calling thread has the first bags, whose rows are still there."""
    table = save("table", np.ones((20_000, 64)), np.float32)
    save("two", np.arange(20_000).repeat(256).reshape(-1, 256), np.int32)
    bags = ("embed", "--table", table, "--indices", "two.npy")
    with held_before_the_work(*bags, PUMICE_THREADS="8") as process:
        os.truncate(table, Path(table).stat().st_size // 2)
    assert process.returncode == 1
    assert "the table, table.npy: it was truncated while in use" in process.said


def test_so_is_one_that_is_written_again():
    os.utime(save("a", [[3]], np.float32), (0, 0))
    with held_before_the_work("gemm", "a.npy", "two.npy") as process:
        save("a", [[5]], np.float32)
    assert (process.returncode, "it was changed while in use" in process.said) == (1, True)


def test_an_interrupted_trace_leaves_no_file():
    with held_before_the_work("gemm", "two.npy", "two.npy", PUMICE_TRACE="trace.json") as process:
        wait_until(lambda: str(Path.cwd()) in "".join(open_files(process)))
        process.terminate()
    assert process.returncode == -signal.SIGTERM
    assert files_in(".") == ["two.npy"]


def open_files(process):
    with contextlib.suppress(FileNotFoundError):  # a descriptor has just been closed
        links = [str(link.readlink()) for link in Path(f"/proc/{process.pid}/fd").iterdir()]
        return [link for link in links if not link.endswith(".npy")]
    return []


@pytest.mark.parametrize(
    ("arguments", "temporary"),
    [
        (("cc", KERNELS, "--clang", "./slow", "-o", "k.pmk"), "pumice-cc-*/0"),
        (("report", "--device", "cpu", "--shrink", "1024"), "pumice-shapes-*"),
    ],
)
def test_ctrl_c_leaves_no_temporary_file(arguments, temporary):
    Path("slow").write_text("#!/bin/sh\ntouch started\nexec sleep 60\n")
    Path("slow").chmod(0o755)
    Path("tmp").mkdir()
    with subprocess.Popen(
        [PUMICE, *arguments],
        stdout=subprocess.DEVNULL,
        env={**os.environ, "TMPDIR": "tmp"},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    ) as process:
        wait_until(lambda: any(Path("tmp").glob(temporary)))
        wait_until(lambda: arguments[0] != "cc" or Path("started").exists())
        os.killpg(process.pid, signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert files_in("tmp") == []
