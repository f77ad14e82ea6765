"""GEMM's cost model, and the script that fits it."""

import importlib.util
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import BUILD, need_kernels, pumice, run, save, standin

FOLDER = Path(__file__).resolve().parents[2] / "bench/gemm_costs"


@pytest.fixture
def fit():
    need_kernels("sm_90")
    spec = importlib.util.spec_from_file_location("fit", FOLDER / "fit.py")
    module = sys.modules["fit"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def explained(dtype, **settings):
    need_kernels("sm_90")
    a = save("a", np.zeros((1024, 1024)), dtype)
    return pumice("gemm", a, a, "--explain", "-o", "c.npy", env=standin("sm_90", **settings)).stdout


def test_f32_goes_to_the_f64_tensor_cores_only_where_they_are_fast():
    assert "kernel:    dmma-" in explained(np.float32)
    assert "kernel:    portable-" in explained(np.float32, STANDIN_SLOW_F64="1")
    assert "kernel:    dmma-" in explained(np.float64, STANDIN_SLOW_F64="1")


def test_a_driver_that_cannot_read_hoppers_modules_gets_mma_sync():
    assert "kernel:    hopper-" in explained(np.float16, STANDIN_CUDA_VERSION="12010")
    assert "kernel:    mma-" in explained(np.float16, STANDIN_CUDA_VERSION="12000")


def test_a_refusal_names_the_types_that_the_manifest_has():
    assert "hopper-256x192 takes only f16 and bf16" in explained(np.float32)


def test_the_model_chooses_well_by_the_kept_timings(fit):
    for path in FOLDER.glob("*.tsv"):
        timings = fit.Timings.read(path)
        model = fit.Model(BUILD, timings)
        everything = np.ones(len(timings.cases), bool)
        assert fit.losses(model(model.built_in), timings, everything).mean() < 1.1
    assert (
        "today's numbers lose" in run(sys.executable, fit.__file__, path, "--build", BUILD).stdout
    )


def test_the_fit_finds_another_cards_numbers_and_writes_them(fit, monkeypatch):
    timings = fit.Timings.read(next(FOLDER.glob("*.tsv")))
    model = fit.Model(BUILD, timings)
    other = model.built_in * np.random.default_rng(1).uniform(0.7, 1.4, len(model.built_in))
    timings.nanoseconds = model(other)
    fitted = fit.fit(model, timings, np.ones(len(timings.cases), bool))
    before, after = (
        np.abs(np.log(model(n) / model(other))).mean() for n in (model.built_in, fitted)
    )
    assert after < 0.02 < 0.05 < before

    copies = {Path(shutil.copy(path, ".")): pattern for path, pattern in fit.SOURCES.items()}
    monkeypatch.setattr(fit, "SOURCES", copies)
    fit.write_source(fitted)
    assert fit.numbers_in_source().tolist() == fitted.tolist()
