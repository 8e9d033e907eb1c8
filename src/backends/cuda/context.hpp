// Running a plan on an NVIDIA GPU.
//
// A CUDA graph launches many steps at once, but fixes their addresses. So a context watches which
// entries of the table move between runs, launches the steps that use those directly, and replays
// each stretch between them as a graph. Only a small input that many steps read is copied to keep
// its address still.
#pragma once

#include <memory>

#include "backends/cuda/runtime.hpp"

namespace adjoin::cuda {

std::unique_ptr<exec::Context> make_context(Runtime& runtime, const exec::Plan& plan);

}  // namespace adjoin::cuda
