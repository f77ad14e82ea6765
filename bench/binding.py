"""Just enough of the C interface, through ctypes, for embedding bags on PyTorch tensors."""

import ctypes
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import torch

TYPES = {
    torch.float32: 1,
    torch.float16: 2,
    torch.bfloat16: 3,
    torch.int32: 5,
    torch.int64: 6,
    torch.uint8: 7,
}
SGD, ADAGRAD, ROWWISE_ADAGRAD = 1, 2, 3
INT8_FUSED, INT4_FUSED, INT8_TBE, INT4_TBE = 1, 2, 3, 4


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
        ("quantization", c_int),
        ("optimizer", c_int),
        ("optimizer_state", c_void_p),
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


class BackwardParams(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("forward", ctypes.POINTER(EmbedParams)),
        ("gradient", c_void_p),
        ("gradient_stride", c_int64),
        ("gradient_type", c_int),
        ("optimizer", c_int),
        ("learning_rate", c_float),
        ("epsilon", c_float),
        ("device_learning_rate", c_void_p),
        ("sparse", c_void_p),
        ("weight_gradients", c_void_p),
    )


def address_of(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else int(tensor.data_ptr())


def describe(
    rows: torch.Tensor, columns: int, quantization: int = 0, state: torch.Tensor | None = None
) -> Table:
    return Table(
        size=ctypes.sizeof(Table),
        data=rows.data_ptr(),
        rows=len(rows),
        columns=columns,
        stride=rows.stride(0),
        type=TYPES[rows.dtype],
        quantization=quantization,
        optimizer_state=address_of(state),
    )


class Pumice:
    """One device. Work goes on PyTorch's current stream."""

    def __init__(self, library: Path, device: str) -> None:
        self.library = ctypes.CDLL(str(library))
        self.library.pumice_last_error.restype = c_char_p
        self.on_gpu = not device.startswith("cpu")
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

    def lookup(
        self,
        tables: Sequence[Table],
        indices: torch.Tensor,
        offsets: torch.Tensor,
        output: torch.Tensor,
        weights: torch.Tensor | None = None,
    ) -> EmbedParams:
        """Describes the summing of bags into `output`. The tensors must outlive it."""
        return EmbedParams(
            size=ctypes.sizeof(EmbedParams),
            tables=(Table * len(tables))(*tables),
            table_count=len(tables),
            batch=output.shape[0],
            indices=indices.data_ptr(),
            index_count=indices.numel(),
            offsets=offsets.data_ptr(),
            offset_count=offsets.numel(),
            index_type=TYPES[indices.dtype],
            offset_type=TYPES[offsets.dtype],
            weights=address_of(weights),
            output=output.data_ptr(),
            output_type=TYPES[output.dtype],
        )

    def embed(self, lookup: EmbedParams) -> None:
        self.check(self.library.pumice_embed(self.queue(), ctypes.byref(lookup)))

    def backward(
        self,
        lookup: EmbedParams,
        gradient: torch.Tensor,
        optimizer: int,
        rate: float,
        weight_gradients: torch.Tensor | None = None,
    ) -> None:
        params = BackwardParams(
            size=ctypes.sizeof(BackwardParams),
            forward=ctypes.pointer(lookup),
            gradient=gradient.data_ptr(),
            optimizer=optimizer,
            learning_rate=rate,
            weight_gradients=address_of(weight_gradients),
        )
        self.check(self.library.pumice_embed_backward(self.queue(), ctypes.byref(params)))

    def quantize(self, table: Table, values: torch.Tensor) -> None:
        source = ctypes.byref(describe(values, values.shape[1]))
        self.check(self.library.pumice_quantize(self.queue(), ctypes.byref(table), source))
