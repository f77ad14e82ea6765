"""`make test-torchrec` runs these tests once for each version of TorchRec."""

import gc
import importlib
import importlib.util
import os
import sys

os.environ["OMP_NUM_THREADS"] = "1"  # ranks are forked, which OpenMP's threads do not survive
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
gc.set_threshold(50_000)  # or walking PyTorch's objects would take a tenth of the tests' time

# From 1.7, TorchRec takes three of FBGEMM's classes from modules that they have since been moved
# to. The FBGEMM that goes with the tests' PyTorch has the same classes in their old places.
MOVED = {
    "fbgemm_gpu.tbe.config": "fbgemm_gpu.split_table_batched_embeddings_ops_common",
    "fbgemm_gpu.tbe.monitoring": "fbgemm_gpu.runtime_monitor",
}
for new, old in MOVED.items():
    if not importlib.util.find_spec(new):
        sys.modules[new] = importlib.import_module(old)
