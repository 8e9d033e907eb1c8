// Scalar arithmetic in WGSL. A bool is a bool and an f32 an f32. A 64-bit integer is a u64. Any
// other integer is a u32, extended by its sign if it has one, and a half is a u32 of its bits.
//
// Expressions may use `zero`, a u32 that no compiler can know to be 0.
#pragma once

#include <span>
#include <string>

#include "kernel/kernel.hpp"

namespace adjoin::webgpu {

// Operands are names, literals or calls, or are in parentheses.

std::string constant(DType dtype, std::uint64_t bits);
/// The same value, of which the compiler knows nothing. It can neither evaluate an expression of
/// it, where overflow would be an error, nor contract or reassociate across it.
std::string hidden(const std::string& x, DType dtype);

/// From Negate to LessEqual. `dtype` is that of the operands.
std::string apply(kernel::Opcode opcode, DType dtype, std::span<const std::string> x);
std::string convert(const std::string& x, DType from, DType to);

/// As memory holds a value: a u32, or the low and the high one of 64 bits.
std::vector<std::string> to_words(const std::string& x, DType dtype);
std::string from_words(std::span<const std::string> words, DType dtype);

}  // namespace adjoin::webgpu
