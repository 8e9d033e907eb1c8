#include "backends/cpu/target.hpp"

#include <llvm-c/TargetMachine.h>
#include <unistd.h>

#include "backends/cpu/llvm.hpp"

namespace adjoin::cpu {
namespace {

Target detect_host() {
  Target target{.processor = take_message(LLVMGetHostCPUName()),
                .features = take_message(LLVMGetHostCPUFeatures())};
  const auto has = [&](const std::string& feature) {
    return (target.features + ",").find("+" + feature + ",") != std::string::npos;
  };
  if (has("avx512f") && has("avx512vl") && has("avx512bw") && has("avx512dq")) {
    target.vector_bytes = 64;
    target.vector_registers = 32;
    target.has_pair_fma = has("avx512bf16");
  } else if (has("avx")) {
    target.vector_bytes = 32;
  } else if (has("neon")) {
    target.vector_registers = 32;
  }
  target.has_byte_dot = has("avx512vnni") || has("avxvnni") || has("dotprod");
  const bool is_zen = target.processor.starts_with("znver");
  target.has_fast_pair_fma = target.has_pair_fma && is_zen;
  target.widens_beside_products = is_zen;
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (const auto bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.cache_bytes = bytes;
#endif
  return target;
}

}  // namespace

const Target& host_target() {
  static const Target target = detect_host();
  return target;
}

}  // namespace adjoin::cpu
