"""`pip install` of the wheel and of a git URL, each into an empty venv."""

import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.install.support import (
    BUILD,
    ROOT,
    build_setting,
    compilers,
    run,
    run_for_libraries,
    version,
)

SIZE_LIMIT = 45_000_000
# Those that the wheel needs of the libraries which the manylinux tags promise.
SYSTEM_LIBRARIES = r"ld-linux.*|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+|z)\.so.*"

USE_PACKAGE = """
import numpy as np
import adjoin as aj

np.save("y.npy", aj.load_onnx("model.onnx")(x=np.load("x.npy"))["y"])

random = np.random.default_rng(0)
a, b = random.standard_normal((67, 67)), random.standard_normal((67, 3))
np.testing.assert_allclose(aj.linalg.solve(a, b), np.linalg.solve(a, b), rtol=1e-9)

try:
    aj.load_onnx("x.npy")
except aj.FormatError:
    pass
else:
    raise SystemExit("the library's exception did not arrive")
"""

LIST_FILES = """
from importlib.metadata import files
print(*(file.locate() for file in files("adjoin")), sep="\\n")
"""


@dataclass
class Installation:
    venv: Path
    #: What ccache did with each source.
    log: Path

    @property
    def python(self):
        return self.venv / "bin/python"

    def files(self):
        return [Path(line) for line in run(self.python, "-c", LIST_FILES).stdout.splitlines()]

    def loaded_its_own_libraries(self, libraries):
        own = [str(path) for path in libraries if path.is_relative_to(self.venv)]
        return all(any(part in path for path in own) for part in ("libadjoin", "scipy_openblas32"))


def build_wheel(folder, log):
    folders = (f"BUILD={BUILD.relative_to(ROOT)}", f"DIST={folder}")
    # Configuring again would rewrite files in the venv that other tests are using.
    run("make", "--old-file=configure", "wheel", *folders, cwd=ROOT, CCACHE_STATSLOG=log)
    (wheel,) = folder.glob("*.whl")
    return wheel


def commit_working_tree(folder):
    """The URL of a new repository with the checkout's files, as they are now."""
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Copy"]):
        run(*git, *words)
    return f"git+{folder.as_uri()}"


def source(name):
    return pytest.param(name, marks=pytest.mark.xdist_group(name))


@pytest.fixture(scope="module", params=[source("wheel"), source("git")])
def installation(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    made = Installation(folder / "venv", folder / "ccache.log")
    if request.param == "wheel":
        requirement = build_wheel(folder / "dist", made.log)
    else:
        requirement = commit_working_tree(folder / "repository")
    run(sys.executable, "-m", "venv", "--without-pip", made.venv)
    pip = (sys.executable, "-m", "pip", "--python", made.python)
    run(*pip, "install", requirement, cwd=folder, CCACHE_STATSLOG=made.log, **compilers())
    return made


def test_the_package_runs_a_model_and_a_solve(installation, model):
    libraries = run_for_libraries(installation.python, "-c", USE_PACKAGE)
    model.check()
    assert installation.loaded_its_own_libraries(libraries), libraries


def test_the_command_runs_a_model(installation, model):
    command = installation.venv / "bin/adjoin"
    libraries = run_for_libraries(command, "run", "model.onnx", "--input=x.npy", "--output=y.npy")
    model.check()
    assert installation.loaded_its_own_libraries(libraries), libraries
    assert version() in run(command, "--version").stdout


def test_the_command_compiles_a_model(installation, model):
    model.check_compiling(installation.venv / "bin/adjoin")


def test_the_package_is_small(installation):
    sizes = {path: path.stat().st_size for path in installation.files()}
    assert sum(sizes.values()) < SIZE_LIMIT, sorted(sizes.items(), key=lambda item: -item[1])[:8]


def test_the_package_has_its_licences_and_types(installation):
    names = {path.name for path in installation.files()}
    assert names >= {"LICENSE", "THIRD_PARTY_NOTICES", "py.typed", "_core.pyi"}


def test_nothing_was_compiled_again(installation):
    has_ccache = not build_setting("ADJOIN_CCACHE").endswith("NOTFOUND")
    if not has_ccache or "clang" not in run(compilers()["CXX"], "--version").stdout:
        pytest.skip("builds share their objects only with ccache and Clang")
    entries = re.findall(r"^# (.+)\n((?:\w+\n)+)", installation.log.read_text(), re.MULTILINE)
    was_hit = {name: "direct_cache_hit" in result for name, result in entries}
    assert len(was_hit) > len(list((ROOT / "src").rglob("*.cpp")))
    assert [name for name, hit in was_hit.items() if not hit and "cmake_pch" not in name] == []


@pytest.mark.parametrize("installation", [source("wheel")], indirect=True)
def test_the_wheel_needs_only_what_its_tag_promises(installation):
    files = installation.files()
    (metadata,) = (path for path in files if path.name == "WHEEL")
    assert re.search(r"^Tag: .*-manylinux_", metadata.read_text(), re.MULTILINE)

    binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    needed = re.findall(r"(\S+) => (\S+)", run("ldd", *binaries).stdout)
    assert any(name.startswith("libadjoin") for name, _ in needed)
    for name, path in needed:
        assert re.fullmatch(SYSTEM_LIBRARIES, name) or Path(path).is_relative_to(installation.venv)
