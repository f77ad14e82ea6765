import pytest
from support import BUILD, built_targets, devices, run


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # away from the user's tuning


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        is_built = any(target.startswith("cpu") for target in built_targets())
        skip = pytest.mark.skipif(not is_built, reason="PUMICE_TARGETS lacks cpu")
        metafunc.parametrize("device", [*devices(), pytest.param("cpu:wave64", marks=skip)])


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The build, installed as a packager would, and then moved."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", "/absent", env={"DESTDIR": str(folder)})
    return (folder / "absent").rename(folder / "moved")


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def place(request):
    """The PyTorch device that Pumice runs on."""
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    return request.param
