"""What the manual supposes its reader to have: a checkout, some tensors, and programs to run."""

import shutil
import sys
from pathlib import Path

import numpy as np
from support import BUILD, ROOT, safetensors_bytes, save

PROGRAMS = ("my-program", "program", "model")
SCRIPTS = ("model.py", "serve.py", "train.py")


def write_model():
    header, data = {}, b""
    for names, shape in (
        (("words", "embeddings.word_embeddings.weight"), (50, 8)),
        (("dense", "pooler.dense.weight"), (8, 8)),
    ):
        for name in names:
            values = np.arange(np.prod(shape), dtype="<f4").tobytes()
            span = [len(data), len(data) + len(values)]
            header[name] = {"dtype": "F32", "shape": shape, "data_offsets": span}
            data += values
    Path("model.safetensors").write_bytes(safetensors_bytes(header, data))


def write_fp8_layer():
    header = {
        "weight_scale_inv": {"dtype": "F32", "shape": [1, 1], "data_offsets": [0, 4]},
        "weight": {"dtype": "F8_E4M3", "shape": [8, 8], "data_offsets": [4, 68]},
    }
    data = np.float32(0.5).tobytes() + bytes(range(64))
    Path("fp8.safetensors").write_bytes(safetensors_bytes(header, data))


def furnish(commands):
    """Fills the current folder for those commands."""
    Path("build").symlink_to(BUILD)
    for name in ("bench", "examples", "include", "src"):
        Path(name).symlink_to(ROOT / name)
    for name in ("docs", "venv", "bin"):
        Path(name).mkdir()
    for name in ("python", "python3"):
        Path("bin", name).write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
        Path("bin", name).chmod(0o755)

    write_model()
    write_fp8_layer()
    save("tokens", np.arange(12).reshape(-1 if "--offsets" in commands else (3, 4)))
    save("sentences", [0, 5, 12])
    save("pooled", np.ones((2, 8), np.float32))

    Path("failure.log").write_text("hipErrorNoBinaryForGpu\n")
    Path("program").write_text(
        "#!/bin/sh\npumice gemm pooled.npy pooled.npy --trans-b -o /dev/null\n"
    )
    Path("program").chmod(0o755)
    for name in set(PROGRAMS) - {"program"}:
        shutil.copy("program", name)
    for name in SCRIPTS:
        Path(name).write_text(
            "import os\nprint('tokens/s', 9 if os.getenv('GPU_MAX_HW_QUEUES') == '2' else 5)\n"
        )
