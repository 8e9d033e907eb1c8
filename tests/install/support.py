"""Running other programs, and what the tests know of the build."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("ADJOIN_BUILD", "build/release")

# Each of these could lead an installed program back to the checkout or to its venv.
_UNSET = {"ADJOIN_LAPACK", "CONDA_PREFIX", "LD_LIBRARY_PATH", "PYTHONPATH", "VIRTUAL_ENV"}


def run(*words, cwd=None, **variables):
    """Runs a command, which must succeed, with the given variables in its environment."""
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
    environment |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        list(map(str, words)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{done.args}\n{done.stdout[-8000:]}\n{done.stderr[-8000:]}"
    return done


def run_for_libraries(*words, **options):
    """Runs a command, and gives the paths of the shared libraries that it loaded."""
    log = run(*words, LD_DEBUG="files", **options).stderr
    return {Path(path).resolve() for path in re.findall(r"calling init: (.+)", log)}


def build_setting(name):
    cache = (BUILD / "CMakeCache.txt").read_text()
    return re.search(rf"^{name}:\w+=(.*)", cache, re.MULTILINE)[1]


def compilers():
    """The variables that make another build use the compilers of this one."""
    return {"CC": build_setting("CMAKE_C_COMPILER"), "CXX": build_setting("CMAKE_CXX_COMPILER")}


def version():
    return build_setting("CMAKE_PROJECT_VERSION")
