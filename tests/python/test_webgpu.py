"""Finding wgpu-native, and what WebGPU lacks. The suites for every device cover the rest."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import adjoin as aj
from present_devices import words_without_cuda
from processes import ROOT

DECLARATIONS = ROOT / "src" / "backends" / "webgpu" / "declarations.hpp"
INSTALLED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "adjoin-webgpu"

COMPARISON = """
#include <type_traits>
#include <wgpu.h>
using namespace adjoin::webgpu::c;
template <class T> constexpr int kPassing =
    4 * sizeof(T) + 2 * std::is_floating_point_v<T> + std::is_class_v<T>;
template <> constexpr int kPassing<void> = 0;
template <class R, class... A, class S, class... B> constexpr bool alike(R (*)(A...), S (*)(B...)) {
  return kPassing<R> == kPassing<S> && ((kPassing<A> == kPassing<B>) && ...);
}
#define COMPARE(name, signature) static_assert(alike(Pointer<signature>(), wgpu##name));
ADJOIN_WEBGPU_FUNCTIONS(COMPARE)
"""


@pytest.fixture
def with_webgpu():
    if "webgpu" not in {present.kind for present in aj.devices()}:
        # Whoever installed both the library and a driver expects a device.
        assert not (INSTALLED.exists() and "VK_DRIVER_FILES" in os.environ)
        pytest.skip("this machine has no webgpu device")


def claims_of(text):
    """That each enumerator, structure, field and callback is like the real one."""
    for name, body in re.findall(r"enum class (\w+) : \w+ \{(.*?)\}", text, re.DOTALL):
        yield f"sizeof({name}) == sizeof(WGPU{name})"
        for item in re.findall(r"(\w+) =", body):
            yield f"uint64_t({name}::{item}) == uint64_t(WGPU{name}_{item})"
    for name, body in re.findall(r"^struct (\w+) \{([^#]*?)^\};", text, re.DOTALL | re.MULTILINE):
        yield f"sizeof({name}) == sizeof(WGPU{name})"
        for field in re.findall(r" (?!unused)(\w+);", body):
            yield f"offsetof({name}, {field}) == offsetof(WGPU{name}, {field})"
            yield f"sizeof({name}::{field}) == sizeof(WGPU{name}::{field})"
    for name in re.findall(r"using (\w+Callback) =", text):
        yield f"alike({name}(), WGPU{name}())"


def test_the_declarations_match_the_real_headers():
    if not (INSTALLED / "include" / "wgpu.h").exists():
        pytest.skip("scripts/install_webgpu.sh has not installed the headers")
    claims = list(claims_of(DECLARATIONS.read_text()))
    assert len(claims) > 200
    source = COMPARISON + "".join(f"static_assert({claim});\n" for claim in claims)
    command = ["clang++-19", "-std=c++20", "-fsyntax-only", "-include", DECLARATIONS]
    command += ["-I", INSTALLED / "include", "-x", "c++", "-"]
    compiler = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert compiler.returncode == 0, compiler.stderr


@pytest.mark.parametrize("library", ["absent.so", "libm.so.6"])
def test_without_the_library_webgpu_is_absent_and_the_error_says_how_to_get_it(library):
    script = """
        print(any(present.kind == "webgpu" for present in aj.devices()))
        try:
            aj.Session("webgpu")
        except aj.DeviceError as error:
            print("scripts/install_webgpu.sh" in str(error))
    """
    assert words_without_cuda(script, ADJOIN_WEBGPU_LIBRARY=library) == ["False", "True"]


@pytest.mark.usefixtures("with_webgpu")
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_a_graph_that_needs_f64_is_refused(dtype):
    with pytest.raises(aj.UnsupportedError, match="needs f64"):
        aj.jit(lambda x: x * 2, device="webgpu")(np.ones(3, dtype))


@pytest.mark.usefixtures("with_webgpu")
def test_pythons_numbers_work_although_they_are_f64():
    x = np.linspace(-2, 2, 7, dtype=np.float32)
    there = aj.device_put(x, "webgpu")
    blend = aj.jit(lambda x, rate: x * (1 - rate / 3))
    for actual, expected in [
        (there * 0.1, x * 0.1),
        (there * 0.1j, x * 0.1j),
        (there.astype(aj.float16) + 0.1, x.astype(np.float16) + 0.1),
        (blend(there, 0.7), x * (1 - 0.7 / 3)),
    ]:
        assert actual.device == there.device
        np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)
    with pytest.raises(aj.UnsupportedError, match="needs f64"):
        aj.jit(lambda x, rate: x * aj.exp(rate))(there, 0.7)


@pytest.mark.usefixtures("with_webgpu")
def test_auto_takes_webgpu_only_for_a_graph_that_it_can_run():
    script = """
        double = aj.jit(lambda x: x * 2, device="auto")
        for x in np.ones(3, np.int64), np.ones(3, np.float64), np.ones(2**19, np.float32):
            assert (np.asarray(double(x)) == 2).all()
            print(double(x).device)
    """
    places = words_without_cuda(
        script,
        ADJOIN_VULKAN_LIMIT="buffer_bytes=0",
        ADJOIN_WEBGPU_LIMIT="software=0,binding_bytes=1048576",
    )
    assert places == ["webgpu:0", "cpu", "cpu"]


@pytest.mark.usefixtures("with_webgpu")
def test_abilities_name_what_the_device_lacks():
    script = 'print(next(each for each in aj.devices() if each.kind == "webgpu").abilities)'
    abilities = " ".join(words_without_cuda(script, ADJOIN_WEBGPU_LIMIT="f16=0,i64=0,subgroups=0"))
    assert "no f64, f16 in software, i64 in pairs, no subgroups" in abilities
