// Running a plan on a WebGPU device.
#pragma once

#include <memory>

#include "backends/webgpu/printer.hpp"
#include "backends/webgpu/runtime.hpp"
#include "base/fail.hpp"

namespace adjoin::webgpu {

/// The executables of this back end.
struct Pipeline final : exec::Executable {
  std::string describe() const override {
    return fmt::format("kernel, {} x {} threads", shader.tasks, shader.threads);
  }

  /// Without its source.
  Shader shader;
  /// Empty for a kernel that touches no argument.
  Compute compute;
};

std::unique_ptr<exec::Context> make_context(Runtime& runtime, const exec::Plan& plan);

}  // namespace adjoin::webgpu
