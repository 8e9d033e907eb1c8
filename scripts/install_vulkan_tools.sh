#!/usr/bin/env bash
# Installs what the Vulkan tests run on into the user's cache: conda-forge's lavapipe, which has
# cooperative matrices and is newer than Debian 12's, and the validation layer, which also validates
# every SPIR-V module. Both test suites take their environment from the file that this writes.
#
#   scripts/install_vulkan_tools.sh [--required]
set -euo pipefail

# Later builds of the layer need a newer C++ library than Debian 12's.
packages=(mesa-lavapipe=26.2 vulkan-validation-layers=1.4.313 spirv-tools)
folder=${XDG_CACHE_HOME:-$HOME/.cache}/adjoin-vulkan-tools

if [[ $(cat "$folder/packages" 2>/dev/null) != "${packages[*]}" ]]; then
  rm -rf "$folder"
  if ! command -v micromamba >/dev/null ||
    ! micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "${packages[@]}"; then
    echo "Cannot install ${packages[*]} with micromamba." >&2
    if [[ ${1:-} == --required ]]; then exit 1; fi
    echo "The Vulkan tests will use this machine's GPU, if any, without validation." >&2
    exit 0
  fi
  sed -i "s|\"libVkLayer|\"$folder/lib/libVkLayer|" "$folder"/share/vulkan/explicit_layer.d/*.json
  echo "${packages[*]}" >"$folder/packages"
fi

{
  echo "ADJOIN_VULKAN_VALIDATE=1"
  echo "VK_ADD_LAYER_PATH=$folder/share/vulkan/explicit_layer.d"
  # A machine with a GPU tests on that.
  if ! compgen -G '/dev/dri/renderD*' >/dev/null && [[ ! -e /dev/nvidiactl ]]; then
    echo "VK_DRIVER_FILES=$(echo "$folder"/share/vulkan/icd.d/lvp_icd.*.json)"
    # The tests' time goes into compiling kernels, not into running them.
    echo "GALLIVM_PERF=nopt"
  fi
} >"$folder/environment"
