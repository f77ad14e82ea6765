"""The emulator itself: it must catch faulty kernels, and must have the quirks of the chips."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest
from emulated import EMULATOR, compile_kernel, run_kernel
from support import ROOT, need_kernels

THREADS = 128
COUNTING = np.arange(THREADS, dtype=np.uint32)
SHARED = "PUMICE_SHARED volatile uint32_t shared[128];"


@pytest.fixture(autouse=True)
def needs_clang():
    need_kernels("gfx")


def run(body, chip, values=COUNTING, **env):
    return run_kernel(compile_kernel(body, chip), "test", values, chip, **env)


def test_it_has_every_function_of_hips_that_the_library_calls():
    tables = [ROOT / "src/backends/gpu" / name for name in ("driver.h", "hip_abi.h")]
    names = re.findall(r", (hip\w+), \w+\)", "".join(table.read_text() for table in tables))
    assert "hipModuleLaunchKernel" in names
    assert [name for name in names if not hasattr(ctypes.CDLL(str(EMULATOR)), name)] == []


FLAG = "PUMICE_SHARED volatile bool flag;"
FAULTS = {
    "a store past the end": ("words[t + 1] = 0;", "outside all memory"),
    "a load far past the end": ("words[t] = words[t + 4];", "outside all memory"),
    "a misaligned store": ("*(uint32_t *)((char *)words + 2) = t;", "misaligned"),
    "a store past LDS": (f"{SHARED} shared[words[t] + 1] = t;", "outside the workgroup's 512"),
    # The first wave runs first, so this one's result would be right.
    "no barrier before a read": (
        f"{SHARED} shared[t] = t; words[t] = shared[t % 32];",
        "written by another wave",
    ),
    "no barrier before a write": (
        f"{SHARED} shared[t] = t; pumice_barrier(); words[t] = shared[127]; shared[t] = 0;",
        "read by another wave",
    ),
    "two values for a flag": (f"{FLAG} flag = t < 64;", "written by another wave"),
    "no barrier after a flag is set": (
        f"{FLAG} flag = true; if (t >= 64) words[t] = flag;",
        "written by another wave",
    ),
    "no wait for a load": (
        """uint32_t value;
        __asm__ volatile("global_load_dword %0, %1, off" : "=v"(value) : "v"(words));
        words[t] = value;""",
        "while a load into it may be outstanding",
    ),
    "a trap": ("if (words[t] == 100) __builtin_trap();", "a trap"),
    "an unknown instruction that is never reached": (
        'if (!words) __asm__ volatile("v_sad_u8 v0, v0, v0, v0" ::: "v0");',
        "not emulated: the instruction",
    ),
}


@pytest.mark.parametrize("chip", ["gfx906", "gfx1100"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_kernel_fails_its_launch(fault, chip):
    body, message = FAULTS[fault]
    assert message in run(body, chip)


def test_every_wave_may_set_one_flag():
    assert (
        run(f"{FLAG} flag = true; pumice_barrier(); words[t] = flag;", "gfx1010") == [1] * THREADS
    )


def test_a_store_may_not_pass_the_end_even_within_16_bytes():
    assert "outside all memory" in run("words[t] = 0;", "gfx1010", COUNTING[:-1])


def test_what_was_never_written_is_a_nan():
    assert run(f"{SHARED} words[t] = shared[t];", "gfx1010") == [0xFFFFFFFF] * THREADS


def test_the_order_of_waves_can_be_reversed():
    body = "if (t % 32 == 0) words[0] = t;"
    assert run(body, "gfx1010")[0] == 96
    assert run(body, "gfx1010", EMULATED_REVERSE="1")[0] == 0


@pytest.mark.parametrize("chip", ["gfx900", "gfx942", "gfx1010", "gfx1201"])
def test_stacks_and_atomics_work_though_the_librarys_kernels_have_few(chip):
    body = """
        volatile uint32_t own[40];
        for (uint32_t i = 0; i < 40; i++)
            own[i] = i * t;
        words[t] = own[t % 40];
        pumice_barrier();
        __atomic_fetch_add(&words[0], t, __ATOMIC_RELAXED);
        __atomic_fetch_min((int32_t *)&words[1], 50 - (int32_t)t, __ATOMIC_RELAXED);
        __atomic_fetch_max(&words[2], 50 - t, __ATOMIC_RELAXED);
        for (uint32_t seen = 9; t % 16 == 0;)
            if (__atomic_compare_exchange_n(&words[3], &seen, 3 * seen, false, 0, 0))
                break;"""
    expected = [sum(range(THREADS)), 2**32 - 77, 2**32 - 1, 9 * 3**8]
    assert run(body, chip) == expected + [t % 40 * t for t in range(4, THREADS)]


# Each computes c + a0 * b0 + a1 * b1 from the words (a0, a1), (b0, b1) and c, into the third.
PRELUDE = """
    typedef _Float16 f16x2 __attribute__((ext_vector_type(2)));
    typedef _Float16 f16x4 __attribute__((ext_vector_type(4)));
    typedef _Float16 f16x16 __attribute__((ext_vector_type(16)));
    typedef float f32x4 __attribute__((ext_vector_type(4)));
    typedef float f32x8 __attribute__((ext_vector_type(8)));
    f16x2 a = ((f16x2 *)words)[0], b = ((f16x2 *)words)[1];
    float c = ((float *)words)[2], sum;"""
SUMS = {
    "dot2": "sum = __builtin_amdgcn_fdot2(a, b, c, false);",
    "mfma": """f16x4 x = t % 64 < 16 ? (f16x4){a.x, a.y} : 0, y = {b.x, b.y};
        sum = __builtin_amdgcn_mfma_f32_16x16x16f16(x, y, (f32x4)c, 0, 0, 0)[0];""",
    "wmma": """f16x16 x = {a.x, a.y}, y = {b.x, b.y};
        sum = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(x, y, (f32x8)c)[0];""",
}
TINY = 2.0**-24  # a subnormal f16


@pytest.mark.parametrize(
    ("chip", "instruction", "c", "a", "b", "expected"),
    [
        ("gfx90a", "dot2", 0, (TINY, 1), (4, TINY), 0),
        ("gfx90a", "mfma", 0, (TINY, 1), (4, TINY), 0),
        ("gfx942", "dot2", 0, (TINY, 1), (4, TINY), 5 * TINY),
        ("gfx942", "mfma", 0, (TINY, 1), (4, TINY), 5 * TINY),
        ("gfx1100", "dot2", 0, (TINY, 1), (4, TINY), 5 * TINY),
        ("gfx1100", "dot2", -1, (3, 8), (8, 4), 55.000004),
        ("gfx1151", "wmma", -1, (3, 8), (8, 4), 55.000004),
        ("gfx1151", "wmma", 1, (3, 8), (8, 4), 57),
        ("gfx1151", "dot2", 1, (np.inf, 8), (8, 4), np.inf),
        ("gfx1030", "dot2", -1, (3, 8), (8, 4), 55),
    ],
)
def test_sums_of_halves_have_each_chips_quirks(chip, instruction, c, a, b, expected):
    words = np.append(np.float16([*a, *b]).view(np.float32), np.float32(c))
    store = "pumice_barrier(); ((float *)words)[2] = sum;"
    assert run(PRELUDE + SUMS[instruction] + store, chip, words)[2] == np.float32(expected)


def test_counts_are_exact():
    run("words[t] += words[t] & 1 ? 1 : 2;", "gfx1010", EMULATED_COUNTS="counts")
    counts = dict(re.findall(r"(\w+)=(\w+)", Path("counts").read_text()))
    expected = {"kernel": "test", "waves": "4", "vmem": "8", "loaded": "512", "stored": "512"}
    assert counts.items() >= expected.items()
    assert counts["ran"] == counts["of"] != "0"
