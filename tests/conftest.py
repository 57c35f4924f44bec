"""What all tests share. Kernels run on a GPU where there is one, and otherwise on the CPU."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.validation import validate_every_pass

validate_every_pass()
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_sessionstart():
    """The collector's sweeps of torch's objects, and of syntax trees, took a tenth of the time."""
    gc.set_threshold(100_000, 20, 20)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_tuning_cache(tmp_path_factory):
    os.environ["TGC_CACHE_DIR"] = str(tmp_path_factory.mktemp("tuning"))


@pytest.fixture
def device():
    import torch

    torch.manual_seed(0)
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture
def gpu(device):
    if device.type != "cuda":
        pytest.skip("needs a CUDA GPU")
    return device
