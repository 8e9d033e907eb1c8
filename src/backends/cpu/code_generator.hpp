// From kernel IR to an object file.
#pragma once

#include <functional>
#include <string>

#include "backends/cpu/target.hpp"
#include "kernel/kernel.hpp"

struct LLVMOpaqueModule;

namespace adjoin::cpu {

const char* triple_of(Architecture architecture);

using ModulePrinter = std::function<void(LLVMOpaqueModule*)>;

/// A position-independent object file of what `print` adds to an empty module. Thread-safe. It
/// runs LLVM's code generator alone: the schedules have already vectorised and unrolled.
std::string generate_object(Architecture architecture, const ModulePrinter& print);

/// One that defines kKernelSymbol.
std::string generate_object(const kernel::Kernel& kernel, const Target& target);

/// All that the object depends on besides the kernel, as text.
std::string code_generator_signature(const Target& target);

}  // namespace adjoin::cpu
