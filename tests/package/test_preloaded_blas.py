"""libpumice_blas in front of the OpenBLAS that PyPI's NumPy and SciPy bring."""

import os
import subprocess
import sys

import pytest
from support import BUILD

PRODUCT = """
import numpy as np, scipy.linalg
a, b = (np.arange(m * n, dtype="{dtype}").reshape(m, n) % 7 for m, n in ((30, 50), (50, 20)))
assert ({product} == a.astype(int) @ b.astype(int)).all()
"""


@pytest.mark.parametrize(("dtype", "logged"), [("float32", ",f32,"), ("float64", ",f64,")])
@pytest.mark.parametrize("product", ["a @ b", "scipy.linalg.get_blas_funcs('gemm', [a])(1, a, b)"])
def test_a_product_reaches_pumice(product, dtype, logged, tmp_path):
    library, log = BUILD / "lib/libpumice_blas.so", tmp_path / "log"
    env = {**os.environ, "LD_PRELOAD": str(library), "PUMICE_GEMM_LOG": str(log)}
    script = PRODUCT.format(dtype=dtype, product=product)
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    assert logged in log.read_text()
