#!/usr/bin/env bash
# Runs a build's C++ tests in several processes.
#
#   scripts/run_cpp_tests.sh BUILD_FOLDER WORKERS
set -euo pipefail

# More than there are workers, so that one slow test leaves none of them idle.
export GTEST_TOTAL_SHARDS=$((4 * $2))
seq 0 $((GTEST_TOTAL_SHARDS - 1)) |
  xargs -P "$2" -I % env GTEST_SHARD_INDEX=% "$1/tests/cpp/adjoin_tests" --gtest_brief=1
