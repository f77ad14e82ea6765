"""Poses as CuPy, over the stand-in driver, whose memory is the host's and whose kernels do nothing.
Import it only in a process that has support.standin's environment, or whose HIP is the emulator,
which runs kernels and has no `counts`."""

import contextlib
import ctypes
import math
import os
import sys
import types
from ctypes import byref, c_int64, c_void_p

import numpy as np

IS_CUDA = os.environ.get("STANDIN_GPUS", "").startswith("sm_")
driver = ctypes.CDLL(os.environ["PUMICE_CUDA_LIBRARY" if IS_CUDA else "PUMICE_HIP_LIBRARY"])
capsule_pointer = ctypes.pythonapi.PyCapsule_GetPointer
capsule_pointer.restype, capsule_pointer.argtypes = c_void_p, [ctypes.py_object, ctypes.c_char_p]


class Counts(ctypes.Structure):
    """struct standin."""

    NAMES = (
        "kernel_ns copy_ns capacity fail_at flags calls launches copies queries streams events "
        "graphs modules allocations device_bytes peak_events misuses"
    )
    _fields_ = [(name, c_int64) for name in NAMES.split()]


if hasattr(driver, "standin_state"):
    driver.standin_state.restype = ctypes.POINTER(Counts)
    counts = driver.standin_state().contents


def call(cuda, hip, *arguments):
    assert getattr(driver, cuda if IS_CUDA else hip)(*arguments) == 0


call("cuCtxSetCurrent", "hipSetDevice", c_void_p(IS_CUDA))


class Stream:
    current = types.SimpleNamespace(ptr=0)

    def __init__(self):
        self.handle, self.graph = c_void_p(), c_void_p()
        call("cuStreamCreate", "hipStreamCreateWithFlags", byref(self.handle), 1)
        self.ptr = self.handle.value

    def __del__(self):
        if not sys.is_finalizing():
            call("cuStreamDestroy_v2", "hipStreamDestroy", self.handle)

    @contextlib.contextmanager
    def capture(self):
        call("cuStreamBeginCapture_v2", "hipStreamBeginCapture", self.handle, 0)
        yield
        call("cuStreamEndCapture", "hipStreamEndCapture", self.handle, byref(self.graph))

    def replay(self):
        ready = c_void_p()
        instantiate = "cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags"
        call(*instantiate, byref(ready), self.graph, c_int64(0))
        call("cuGraphLaunch", "hipGraphLaunch", ready, self.handle)


POOL_BYTES, pool = 2**30, c_void_p()
call("cuMemAlloc_v2", "hipMalloc", byref(pool), ctypes.c_size_t(POOL_BYTES))
spare = np.ctypeslib.as_array((ctypes.c_uint8 * POOL_BYTES).from_address(pool.value))
spare = [spare[-pool.value % 256 :]]


class Array:
    device = contextlib.nullcontext()

    def __init__(self, values):
        self.values, self.shape, self.ndim = values, values.shape, values.ndim

    def __dlpack__(self, stream):
        assert stream == -1
        capsule = self.values.__dlpack__()
        device_type = ctypes.c_int32.from_address(capsule_pointer(capsule, b"dltensor") + 8)
        device_type.value = 2 if IS_CUDA else 10
        return capsule


def empty(shape, dtype):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    values, spare[0] = spare[0][:size], spare[0][size + -size % 256 :]
    return Array(values.view(dtype).reshape(shape))


sys.modules["cupy"] = types.SimpleNamespace(
    ndarray=Array,
    empty=empty,
    cuda=types.SimpleNamespace(get_current_stream=lambda _: Stream.current),
)
