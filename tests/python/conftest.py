import os
import zlib

import numpy as np
import pytest

import adjoin as aj


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    """Runs the test on each kind of device."""
    if request.param not in {present.kind for present in aj.devices()}:
        pytest.skip("this machine has no NVIDIA GPU with a CUDA driver")
    return request.param


@pytest.fixture
def rng(request):
    """Seeded by the test's name, so that each test has its own data and a failure repeats."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(scope="session")
def model_path():
    """all-MiniLM-L6-v2: the file that ADJOIN_TEST_MODEL names, or else a cached download."""
    if path := os.environ.get("ADJOIN_TEST_MODEL"):
        return path
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
