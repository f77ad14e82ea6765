"""Streams and graphs, on a stand-in for each vendor's driver; and DLPack's layouts."""

import os
import textwrap
from pathlib import Path

import pytest
import torch
from arrays import run_python
from support import ROOT, built_targets, llvm, run, standin


@pytest.fixture(params=["sm_80", "gfx942"])
def on_standin(request):
    if not {request.param, "gfx9-4-generic" * (request.param == "gfx942")} & set(built_targets()):
        pytest.skip(f"the build has no kernels for {request.param}")

    def run_there(program):
        start = f"""
            import sys
            sys.path.append({str(Path(__file__).parent)!r})
            import pumice
            from posing import Array, Stream, counts, empty
            a, deep = empty((64, 64), "float16"), empty((32, 65536), "float32")
            """
        whole = f"{textwrap.dedent(start)}{textwrap.dedent(program)}\nassert counts.misuses == 0"
        run_python(whole, env={**os.environ, **standin(request.param)})

    return run_there


def test_a_call_is_enqueued_and_does_not_wait(on_standin):
    on_standin("""
        counts.kernel_ns = 10**12
        assert type(pumice.matmul(a, a)) is Array
        assert pumice.embedding_bag(empty((5, 3), "int32"), a).shape == (5, 64)
        assert counts.launches == 2
        pumice.check()""")


def test_a_stream_that_has_run_nothing_can_be_captured(on_standin):
    on_standin("""
        def work():  # the first cuts k into parts, and the second copies its operands
            pumice.einsum("ik,jk", deep, deep)
            pumice.matmul(Array(a.values[::2, ::2]), Array(a.values[::2, ::2]))
        work()
        before = counts.launches, counts.allocations
        Stream.current = Stream()
        with Stream.current.capture():
            work()
        assert before[0] >= 5
        assert (counts.launches, counts.allocations) == before""")


def test_streams_that_are_dropped_take_their_queues_with_them(on_standin):
    on_standin("""
        held = []
        for _ in range(50):
            Stream.current = Stream()
            pumice.einsum("ik,jk", deep, deep)
            pumice.check()
            held.append((counts.streams, counts.allocations))
        assert held[-1] == held[3]""")


def test_dlpack_is_declared_as_its_header_has_it():
    headers = Path(torch.__file__).parent / "include"
    if "DLPackExchangeAPI" not in (headers / "ATen/dlpack.h").read_text():
        pytest.skip("this PyTorch has an older dlpack.h")
    includes = [f"-I{folder}" for folder in (headers, ROOT, ROOT / "src", ROOT / "include")]
    run(llvm("clang"), "-fsyntax-only", *includes, ROOT / "tests/abi/dlpack.c")
