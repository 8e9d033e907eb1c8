#!/usr/bin/env bash
# Sets WebGPU up: installs conda-forge's wgpu-native into the user's cache, where Adjoin finds it.
# The tests compare Adjoin's declarations with the headers that come with it.
#
#   scripts/install_webgpu.sh [--if-possible]
set -euo pipefail

packages=(wgpu-native=27.0.4.0 webgpu-headers)
folder=${XDG_CACHE_HOME:-$HOME/.cache}/adjoin-webgpu

if [[ $(cat "$folder/packages" 2>/dev/null) == "${packages[*]}" ]]; then exit 0; fi
rm -rf "$folder"
if ! command -v micromamba >/dev/null ||
  ! micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "${packages[@]}"; then
  echo "Cannot install ${packages[*]} with micromamba, so there will be no WebGPU device." >&2
  [[ ${1:-} == --if-possible ]]
  exit
fi
echo "${packages[*]}" >"$folder/packages"
