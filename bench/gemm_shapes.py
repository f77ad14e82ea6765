"""Prints 30 random shapes, to judge the cost model by:

pumice tune gemm --dry-run --candidates 48 $(python3 bench/gemm_shapes.py)
"""

import math
import random

TYPES = ["f16", "bf16", "f16", "bf16", "f32", "f64"]
MOST_PRODUCTS = {"f16": 4e10, "bf16": 4e10, "f32": 4e9, "f64": 4e9}


def side(rng: random.Random, least: int, most: int) -> int:
    """Uniform in its logarithm, and a multiple of 8."""
    return 8 * round(math.exp(rng.uniform(math.log(least), math.log(most))) / 8)


def main() -> None:
    rng = random.Random(30)
    for kind in TYPES * 5:
        m = n = k = 0
        while not 1e7 < m * n * k < MOST_PRODUCTS[kind]:
            m, n, k = side(rng, 8, 8192), side(rng, 64, 16384), side(rng, 64, 16384)
        print(f"{m}x{n}x{k},{kind},{rng.choice(['NN', 'NT', 'TN'])}")


if __name__ == "__main__":
    main()
