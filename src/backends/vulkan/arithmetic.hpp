// Scalar arithmetic in SPIR-V, on values that are held as Module says.
#pragma once

#include "backends/vulkan/module.hpp"
#include "kernel/kernel.hpp"

namespace adjoin::vulkan {

class Arithmetic {
 public:
  explicit Arithmetic(Module& module) : module_(module) {}

  /// `dtype` is that of the operands.
  Id apply(kernel::Opcode opcode, DType dtype, const Words& x);
  Id convert(Id x, DType from, DType to);
  Id bitcast(Id x, DType from, DType to);
  Id exchange(Id x, DType dtype, int64_t mask);

 private:
  /// Bars the driver from contracting, reassociating or cancelling the instruction.
  Id unfused(Id value);
  Id rounded(Word function, DType dtype, const Words& x);
  Id wrapped(Id x, DType dtype);
  Id spelled(kernel::Opcode opcode, DType dtype, Words x);
  /// By way of a pair, which needs no 16-bit type.
  Id convert_half(Id x, DType to);

  Module& module_;
};

}  // namespace adjoin::vulkan
