import collections
import functools
import os
import re
import zlib
from pathlib import Path

import numpy as np
import pytest

import adjoin as aj
from present_devices import first_of


def pytest_configure():
    pytest.register_assert_rewrite(
        "op_table", "quantized_weights", "sparse_matrices", "weight_files"
    )
    # JAX is only a reference, and would take most of a GPU's memory.
    os.environ["JAX_PLATFORMS"] = "cpu"
    # The settings that scripts/install_vulkan_tools.sh left hold where the user has none.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    if (settings := cache / "adjoin-vulkan-tools" / "environment").exists():
        for line in settings.read_text().splitlines():
            os.environ.setdefault(*line.split("=", 1))


def is_out_of_reach(item):
    """Whether a case's name shows that it needs f64 of WebGPU."""
    return item.callspec.params["device"] == "webgpu" and bool(
        re.search("float64|f64|complex128", item.name)
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Skips a test whose graph needs f64 on a device that has none."""
    try:
        return (yield)
    except aj.UnsupportedError as error:
        may_skip = "device" in item.fixturenames and not item.get_closest_marker("without_f64")
        if not may_skip or "needs f64" not in str(error):
            raise
        pytest.skip("the device has no f64")


def pytest_collection_modifyitems(config, items):
    """A software device compiles so slowly that it runs a fixed sample of each test's cases:
    as many as the `software_cases` marker of the test or its module says, or else none.
    A marker without a number asks for all."""
    if "ADJOIN_TEST_EVERYTHING" in os.environ:
        return
    software = {each.kind for each in aj.devices() if each.is_software and each.index == 0}
    cases = collections.defaultdict(list)
    for item in items:
        if hasattr(item, "callspec") and item.callspec.params.get("device") in software:
            cases[item.function, item.callspec.params["device"]].append(item)
    dropped = set()
    for group in cases.values():
        marker = group[0].get_closest_marker("software_cases")
        if marker and not marker.args:
            continue
        group.sort(key=lambda item: (is_out_of_reach(item), zlib.crc32(item.name.encode())))
        dropped.update(group[marker.args[0] if marker else 0 :])
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


@pytest.fixture(scope="session", params=["cpu", "cuda", "vulkan", "webgpu"])
def device(request):
    """Runs the test on each kind of device."""
    return first_of(request.param).kind


@pytest.fixture(scope="session")
def keeps_subnormals(device):
    """Whether the device promises to compute with subnormal numbers."""
    return "may flush subnormals" not in first_of(device).abilities


@pytest.fixture(scope="session")
def has_f64(device):
    return "no f64" not in first_of(device).abilities


@pytest.fixture(scope="session")
def widest(has_f64):
    """The widest float that the device has."""
    return np.float64 if has_f64 else np.float32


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


@pytest.fixture(scope="session")
def machine_for(tmp_path_factory):
    """Gives an architecture's Machine, whose runtime is built once."""
    from c_programs import Machine

    return functools.cache(lambda name: Machine(name, tmp_path_factory.mktemp(name)))
