#!/usr/bin/env bash
# Prepares .venv and a build folder that serves the library, the tests, the command and the Python
# package alike. Quick, and quiet, when all is in place.
#
#   scripts/configure.sh BUILD_FOLDER
set -euo pipefail
cd "$(dirname "$0")/.."
build=$PWD/$1
python=${PYTHON:-python3}

scripts/install_system_packages.sh build

# A venv whose making was interrupted has an interpreter, but no pip.
if [[ ! -x .venv/bin/python || ! -x .venv/bin/pip ]]; then
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "Adjoin needs Python 3.11 or later: name one with make PYTHON=..." >&2
    exit 1
  fi
  echo "Making .venv"
  "$python" -m venv .venv
fi
.venv/bin/python scripts/install_python_packages.py

if [[ ! -f $build/build.ninja ]]; then
  if [[ -z ${CXX:-} ]] && command -v clang++-19 >/dev/null; then
    export CC=clang-19 CXX=clang++-19
  fi
  cmake --fresh -S . -B "$build" -G Ninja -DCMAKE_BUILD_TYPE=Release -DADJOIN_BUILD_PYTHON=ON \
    -DADJOIN_PRECOMPILE_HEADERS=ON -DPython_EXECUTABLE="$PWD/.venv/bin/python"
fi

# The venv uses the package and the command where they are built, so nothing is compiled twice.
packages=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
echo "$build/python" >"$packages/adjoin.pth"
ln -sfn "$build/cli/adjoin" .venv/bin/adjoin
