#include "backends/cpu/target.hpp"

#include <llvm-c/TargetMachine.h>
#include <unistd.h>

#include <utility>

#include "backends/cpu/llvm.hpp"
#include "base/fork.hpp"

namespace adjoin::cpu {
namespace {

Target detect_host() {
  Target target = describe_target(kHostArchitecture, take_message(LLVMGetHostCPUName()),
                                  take_message(LLVMGetHostCPUFeatures()));
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (const auto bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.cache_bytes = bytes;
#endif
  return target;
}

}  // namespace

bool Target::has(std::string_view feature) const {
  return (features + ",").find('+' + std::string(feature) + ',') != std::string::npos;
}

Target describe_target(Architecture architecture, std::string processor, std::string features) {
  Target target{architecture, std::move(processor), std::move(features)};
  if (target.has("avx512f") && target.has("avx512vl") && target.has("avx512bw") &&
      target.has("avx512dq")) {
    target.vector_bytes = 64;
    target.vector_registers = 32;
    target.has_pair_fma = target.has("avx512bf16");
  } else if (target.has("avx")) {
    target.vector_bytes = 32;
  } else if (architecture == Architecture::AArch64) {
    target.vector_registers = 32;
  }
  target.has_byte_dot = target.has("avx512vnni") || target.has("avxvnni") || target.has("dotprod");
  const bool is_zen = target.processor.starts_with("znver");
  target.has_fast_pair_fma = target.has_pair_fma && is_zen;
  target.widens_beside_products = is_zen;
  return target;
}

const Target& host_target() {
  const ForkDelay delay;
  static const Target target = detect_host();
  return target;
}

}  // namespace adjoin::cpu
