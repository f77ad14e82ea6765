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


# Each computes c + a * b from the bytes of the words a and b, in the first four k of a block.
BYTES_PRELUDE = """
    #define VECTOR(type, count) type __attribute__((ext_vector_type(count)))
    typedef VECTOR(int, 2) i32x2; typedef VECTOR(int, 4) i32x4; typedef VECTOR(int, 8) i32x8;
    typedef VECTOR(float, 4) f32x4; typedef VECTOR(float, 8) f32x8;
    int a = words[0], b = words[1], c = words[2];
    uint32_t x = t % PUMICE_TARGET_WAVE < 16 ? a : 0, y = t % PUMICE_TARGET_WAVE < 16 ? b : 0;"""
INTEGER_SUMS = [
    ("gfx906", "sdot4(a, b, c, false)", "i1"),
    ("gfx1030", "sdot4(a, b, c, false)", "i1"),
    ("gfx1100", "sudot4(true, a, true, b, c, false)", "i1"),
    ("gfx1201", "sudot4(false, a, true, b, c, false)", "u1"),
    ("gfx90a", "mfma_i32_16x16x16i8(x, b, (i32x4)c, 0, 0, 0)[0]", "i1"),
    ("gfx942", "mfma_i32_16x16x32_i8(x, b, (i32x4)c, 0, 0, 0)[0]", "i1"),
    ("gfx950", "mfma_i32_16x16x64_i8((i32x4){x}, (i32x4){b}, (i32x4)c, 0, 0, 0)[0]", "i1"),
    ("gfx1100", "wmma_i32_16x16x16_iu8_w32(0, (i32x4){a}, 1, (i32x4){b}, (i32x8)c, 0)[0]", "u1"),
    (
        "gfx1201",
        "wmma_i32_16x16x16_iu8_w32_gfx12(1, (i32x2){x}, 1, (i32x2){y}, (i32x8)c, 0)[0]",
        "i1",
    ),
]


@pytest.mark.parametrize(("chip", "builtin", "a_type"), INTEGER_SUMS)
def test_sums_of_bytes_are_exact_and_wrap(chip, builtin, a_type):
    a, b, c = np.int8([-128, 127, -3, 5]), np.int8([-128, 100, 7, -1]), 2**31 - 1
    body = f"{BYTES_PRELUDE} c = __builtin_amdgcn_{builtin}; pumice_barrier(); words[2] = c;"
    words = np.uint32([*a.view("u4"), *b.view("u4"), c])
    assert run(body, chip, words)[2] == (c + a.view(a_type).astype(int) @ b.astype(int)) % 2**32


FP8_TIMES_BF8 = {
    "gfx942": "mfma_f32_16x16x32_fp8_bf8(x, b, (f32x4)0, 0, 0, 0)",
    "gfx950": "mfma_scale_f32_16x16x128_f8f6f4((i32x8){x}, (i32x8){y}, (f32x4)0, 0, 1, 0, 0, 0, 0)",
    "gfx1201": "wmma_f32_16x16x16_fp8_bf8_w32_gfx12((i32x2){x}, (i32x2){y}, (f32x8)0)",
}
FP8_CODES = [  # of E4M3 and of E5M2; their product in OCP's formats, and in FNUZ
    (0x7E, 0x7B, 448 * 57344, 224 * 28672),
    (0x81, 0x01, -(2.0**-25), -(2.0**-27)),
    (0x7F, 0x40, np.nan, 240),
    (0x38, 0xFC, -np.inf, -16384),
    (0x80, 0x3C, 0, np.nan),
]


@pytest.mark.parametrize("chip", FP8_TIMES_BF8)
def test_fp8_is_in_each_chips_formats(chip):
    body = f"""{BYTES_PRELUDE} float sum = __builtin_amdgcn_{FP8_TIMES_BF8[chip]}[0];
        pumice_barrier(); ((float *)words)[2] = sum;"""
    bundle = compile_kernel(body, chip)
    for a, b, ocp, fnuz in FP8_CODES:
        got = run_kernel(bundle, "test", np.uint32([a, b, 0]).view("f4"), chip)[2]
        np.testing.assert_equal(got, fnuz if chip == "gfx942" else ocp)


def test_counts_are_exact():
    run("words[t] += words[t] & 1 ? 1 : 2;", "gfx1010", EMULATED_COUNTS="counts")
    counts = dict(re.findall(r"(\w+)=(\w+)", Path("counts").read_text()))
    expected = {"kernel": "test", "waves": "4", "vmem": "8", "loaded": "512", "stored": "512"}
    assert counts.items() >= expected.items()
    assert counts["ran"] == counts["of"] != "0"
