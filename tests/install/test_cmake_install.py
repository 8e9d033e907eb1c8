"""`cmake --install`, and a user's project built against what it installs."""

import shlex
from pathlib import Path

import pytest

from tests.install.support import BUILD, ROOT, compilers, run, run_for_libraries, version

HERE = Path(__file__).parent
SONAME = "libadjoin.so." + version().rpartition(".")[0]

pytestmark = pytest.mark.xdist_group("cmake")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved since it was made."""
    folder = tmp_path_factory.mktemp("cmake")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def run_with_installed_library(prefix, *words):
    libraries = run_for_libraries(*words)
    assert any(path.name == SONAME and path.is_relative_to(prefix) for path in libraries), libraries


def pkg_config(prefix, *options):
    (file,) = prefix.rglob("adjoin.pc")
    return shlex.split(run("pkg-config", *options, "adjoin", PKG_CONFIG_PATH=file.parent).stdout)


def test_the_command_runs_a_model(prefix, model):
    words = ("run", "model.onnx", "--input=x.npy", "--output=y.npy")
    run_with_installed_library(prefix, prefix / "bin/adjoin", *words)
    model.check()


def test_the_command_compiles_a_model(prefix, model):
    model.check_compiling(prefix / "bin/adjoin")


@pytest.mark.parametrize(("project", "result"), [("cpp_project", "y.npy"), ("c_project", "y.bin")])
def test_find_package(prefix, model, project, result):
    options = ("-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "-S", HERE / project, "-B", "build", *options, **compilers())
    run("cmake", "--build", "build")
    run_with_installed_library(prefix, "build/run_model")
    model.check(result)


@pytest.mark.parametrize(
    ("compiler", "standard", "source", "result"),
    [
        ("CXX", "-std=c++20", "cpp_project/run_model.cpp", "y.npy"),
        ("CC", "-std=c99", "c_project/run_model.c", "y.bin"),
    ],
    ids=["cpp", "c"],
)
def test_pkg_config(prefix, model, compiler, standard, source, result):
    assert pkg_config(prefix, "--modversion") == [version()]
    (libraries,) = pkg_config(prefix, "--variable=libdir")
    flags = [*pkg_config(prefix, "--cflags", "--libs"), f"-Wl,-rpath,{libraries}"]
    run(compilers()[compiler], standard, HERE / source, *flags, "-o", "run_model")
    run_with_installed_library(prefix, "./run_model")
    model.check(result)


def test_nothing_points_back_to_the_checkout(prefix):
    texts = [path.read_text() for path in prefix.rglob("*") if path.suffix in (".cmake", ".pc")]
    texts.append(run("readelf", "--dynamic", prefix / "bin/adjoin", *prefix.rglob(SONAME)).stdout)
    assert len(texts) > 3
    assert not any(str(ROOT) in text for text in texts)
