"""Lists as people type them, and names that must not drive the terminal, in any command."""

import json
from pathlib import Path

import pytest
from rocm_fixtures import Machine, hip_library, invoke, write
from support import safetensors_bytes

SHAPES = ["2x3x4,f16,NT", "5x6x7,f32,NN,batch=2"]


def tune(text):
    write("list", text)
    return invoke("tune", "gemm", "--log=list", "-o", "tuned", "--device=cpu", "--candidates=1")


@pytest.mark.parametrize(
    "text",
    [
        "2x3x4 f16 NT\n\t5x6x7\tf32\tbatch=2\n",
        "\ufeff2x3x4, fp16, nt\r\n5 x 6 x 7, FP32, batch = 2 # the head\r\n",
        "2\u00d73\u00d74\u00a0half\u00a0NT 5X6X7,float32,batch=2,",
        "2x3x4,f16,NT\t5x6x7,f32,batch=2".encode("utf-16"),
        "\ufeffpumice-gemm-log 1\n2x3x4,f16,NT\tcuda:0\tmma\n5x6x7,f32,batch=2\tcpu\tgeneric\n",
    ],
)
def test_a_list_of_shapes_loses_nothing(text):
    done = tune(text)
    assert done.returncode == 0, done.stderr
    assert [line.split("\t")[2] for line in Path("tuned").read_text().splitlines()[1:-1]] == SHAPES


@pytest.mark.parametrize("line", ["2x3x4,f32 fast", "2x3x4,f32\tfast"])
def test_a_word_that_means_nothing_is_refused(line):
    said = tune(f"# shapes\n{line}\n").stderr
    assert "list, line 2" in said
    assert '"fast" is not' in said


NAME = "a\x1b]0;title\x07\r\x9b2J\x7fb"


@pytest.mark.parametrize(
    "words",
    [
        ("inspect", "folder"),
        ("inspect", NAME),
        ("doctor", "--root=root", "folder"),
        ("run", "--profile", NAME, "true"),
        ("run", NAME),
        ("tune", "gemm", "--log=list", "-o", "tuned"),
        ("gemm", "names.safetensors", "names.safetensors", "-o", "c.npy"),
        ("devices", f"--{NAME}"),
        (NAME,),
    ],
    ids=lambda words: " ".join(words).replace(NAME, "NAME"),
)
def test_no_command_prints_a_control_character(words):
    Machine("gfx1100")
    write(f"folder/lib{NAME}.so", hip_library("gfx906"))
    write("list", NAME)
    entry = {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}
    write("names.safetensors", safetensors_bytes({NAME: entry, "other": entry}, b""))
    done = invoke(*words, env={"PUMICE_DEVICE": "cpu"})
    said = done.stdout + done.stderr
    assert "\\x1b]0" in said
    assert not set(said) & set("\x1b\x07\x9b\x7f")


def test_what_scripts_read_is_exact():
    path = write(f"lib{NAME}.so", hip_library("gfx906"))
    assert json.loads(invoke("inspect", "--json", path).stdout)["files"][0]["path"] == str(path)
    write("p.env", "A='\x1b[1m'")
    assert invoke("run", "--profile=p.env", "--dry-run").stdout == "A=\x1b[1m\n"
