#!/usr/bin/env bash
# Makes a source distribution, and from that a wheel for other machines: auditwheel puts into it the
# libraries that not every Linux has, and tags it with the oldest systems that can run it.
#
#   scripts/build_wheel.sh BUILD_FOLDER OUTPUT_FOLDER
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PWD/.venv/bin:$PATH

# With the compilers of the build folder, ccache has the objects that were compiled there.
setting() { sed -n "s/^$2:[A-Z]*=//p" "$1/CMakeCache.txt"; }
CC=$(setting "$1" CMAKE_C_COMPILER)
CXX=$(setting "$1" CMAKE_CXX_COMPILER)
export CC CXX

built=$(mktemp -d)
trap 'rm -rf "$built"' EXIT
python -m build --outdir "$built"
auditwheel repair --wheel-dir "$2" "$built"/*.whl
mv "$built"/*.tar.gz "$2"
