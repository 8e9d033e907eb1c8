#!/usr/bin/env bash
# Builds a target in build/address, which also checks for undefined behaviour, or in build/thread.
#
#   scripts/build_sanitized.sh address|thread TARGET
set -euo pipefail
cd "$(dirname "$0")/.."
build=build/$1

scripts/install_system_packages.sh sanitize
if [[ ! -f $build/build.ninja ]]; then
  cmake --fresh -S . -B "$build" -G Ninja -DCMAKE_C_COMPILER=clang-19 \
    -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_BUILD_TYPE=Sanitize -DADJOIN_PRECOMPILE_HEADERS=ON \
    -DADJOIN_SANITIZERS="${1/address/address,undefined}"
fi
cmake --build "$build" --target "$2"
