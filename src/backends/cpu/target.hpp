// What the CPU schedules need to know of the processor.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "adjoin/dtype.hpp"

namespace adjoin::cpu {

enum class Architecture : std::uint8_t { X86, AArch64 };

#ifdef __aarch64__
inline constexpr Architecture kHostArchitecture = Architecture::AArch64;
#else
inline constexpr Architecture kHostArchitecture = Architecture::X86;
#endif

struct Target {
  Architecture architecture = kHostArchitecture;
  /// LLVM's names for the processor and its features.
  std::string processor;
  std::string features;
  int vector_bytes = 16;
  int vector_registers = 16;
  /// The second-level cache of one core.
  std::int64_t cache_bytes = 512 << 10;
  /// Whether it has `Opcode::PairFma`, for whole registers.
  bool has_pair_fma = false;
  /// Whether that outruns f32. Sapphire Rapids does half as many multiplications with it.
  bool has_fast_pair_fma = false;
  /// Whether `Opcode::ByteDot` into i32 is one instruction. Otherwise into i16 is the faster.
  bool has_byte_dot = false;
  /// Whether halves are widened by other units than those that multiply, and so at no cost.
  bool widens_beside_products = false;

  /// Whether `features` turns that one on.
  bool has(std::string_view feature) const;

  int lanes(DType dtype) const {
    return std::max(1, vector_bytes / static_cast<int>(size_bytes(dtype)));
  }
};

/// All that follows from LLVM's names for a processor and its features: "+avx,+avx2".
Target describe_target(Architecture architecture, std::string processor, std::string features);

/// The processor that this process runs on.
const Target& host_target();

}  // namespace adjoin::cpu
