"""An ordinary PyTorch program with and without libpumice_cublas, in two processes that take turns.

Usage: cublas_layer.py LIBRARY [WORD]; a word picks the cases whose names hold it.
"""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import host_seconds, take_turns

Call = Callable[[], Any]
DEVICE = "cuda"
REPEATS, TURN_SECONDS = 21, 0.01
LLAMA_TOKENS = (1, 40, 136, 300, 520, 777, 1100, 2500, 8192)
SAMPLE_STEP = 19  # shares no factor with any size below
TYPES = {"f16": torch.half, "bf16": torch.bfloat16, "f32": torch.float, "f64": torch.double}
# The most that the two sides may differ by, as a share of the largest result.
ROUNDING = {"f16": 4e-3, "bf16": 3e-2, "f32": 2e-5, "f64": 1e-13}


def matmul(dtype: Any, m: int, n: int, k: int, batch: tuple[int, ...] = ()) -> Call:
    a = torch.randn(*batch, m, k, dtype=dtype, device=DEVICE)
    b = torch.randn(*batch, k, n, dtype=dtype, device=DEVICE)
    return lambda: a @ b


def transformer(dtype: Any) -> Call:
    """Four layers of width 768, on 8 sequences of 512 tokens."""
    layers = [
        torch.nn.TransformerEncoderLayer(
            768, 12, 3072, batch_first=True, dtype=dtype, device=DEVICE
        )
        for _ in range(4)
    ]
    model = torch.nn.Sequential(*layers).eval().requires_grad_(False)
    tokens = torch.randn(8, 512, 768, dtype=dtype, device=DEVICE)
    return lambda: model(tokens)


def llama(dtype: Any, tokens: int) -> Call:
    """The products of four of Llama 3 8B's layers, with what lies between them but attention."""
    functions, width = torch.nn.functional, 4096
    shapes = [(6144, width), (width, width), (28672, width), (width, 14336)]
    layers = [
        [torch.randn(n, k, dtype=dtype, device=DEVICE) / k**0.5 for n, k in shapes]
        for _ in range(4)
    ]
    start = torch.randn(tokens, width, dtype=dtype, device=DEVICE)

    def forward() -> Any:
        x = start
        for qkv, out, gate_up, down in layers:
            queries = functions.linear(functions.rms_norm(x, [width]), qkv)[:, :width]
            x = x + functions.linear(queries.contiguous(), out)
            gate, up = functions.linear(functions.rms_norm(x, [width]), gate_up).chunk(2, 1)
            x = x + functions.linear(functions.silu(gate) * up, down)
        return x

    return forward


def gradient(dtype: Any) -> Call:
    """The backward pass runs on a thread of PyTorch's own."""
    layer = torch.nn.Linear(1024, 3072, dtype=dtype, device=DEVICE)
    rows = torch.randn(4096, 1024, dtype=dtype, device=DEVICE)
    return lambda: torch.autograd.grad(layer(rows).square().sum(), layer.weight)[0]


def graph(dtype: Any) -> Call:
    """A deep product, which wants scratch, captured on a stream that has none."""
    call = matmul(dtype, 256, 256, 16384)
    call()
    recording = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording):
        result = call()
    return lambda: (recording.replay(), call, result)[-1]  # `call` keeps the operands alive


CASES: dict[str, Callable[[Any], Call]] = {
    "matmul 4096x4096x4096": partial(matmul, m=4096, n=4096, k=4096),
    "matmul 1024x1024x1024": partial(matmul, m=1024, n=1024, k=1024),
    "bmm 32 of 1024x1024x512": partial(matmul, m=1024, n=1024, k=512, batch=(32,)),
    "transformer": transformer,
    "unaligned 4095x4097x4093": partial(matmul, m=4095, n=4097, k=4093),
    "unaligned 1001x2003x777": partial(matmul, m=1001, n=2003, k=777),
    "gradient": gradient,
    "graph": graph,
    **{f"llama {tokens} tokens": partial(llama, tokens=tokens) for tokens in LLAMA_TOKENS},
}


def program(pipe: Connection) -> None:
    """Sets up each case that it is sent and answers with a sample, then times it on request.

    The clock is the host's, so that the layer's own work there counts.
    """
    while case := pipe.recv():
        torch.manual_seed(1)
        call = CASES[case[0]](TYPES[case[1]])
        pipe.send(call().flatten()[::SAMPLE_STEP].cpu().double().numpy())
        while calls := pipe.recv():
            pipe.send(host_seconds([call] * calls, DEVICE))


def start(**environment: str) -> Connection:
    ours, theirs = multiprocessing.Pipe()
    os.environ.update(environment)
    multiprocessing.get_context("spawn").Process(
        target=program, args=(theirs,), daemon=True
    ).start()
    return ours


def ask(side: Connection, request: object) -> Any:
    side.send(request)
    return side.recv()


def compare(sides: list[Connection], name: str, kind: str, log: Path) -> bool:
    logged = log.read_text().count("cuda:")
    for side in sides:
        side.send((name, kind))
    plain, layered = (side.recv() for side in sides)
    difference = float(np.abs(plain - layered).max() / np.abs(plain).max())
    calls = max(2, int(TURN_SECONDS / max(ask(side, 2) for side in sides)))
    seconds = take_turns([partial(ask, side, calls) for side in sides], REPEATS)
    for side in sides:
        side.send(0)
    before, after = (1e6 * median for median in seconds)
    shapes = log.read_text().count("cuda:") - logged
    right = difference <= ROUNDING[kind]
    print(
        f"{name:26}{kind:5}{before:10.1f}{after:10.1f}{after / before:7.2f}{difference:12.1e}"
        f"{shapes:8}{'' if right else '  DIFFERS'}",
        flush=True,
    )
    return right


def main() -> int:
    if len(sys.argv) not in (2, 3):
        print(__doc__, file=sys.stderr)
        return 2
    names = [name for name in CASES if "".join(sys.argv[2:]) in name]
    # The host limits some cases, and a virtual machine's cores differ in speed. Both sides get one.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        log = Path(os.environ.get("PUMICE_GEMM_LOG", f"{folder}/shapes"))
        log.touch()
        library = str(Path(sys.argv[1]).resolve(strict=True))
        sides = [start(), start(LD_PRELOAD=library, PUMICE_GEMM_LOG=str(log))]
        print(
            f"{'':31}{'cuBLAS us':>10}{'Pumice us':>10}{'time':>7}{'difference':>12}{'logged':>8}"
        )
        results = [
            compare(sides, name, kind, log)
            for name in names
            for kind in (["bf16"] if name.startswith("llama") else TYPES)
        ]
    for side in sides:
        side.send(None)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
