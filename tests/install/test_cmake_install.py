"""`cmake --install`, and a user's project built against what it installs."""

import shlex
from pathlib import Path

import pytest

from tests.install.support import BUILD, ROOT, compilers, run, run_for_libraries, version

PROJECT = Path(__file__).with_name("project")
SONAME = "libadjoin.so." + version().rpartition(".")[0]

pytestmark = pytest.mark.xdist_group("cmake")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved since it was made."""
    folder = tmp_path_factory.mktemp("cmake")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def check_program(prefix, model, *words):
    libraries = run_for_libraries(*words)
    model.check()
    assert any(path.name == SONAME and path.is_relative_to(prefix) for path in libraries), libraries


def pkg_config(prefix, *options):
    (file,) = prefix.rglob("adjoin.pc")
    return shlex.split(run("pkg-config", *options, "adjoin", PKG_CONFIG_PATH=file.parent).stdout)


def test_the_command(prefix, model):
    words = ("run", "model.onnx", "--input=x.npy", "--output=y.npy")
    check_program(prefix, model, prefix / "bin/adjoin", *words)


def test_find_package(prefix, model):
    options = ("-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "-S", PROJECT, "-B", "build", *options, **compilers())
    run("cmake", "--build", "build")
    check_program(prefix, model, "build/run_model")


def test_pkg_config(prefix, model):
    assert pkg_config(prefix, "--modversion") == [version()]
    (libraries,) = pkg_config(prefix, "--variable=libdir")
    flags = [*pkg_config(prefix, "--cflags", "--libs"), f"-Wl,-rpath,{libraries}"]
    run(compilers()["CXX"], "-std=c++20", PROJECT / "run_model.cpp", *flags, "-o", "run_model")
    check_program(prefix, model, "./run_model")


def test_nothing_points_back_to_the_checkout(prefix):
    texts = [path.read_text() for path in prefix.rglob("*") if path.suffix in (".cmake", ".pc")]
    texts.append(run("readelf", "--dynamic", prefix / "bin/adjoin", *prefix.rglob(SONAME)).stdout)
    assert len(texts) > 3
    assert not any(str(ROOT) in text for text in texts)
