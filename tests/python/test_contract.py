"""pumice_contract beside numpy.einsum, through the shared library."""

import ctypes
import random
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p

import numpy as np
import pytest
from support import BUILD

TYPES = {np.dtype("f4"): 1, np.dtype("f2"): 2, np.dtype("f8"): 4}


class View(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("data", c_void_p),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
    )


class Params(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("equation", c_char_p),
        *((name, POINTER(View)) for name in "abc"),
        ("type", c_int),
        ("c_type", c_int),
        ("alpha", POINTER(c_double)),
        ("beta", c_double),
        ("precision", c_int),
    )


class Pumice:
    def __init__(self, name):
        if b"__asan_init" in (BUILD / "lib" / "libpumice.so").read_bytes():
            pytest.skip("Python cannot load a sanitized library; test_contract.c runs instead")
        self.library = ctypes.CDLL(str(BUILD / "lib" / "libpumice.so"))
        self.library.pumice_last_error.restype = c_char_p
        self.device, self.queue = c_void_p(), c_void_p()
        self.call("device_open", name.encode(), byref(self.device))
        self.call("queue_wrap", self.device, None, None, byref(self.queue))

    def call(self, name, *arguments):
        if getattr(self.library, f"pumice_{name}")(*arguments):
            raise ValueError(self.library.pumice_last_error().decode())

    def view(self, array):
        """Copies all of the array's base to the device."""
        base, memory = array.base, c_void_p()
        size = ctypes.c_uint64(base.nbytes)
        self.call("queue_alloc", self.queue, size, byref(memory))
        self.call("copy", self.queue, memory, c_void_p(base.ctypes.data), size)
        strides = [stride // array.itemsize for stride in array.strides]
        lists = [(c_int64 * array.ndim)(*values) for values in (array.shape, strides)]
        data = memory.value + array.ctypes.data - base.ctypes.data
        return memory, View(ctypes.sizeof(View), data, array.ndim, *lists)

    def contract(self, equation, a, b, c, alpha=1.0, beta=0.0):
        memories, views = zip(*map(self.view, (a, b, c)), strict=True)
        pointers = (*map(ctypes.pointer, views), TYPES[a.dtype], TYPES[c.dtype])
        scalars = (ctypes.pointer(c_double(alpha)), beta)
        params = Params(ctypes.sizeof(Params), equation.encode(), *pointers, *scalars)
        rank, shape = c_int32(), (c_int64 * 32)()
        self.call("contract_shape", byref(params), byref(rank), shape)
        self.call("contract", self.queue, byref(params))
        assert tuple(shape[: rank.value]) == c.shape
        size = ctypes.c_uint64(c.base.nbytes)
        self.call("copy", self.queue, c_void_p(c.base.ctypes.data), memories[2], size)
        for memory in memories:
            self.call("queue_free", self.queue, memory)


def scattered(rng, shape, dtype):
    """Small whole numbers, which multiply exactly, in a random layout."""
    order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.5 else range(len(shape))
    steps = [rng.choice([1] * 8 + [2, -1]) for _ in shape]
    room = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    count = int(np.prod(room))
    base = np.random.default_rng(rng.getrandbits(32)).integers(-2, 3, count + 1).astype(dtype)
    array = base[:count].reshape(room)[(*(slice(None, None, step) for step in steps), ...)]
    return array.transpose(np.argsort(order))


def random_case(rng):
    sizes = {letter: rng.choice([1, 2, 2, 3, 3, 4, 7]) for letter in "abcdZ"}
    sizes["d"] *= rng.random() > 0.1
    dots = [rng.randint(1, 3) for _ in range(2)] if rng.random() < 0.3 else None
    terms, shapes = [], []
    for _ in range(2):
        pick = rng.choices if rng.random() < 0.2 else rng.sample
        letters = pick(list(sizes), k=rng.randint(0, 4))
        own = {letter: 1 if rng.random() < 0.1 else size for letter, size in sizes.items()}
        shape = [own[letter] for letter in letters]
        if dots:
            at = rng.randint(0, len(letters))
            shape[at:at] = [rng.choice([size, size, 1]) for size in dots[rng.randint(0, 2) :]]
            letters.insert(at, "...")
        terms.append(letters)
        shapes.append(shape)
    used = sorted({*terms[0], *terms[1]} - {"..."})
    result = rng.sample(used, rng.randint(0, len(used)))
    result.insert(rng.randint(0, len(result)), "..." if dots else " ")
    equation = ",".join(map("".join, terms)) + ("->" + "".join(result)) * (rng.random() < 0.8)
    return equation, shapes


def check_case(pumice, rng, equation, shapes):
    dtype, c_dtype = rng.choice([("f8", "f8"), ("f4", "f4"), ("f2", "f4"), ("f2", "f2")])
    a, b = (scattered(rng, shape, dtype) for shape in shapes)
    product = np.einsum(equation, a.astype("f8"), b.astype("f8"))
    c = scattered(rng, product.shape, c_dtype)
    alpha, beta = rng.choice([1, 1, -2, 0]), rng.choice([0, 0, 3])
    expected = c.base.copy()
    offset = c.ctypes.data - c.base.ctypes.data if c.size else 0
    np.ndarray(c.shape, c.dtype, expected, offset, c.strides)[...] = alpha * product + beta * c
    pumice.contract(equation, a, b, c, alpha, beta)
    assert c.base.tolist() == expected.tolist(), (equation, shapes)


def test_random_contractions_agree_with_numpy(device):
    pumice, rng = Pumice(device), random.Random(6)
    for _ in range(150 if "wave" in device else 1500):
        check_case(pumice, rng, *random_case(rng))


@pytest.mark.parametrize(
    "equation",
    [
        "abc,abc->abc",
        "abc,cb->acb",
        "ab,c->abc",
        "abc,b->a",
        "c,abc->b",
        "abc,abc->c",
        "abc,a->",
        "abc,cab->",
        "abc,ca->ac",
    ],
)
def test_long_axes_are_swept_to_their_ends(device, equation):
    """The sizes lie on both sides of whole strips, vectors and tiles."""
    pumice, rng = Pumice(device), random.Random(equation)
    for _ in range(12 if "wave" in device else 40):
        lengths = [
            rng.choice([1, 2, 3]),
            rng.choice([5, 16, 33, 40]),
            rng.choice([17, 64, 72, 131, 520]),
        ]
        sizes = dict(zip(rng.sample("abc", 3), lengths, strict=True))
        terms = equation.partition("->")[0].split(",")
        check_case(pumice, rng, equation, [[sizes[letter] for letter in term] for term in terms])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("equation", ["ab,ba->ab", "ba,ba->ab", "ba,a->ab"])
def test_the_cpu_transposes_whole_and_partial_tiles(equation, dtype):
    pumice, rng = Pumice("cpu"), np.random.default_rng(1)
    for sizes in ({"a": 2, "b": 3}, {"a": 16, "b": 256}, {"a": 35, "b": 531}, {"a": 531, "b": 5}):
        terms = equation.replace("->", ",").split(",")
        shapes = [[sizes[letter] for letter in term] for term in terms]
        a, b, c = (rng.integers(-99, 99, shape).astype(dtype)[:] for shape in shapes)
        pumice.contract(equation, a, b, c)
        assert np.array_equal(c, np.einsum(equation, a, b))


@pytest.mark.parametrize("length", [5, 40, 520])
def test_an_infinite_factor_meets_no_term_past_the_end(device, length):
    a, b, c = np.ones(3 * length, "f4"), np.full(3, np.inf, "f4"), np.zeros(3, "f4")
    Pumice(device).contract("ab,a->a", a.reshape(3, length), b[:], c[:])
    assert c.tolist() == [np.inf] * 3


@pytest.mark.parametrize(
    ("equation", "shapes", "message"),
    [
        ("ij", [(2, 3), (), ()], "two operands"),
        ("i,j,k->", [(2,), (2,), ()], 'at ",k->"'),
        ("i..,i", [(2,), (2,), ()], 'at "..,i"'),
        ("ij,jk", [(2, 3), (4, 5), (2, 5)], '"j" has the sizes 3 and 4'),
        ("ii,i", [(1, 3), (3,), ()], '"i" has the sizes 1 and 3'),
        ("...,...", [(2,), (3,), ()], 'an axis of "..." has the sizes 2 and 3'),
        ("ij,j", [(2, 3, 4), (3,), ()], "A has 3 axes, and 2 letters"),
        ("i,j->k", [(2,), (2,), (2,)], "neither operand"),
        ("i,j->ii", [(2,), (2,), (2, 2)], '"i" twice'),
        ("...i,i->", [(2, 3), (3,), ()], 'the result needs "..."'),
        ("i" * 33 + ",", [(), (), ()], "at most 32 axes"),
        ("i,j", [(2,), (3,), (3, 2)], "axis 0 of `c` has the size 3"),
        ("i,j", [(2,), (3,), (6,)], "`c` has 1 axes"),
    ],
)
def test_wrong_equations_are_explained(equation, shapes, message):
    arrays = [scattered(random.Random(0), shape, "f4") for shape in shapes]
    with pytest.raises(ValueError, match=r"equation|`c`") as refusal:
        Pumice("cpu").contract(equation, *arrays)
    assert message in str(refusal.value)
