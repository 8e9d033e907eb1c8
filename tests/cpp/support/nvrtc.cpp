#include "support/nvrtc.hpp"

#include <gtest/gtest.h>

#include <optional>

#include "adjoin/error.hpp"
#include "backends/cuda/nvrtc.hpp"
#include "backends/cuda/printer.hpp"
#include "base/cuda_libraries.hpp"

namespace adjoin::test {

void expect_nvrtc_compiles(const std::vector<std::string>& sources, int capability) {
  ASSERT_FALSE(sources.empty());
  std::optional<cuda::SourceCompiler> nvrtc;
  try {
    nvrtc.emplace(capability, kNewestCudaMajor, DiskCache(""));
  } catch (const DeviceError& error) {
    GTEST_SKIP() << error.what();
  }
  for (const std::string& cubin : nvrtc->compile(sources)) EXPECT_EQ(cubin.substr(1, 3), "ELF");
}

void expect_nvrtc_compiles(std::span<const kernel::Kernel> kernels, int capability) {
  std::vector<std::string> sources;
  for (const kernel::Kernel& kernel : kernels) sources.push_back(cuda::print(kernel));
  expect_nvrtc_compiles(sources, capability);
}

}  // namespace adjoin::test
