"""A store's own waits leave a bad index for pumice.check(). They run on the AMD emulator."""

import sys
from pathlib import Path

import pytest
from support import BUILD, need_kernels, run

PROGRAM = """
import sys
sys.path.append({folder!r})
import pumice
from posing import Stream, empty
from pumice import _native
from pumice._libraries import library_of
from pumice._records import Feature, StoreTable

Stream.current = Stream()
table, indices = empty((2, 8), "float32"), empty((1, 1), "int32")
tables = (StoreTable("users", 4, 8, "float32", _native.PLACEMENTS["auto"]),)
store = _native.Store(library_of(table), table, tables, (Feature(0),))
indices.values[:] = 7
with Stream.current.capture():  # or the emulator would be done in time for the call itself to raise
    pumice.embedding_bag(indices, table)
Stream.current.replay()
{statement}
try:
    pumice.check()
except IndexError as error:
    print(error)
"""


@pytest.mark.parametrize(
    "statement",
    [
        "del store",
        "store.flush(False); store.memory(0)",  # as state_dict() does
        "store.flush(True)",  # as weight() does
        "store.counters()",
        "store.save('store'); store.load('store')",
    ],
)
def test_a_store_neither_raises_nor_loses_the_programs_bad_index(statement, tmp_path):
    need_kernels("gfx1010")
    env = {
        "PUMICE_HIP_LIBRARY": str(BUILD / "tests/emulator/libamdhip64.so"),
        "PUMICE_DEVICE": "",
        "EMULATED_GFX": "gfx1010",
    }
    program = PROGRAM.format(folder=str(Path(__file__).parent), statement=statement)
    said = run(sys.executable, "-c", program, env=env, cwd=tmp_path).stdout
    assert "indices[0] is 7" in said
