import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests start ONNX Runtime themselves.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_logfinish():
    """A failed kernel spoils all later work of its process, so have xdist start another."""
    if torch.cuda.is_initialized() and "PYTEST_XDIST_WORKER" in os.environ:
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            os._exit(1)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that MATRIXNETS_TEST_DATA names."""
    if not os.environ.get("MATRIXNETS_TEST_DATA"):
        pytest.skip("MATRIXNETS_TEST_DATA is not set")
    return Path(os.environ["MATRIXNETS_TEST_DATA"]).resolve()
