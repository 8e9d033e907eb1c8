// Passes from kernel IR to kernel IR.
#pragma once

#include <functional>
#include <vector>

#include "kernel/builder.hpp"

namespace adjoin::gpu {

/// One instruction of the old kernel, on its way into the new one.
struct Rewriting {
  kernel::Builder& builder;
  /// Its position in the old kernel.
  int id = 0;
  /// With the new kernel's values as operands.
  kernel::Instruction instruction;

  kernel::Expr operand(int position) const { return {builder, instruction.operands.at(position)}; }

  /// Emits the instruction as it stands.
  kernel::Expr keep() const {
    using enum kernel::Opcode;
    const bool opens = instruction.opcode == Loop || instruction.opcode == If;
    return opens ? builder.open_block(instruction) : builder.emit(instruction);
  }
};

/// Builds `kernel` again over `buffers`. `rule` gives the value of each instruction but the Ends.
inline kernel::Kernel rewrite(const kernel::Kernel& kernel, std::vector<kernel::Buffer> buffers,
                              const std::function<kernel::Expr(Rewriting)>& rule) {
  kernel::Builder builder(std::move(buffers), DType::I32);
  std::vector<int> values(kernel.instructions.size(), -1);
  for (int id = 0; id < std::ssize(values); ++id) {
    Rewriting next{builder, id, kernel.instructions[id]};
    for (int& operand : next.instruction.operands) {
      if (operand >= 0) operand = values[operand];
    }
    if (next.instruction.opcode == kernel::Opcode::End) {
      builder.close_block(next.operand(0));
    } else {
      values[id] = rule(next).id();
    }
  }
  kernel::Kernel result = builder.finish();
  result.tasks = kernel.tasks;
  result.threads = kernel.threads;
  return result;
}

}  // namespace adjoin::gpu
