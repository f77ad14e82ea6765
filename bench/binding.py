"""Just enough of the C interface, through ctypes, to run embedding bags on PyTorch tensors."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import torch

TYPES = {torch.float32: 1, torch.float16: 2, torch.bfloat16: 3, torch.int32: 5, torch.int64: 6}


class Table(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("data", c_void_p),
        ("rows", c_int64),
        ("columns", c_int64),
        ("stride", c_int64),
        ("type", c_int),
        ("has_padding", c_bool),
        ("padding_index", c_int64),
    )


class EmbedParams(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("tables", ctypes.POINTER(Table)),
        ("table_count", c_int64),
        ("batch", c_int64),
        ("indices", c_void_p),
        ("index_count", c_int64),
        ("offsets", c_void_p),
        ("offset_count", c_int64),
        ("index_type", c_int),
        ("offset_type", c_int),
        ("weights", c_void_p),
        ("output", c_void_p),
        ("output_stride", c_int64),
        ("output_type", c_int),
        ("pooling", c_int),
        ("kernel", c_char_p),
    )


class Pumice:
    """One device. Work goes on PyTorch's current stream."""

    def __init__(self, library: Path, device: str) -> None:
        self.library = ctypes.CDLL(str(library))
        self.library.pumice_last_error.restype = c_char_p
        self.on_gpu = device != "cpu"
        self.device = c_void_p()
        self.check(self.library.pumice_device_open(device.encode(), ctypes.byref(self.device)))

    def check(self, status: int) -> None:
        if status:
            raise RuntimeError(self.library.pumice_last_error().decode())

    def queue(self) -> c_void_p:
        stream = c_void_p(torch.cuda.current_stream().cuda_stream if self.on_gpu else None)
        queue = c_void_p()
        self.check(self.library.pumice_queue_wrap(self.device, stream, None, ctypes.byref(queue)))
        return queue

    def bag_sums(
        self,
        tables: Sequence[torch.Tensor],
        indices: torch.Tensor,
        offsets: torch.Tensor,
        output: torch.Tensor,
    ) -> Callable[[], torch.Tensor]:
        """Returns a call that sums the bags into `output`. The tensors must outlive it."""
        described = (Table * len(tables))(
            *(
                Table(ctypes.sizeof(Table), t.data_ptr(), *t.shape, t.stride(0), TYPES[t.dtype])
                for t in tables
            )
        )
        params = EmbedParams(
            size=ctypes.sizeof(EmbedParams),
            tables=described,
            table_count=len(tables),
            batch=output.shape[0],
            indices=indices.data_ptr(),
            index_count=indices.numel(),
            offsets=offsets.data_ptr(),
            offset_count=offsets.numel(),
            index_type=TYPES[indices.dtype],
            offset_type=TYPES[offsets.dtype],
            output=output.data_ptr(),
            output_type=TYPES[output.dtype],
        )

        def call() -> torch.Tensor:
            self.check(self.library.pumice_embed(self.queue(), ctypes.byref(params)))
            return output

        return call
