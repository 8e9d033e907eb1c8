#!/usr/bin/env bash
# Runs clang-tidy on C++ files. Version 22 skips the system's headers, and with those precompiled it
# takes a quarter of the time that 19 does. Only its own Clang can precompile them for it, so they
# get a build folder of their own.
#
#   scripts/tidy.sh FILES
set -euo pipefail
cd "$(dirname "$0")/.."
build=build/tidy

cmake -S . -B $build -G Ninja --log-level=ERROR -DCMAKE_C_COMPILER=clang-22 \
  -DCMAKE_CXX_COMPILER=clang++-22 -DADJOIN_PRECOMPILE_HEADERS=ON -DADJOIN_BUILD_PYTHON=ON \
  -DPython_EXECUTABLE="$PWD/.venv/bin/python" >/dev/null
ninja -C $build -t targets all | grep -o '^[^:]*\.pch' | xargs ninja -C $build --quiet

# The largest files go first, so that the cores finish together.
ls -S "$@" | xargs -n 1 -P "$(nproc)" clang-tidy-22 -p $build --quiet
