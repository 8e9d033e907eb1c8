// What the CPU schedules need to know of the processor.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "adjoin/dtype.hpp"

namespace adjoin::cpu {

struct Target {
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

  int lanes(DType dtype) const {
    return std::max(1, vector_bytes / static_cast<int>(size_bytes(dtype)));
  }
};

/// The processor that this process runs on.
const Target& host_target();

}  // namespace adjoin::cpu
