#!/usr/bin/env bash
# On Debian 12, installs the missing packages of a group. Elsewhere, says what to install.
#
#   scripts/install_system_packages.sh build|test|sanitize|lint
set -euo pipefail

# Each row: Debian's package, the command that shows it is there (or -), and what it is.
build="
ca-certificates     -               root certificates, for downloads
ccache              -               ccache (optional)
clang-19            -               Clang 19, or GCC 12 or later
cmake               cmake           CMake 3.25 or later
libcli11-dev        -               CLI11 2.1 or later
libeigen3-dev       -               Eigen 3.4
libfmt-dev          -               fmt 9 or later
libgtest-dev        -               GoogleTest
libopenblas0-pthread -              OpenBLAS or another LAPACK, to run dense linear algebra
libprotozero-dev    -               protozero
libvulkan-dev       -               the Vulkan headers and loader, 1.3 or later
libzstd-dev         -               zstd, with headers
lld-19              -               LLD (optional)
llvm-19-dev         -               LLVM 19, with headers and static libraries
make                make            GNU Make
ninja-build         ninja           Ninja
nlohmann-json3-dev  -               nlohmann-json 3.11 or later
python3-dev         -               Python 3.11 or later, with headers
python3-venv        -               Python's venv module
spirv-headers       -               the SPIR-V headers
zlib1g-dev          -               zlib, with headers"
test="
git                 git             Git
pkgconf             pkg-config      pkg-config
libstdc++-12-dev-arm64-cross -      the C and C++ libraries for AArch64, in /usr/aarch64-linux-gnu
qemu-user           qemu-aarch64    QEMU, for user-mode emulation
openmpi-bin         mpirun          Open MPI or MPICH, with mpirun"
sanitize="
libclang-rt-19-dev  clang++-19      Clang 19, with its sanitizers and libFuzzer"
lint="
clang-22            clang++-22      Clang 22, as clang++-22
clang-format-19     clang-format-19 clang-format 19, as clang-format-19
clang-tidy-22       clang-tidy-22   clang-tidy 22, as clang-tidy-22"

case ${1:-} in
  build) rows=${build#$'\n'} ;;
  test) rows=${test#$'\n'} ;;
  sanitize) rows=${sanitize#$'\n'} ;;
  lint) rows=${lint#$'\n'} ;;
  *)
    echo "usage: $0 build|test|sanitize|lint" >&2
    exit 2
    ;;
esac

is_debian_12() (
  [[ -r /etc/os-release ]] && source /etc/os-release &&
    [[ ${ID:-} == debian && ${VERSION_ID:-} == 12 ]]
)

install_missing() {
  local package missing=() as_root=()
  while read -r package _; do
    if [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done <<<"$rows"
  if ((${#missing[@]} == 0)); then return; fi

  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "Run this as root, then try again: apt-get install ${missing[*]}" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -q --no-install-recommends "${missing[@]}"
}

# Only commands can be looked for portably. CMake names any library that it cannot find.
name_what_to_install() {
  local package command description missing=()
  while read -r _ command _; do
    if [[ $command != - ]] && ! command -v "$command" >/dev/null; then missing+=("$command"); fi
  done <<<"$rows"
  if ((${#missing[@]} == 0)) && [[ -d .venv ]]; then return; fi

  echo "Packages are installed automatically only on Debian 12. Here, see that you have:" >&2
  while read -r package _ description; do
    printf '  %-46s Debian: %s\n' "$description" "$package" >&2
  done <<<"$rows"
  if ((${#missing[@]} > 0)); then
    echo "Not found: ${missing[*]}" >&2
    exit 1
  fi
}

if is_debian_12; then install_missing; else name_what_to_install; fi
