// NVRTC needs no GPU, so any machine that has it checks the CUDA that we print.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernel/kernel.hpp"

namespace adjoin::test {

/// Marks the test as skipped if there is no NVRTC, so call it last.
void expect_nvrtc_compiles(const std::vector<std::string>& sources, int capability = 80);
void expect_nvrtc_compiles(std::span<const kernel::Kernel> kernels, int capability = 80);

}  // namespace adjoin::test
