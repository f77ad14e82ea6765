"""The cases of gemm_types.py: each kind draws its sizes from a seed, and makes its operands."""

import math
import random
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

import pumice

E4M3, BF16 = torch.float8_e4m3fn, torch.bfloat16
BLOCK = 128
MOST_FLOPS = 4e12  # larger cases are drawn again
SAMPLES = 24  # about this many rows and columns of a result are checked

# The weights of open models' linear layers, as outputs by inputs: cli/bench/product_set.c's list.
# fmt: off
LAYERS = [
    (12288, 4096), (11008, 4096), (4096, 11008),
    (6144, 4096), (4096, 4096), (14336, 4096), (28672, 4096), (4096, 14336),
    (10240, 8192), (8192, 8192), (28672, 8192), (8192, 28672),
    (4608, 3584), (3584, 3584), (18944, 3584), (3584, 18944),
    (1536, 7168), (24576, 1536), (7168, 16384), (4096, 7168), (7168, 2048),
    (2304, 768), (768, 768), (3072, 768), (768, 3072),
    (3072, 1024), (1024, 1024), (4096, 1024), (1024, 4096),
    (512, 3456), (3456, 512), (1024, 3456), (512, 1024), (256, 512),
]
# The experts on one card, and their outputs by inputs.
EXPERTS = [
    (8, 14336, 4096), (8, 4096, 14336),    # Mixtral 8x7B
    (128, 1536, 2048), (128, 2048, 768),   # Qwen3 30B
    (16, 3072, 4096), (16, 4096, 1536),    # Qwen3 235B, on eight cards
    (64, 2816, 2048), (64, 2048, 1408),    # DeepSeek-V2-Lite
    (32, 4096, 7168), (32, 7168, 2048),    # DeepSeek-V3, on eight cards
]
# fmt: on
TOKENS = [(1, 64), (65, 1500), (1500, 8192)]  # decoding, mixed batches and prefill, in turn


class Contender(NamedTuple):
    name: str
    function: Callable[..., Tensor]
    operands: tuple[Tensor, ...]


class Case(NamedTuple):
    name: str
    flops: float
    ours: Contender
    peers: list[Contender]  # the fastest counts
    # Gives some elements of a result, and the same from a product in double precision.
    sample: Callable[[Tensor], tuple[Tensor, Tensor]]
    tolerance: float = 1e-2  # of their difference's norm, as a share of their own


class Draw(random.Random):
    """The random numbers of one case."""

    index: int
    device: str
    shrink: int

    def between(self, least: int, most: int) -> int:
        """Each doubling is as likely as any other."""
        return int(least * ((most + 1) / least) ** self.random())

    def side(self, size: int, unit: int = 16) -> int:
        return math.ceil(size / self.shrink / unit) * unit

    def layer(self, least: int, most: int, k_unit: int = 16) -> tuple[int, int, int]:
        while True:
            m, (n, k) = self.between(least, most), self.choice(LAYERS)
            if 2 * m * n * k <= MOST_FLOPS and k % k_unit == 0:
                return max(self.side(m, 1), min(m, 17)), self.side(n), self.side(k, k_unit)

    def values(self, dtype: torch.dtype, *shape: int) -> Tensor:
        if dtype == torch.int8:
            return torch.randint(-127, 128, shape, dtype=dtype, device=self.device)
        drawn = dtype if dtype.is_complex else BF16
        return torch.randn(shape, dtype=drawn, device=self.device).to(dtype)

    def scales(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device) + 0.5


def some_lines(matrix: Tensor) -> Tensor:
    """They start from the last, which is the likeliest to be wrong."""
    step = len(matrix) // SAMPLES | 1
    return matrix[(len(matrix) - 1) % step :: step]


def widened_lines(matrix: Tensor, scale: Tensor | None) -> Tensor:
    """Some rows of a matrix whose columns are k, each times its scales."""
    lines = some_lines(matrix).to(torch.complex128 if matrix.is_complex() else torch.float64)
    if scale is None:
        return lines
    if len(scale) not in (1, len(matrix)):
        scale = scale.repeat_interleave(BLOCK, 0)[: len(matrix)]
    scale = some_lines(scale)
    if scale.shape[1] > 1:
        scale = scale.repeat_interleave(BLOCK, 1)[:, : matrix.shape[1]]
    return lines * scale


def sample_product(
    a: Tensor, b: Tensor, a_scale: Tensor | None, b_scale: Tensor | None, result: Tensor
) -> tuple[Tensor, Tensor]:
    columns = widened_lines(b.T, None if b_scale is None else b_scale.T)
    return some_lines(some_lines(result).T).T, widened_lines(a, a_scale) @ columns.T


def layer_name(m: int, n: int, k: int) -> str:
    return f"{m} x {n} x {k}"


# ---- 8-bit layers ----


def fp8(scaling: str, draw: Draw) -> Case:
    """For scales by block, cuBLAS needs m, and the count of blocks along k, in multiples of 4."""
    m, n, k = draw.layer(*TOKENS[draw.index % 3], 4 * BLOCK if scaling == "block" else 16)
    if scaling == "block":
        m = math.ceil(m / 4) * 4
        scales = draw.scales(k // BLOCK, m).T, draw.scales(math.ceil(n / BLOCK), k // BLOCK).T
    elif scaling == "row":
        scales = draw.scales(m, 1), draw.scales(1, n)
    else:
        scales = draw.scales(1, 1), draw.scales(1, 1)
    operands = draw.values(E4M3, m, k), draw.values(E4M3, n, k).T, *scales
    return Case(
        layer_name(m, n, k),
        2 * m * n * k,
        Contender("Pumice", partial(pumice.scaled_matmul, out_dtype=BF16), operands),
        [Contender("_scaled_mm", partial(torch._scaled_mm, out_dtype=BF16), operands)],
        partial(sample_product, *operands),
    )


def int8(draw: Draw) -> Case:
    """PyTorch needs more than 16 rows."""
    least, most = TOKENS[draw.index % 3]
    m, n, k = draw.layer(max(least, 17), most)
    a, b = draw.values(torch.int8, m, k), draw.values(torch.int8, n, k).T
    return Case(
        layer_name(m, n, k),
        2 * m * n * k,
        Contender("Pumice", pumice.matmul, (a, b)),
        [
            Contender("_int_mm NT", torch._int_mm, (a, b)),
            Contender("_int_mm NN", torch._int_mm, (a, b.contiguous())),
        ],
        partial(sample_product, a, b, None, None),
        tolerance=0,
    )


def decoding(dtype: torch.dtype, draw: Draw) -> Case:
    """Weights with a scale for each output, beside the same weights in bf16."""
    m, n, k = draw.layer(*TOKENS[0])
    a, b, scale = draw.values(BF16, m, k), draw.values(dtype, n, k).T, draw.scales(1, n)
    wide = b.T.to(BF16).mul_(scale.T).T
    return Case(
        layer_name(m, n, k),
        2 * m * n * k,
        Contender(
            "Pumice", lambda a, b, scale: pumice.scaled_matmul(a, b, None, scale), (a, b, scale)
        ),
        [
            Contender("torch bf16", torch.matmul, (a, wide)),
            Contender("Pumice bf16", pumice.matmul, (a, wide)),
        ],
        partial(sample_product, a, b, None, scale),
    )


# ---- Complex numbers ----


def complex_product(dtype: torch.dtype, draw: Draw) -> Case:
    """Squares, panels, tall shapes and deep ones, as A B, as A B^H and as A^H B."""
    square, panel, deep = draw.between(256, 4096), draw.between(2048, 8192), draw.between(32, 512)
    forms = [
        (square, square, square),
        (panel, panel, draw.between(32, 256)),
        (draw.between(20_000, 200_000), draw.between(16, 256), draw.between(16, 256)),
        (deep, deep, draw.between(20_000, 100_000)),
    ]
    m, n, k = (draw.side(size, 8) for size in forms[draw.index % len(forms)])
    layout = draw.choice(["NN", "NC", "CN"])
    a = draw.values(dtype, k, m).mH if layout[0] == "C" else draw.values(dtype, m, k)
    b = draw.values(dtype, n, k).mH if layout[1] == "C" else draw.values(dtype, k, n)
    return Case(
        f"{layer_name(m, n, k)} {layout}",
        8 * m * n * k,
        Contender("Pumice", pumice.matmul, (a, b)),
        [Contender("matmul", torch.matmul, (a, b))],
        partial(sample_product, a, b, None, None),
        tolerance=1e-4 if dtype == torch.complex64 else 1e-12,
    )


# ---- Expert groups ----


class Routing(NamedTuple):
    spans: list[slice]  # each expert's rows
    ends: Tensor
    n: int
    k: int

    @property
    def rows(self) -> int:
        return int(self.spans[-1].stop)

    def case(
        self,
        ours: Contender,
        peer: Contender,
        sample: Callable[[Tensor, int], tuple[Tensor, Tensor]],
    ) -> Case:
        """`sample` takes a result, and an expert."""
        count = len(self.spans)

        def sample_some(result: Tensor) -> tuple[Tensor, Tensor]:
            pairs = [sample(result, expert) for expert in (0, count // 2, count - 1)]
            found, expected = (torch.cat([pair[side] for pair in pairs]) for side in (0, 1))
            return found, expected

        name = f"{count} of {layer_name(self.rows // count, self.n, self.k)}"
        return Case(name, 2 * self.rows * self.n * self.k, ours, [peer], sample_some)


def route(draw: Draw, least: int, most: int) -> Routing:
    """The experts' loads are log-normal, with a mean from `least` to `most` rows."""
    while True:
        (count, n, k), mean = draw.choice(EXPERTS), draw.between(least, most)
        if 2 * count * mean * n * k <= MOST_FLOPS:
            break
    loads = [draw.lognormvariate(0, 0.5) for _ in range(count)]
    ends = list(
        accumulate(draw.side(round(load * mean * count / sum(loads)) or 1, 1) for load in loads)
    )
    spans = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    on_device = torch.tensor(ends, dtype=torch.int32, device=draw.device)
    return Routing(spans, on_device, draw.side(n), draw.side(k))


def forward_operands(draw: Draw, dtype: torch.dtype) -> tuple[Routing, Tensor, Tensor]:
    """Decoding and training, in turn."""
    routing = route(draw, *[(4, 64), (65, 2048)][draw.index % 2])
    weights = draw.values(dtype, len(routing.spans), routing.n, routing.k)
    return routing, draw.values(dtype, routing.rows, routing.k), weights.mT


def experts(draw: Draw) -> Case:
    routing, a, b = forward_operands(draw, BF16)

    def sample(result: Tensor, expert: int) -> tuple[Tensor, Tensor]:
        rows = routing.spans[expert]
        return sample_product(a[rows], b[expert], None, None, result[rows])

    return routing.case(
        Contender("Pumice", pumice.grouped_matmul, (a, b, routing.ends)),
        Contender("_grouped_mm", torch._grouped_mm, (a, b, routing.ends)),
        sample,
    )


def expert_gradients(draw: Draw) -> Case:
    routing = route(draw, 128, 4096)
    a, b = draw.values(BF16, routing.rows, routing.n).T, draw.values(BF16, routing.rows, routing.k)

    def sample(result: Tensor, expert: int) -> tuple[Tensor, Tensor]:
        rows = routing.spans[expert]
        return sample_product(a[:, rows], b[rows], None, None, result[expert])

    return routing.case(
        Contender("Pumice", pumice.grouped_matmul, (a, b, routing.ends)),
        Contender("_grouped_mm", torch._grouped_mm, (a, b, routing.ends)),
        sample,
    )


def fp8_experts(draw: Draw) -> Case:
    routing, a, b = forward_operands(draw, E4M3)
    a_scale, b_scale = draw.scales(routing.rows), draw.scales(len(routing.spans), routing.n)

    def sample(result: Tensor, expert: int) -> tuple[Tensor, Tensor]:
        rows = routing.spans[expert]
        scales = a_scale[rows, None], b_scale[None, expert]
        return sample_product(a[rows], b[expert], *scales, result[rows])

    ours = partial(pumice.grouped_matmul, out_dtype=BF16)
    theirs = partial(torch._scaled_grouped_mm, out_dtype=BF16)
    return routing.case(
        Contender("Pumice", ours, (a, b, routing.ends, a_scale, b_scale)),
        Contender("_scaled_grouped_mm", theirs, (a, b, a_scale, b_scale, routing.ends)),
        sample,
    )


KINDS: dict[str, Callable[[Draw], Case]] = {
    "fp8-tensor": partial(fp8, "tensor"),
    "fp8-row": partial(fp8, "row"),
    "fp8-block": partial(fp8, "block"),
    "int8": int8,
    "complex64": partial(complex_product, torch.complex64),
    "complex128": partial(complex_product, torch.complex128),
    "experts": experts,
    "expert-gradients": expert_gradients,
    "fp8-experts": fp8_experts,
    "int8-weights": partial(decoding, torch.int8),
    "fp8-weights": partial(decoding, E4M3),
}


def draw_case(kind: str, seed: int, index: int, device: str, shrink: int) -> Case:
    draw = Draw(f"{seed} {kind} {index}")
    draw.index, draw.device, draw.shrink = index, device, shrink
    torch.manual_seed(draw.getrandbits(32))
    return KINDS[kind](draw)
