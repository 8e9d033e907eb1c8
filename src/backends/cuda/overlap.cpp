#include "backends/cuda/overlap.hpp"

#include <algorithm>

#include "base/dtype_info.hpp"

namespace adjoin::cuda {
namespace {

using kernel::Instruction;
using kernel::Opcode;

/// Moving more than this, besides what is settled, takes far longer than starting a kernel.
constexpr int64_t kMostBytes = 16 << 20;
/// What a thread can spare of its registers.
constexpr int64_t kMostEarlyBytes = 256;

bool is_offset_arithmetic(const Instruction& instruction) {
  using enum Opcode;
  constexpr std::array kOpcodes = {Constant, Task,      Thread,     Lanes,     Splat,  Add,
                                   Subtract, Multiply,  Divide,     Remainder, Min,    Max,
                                   And,      ShiftLeft, ShiftRight, Convert,   Bitcast};
  return is_integer(instruction.type.element) &&
         std::ranges::count(kOpcodes, instruction.opcode) > 0;
}

}  // namespace

std::optional<EarlyWork> early_work(const kernel::Kernel& kernel, std::span<const int> settled) {
  int64_t bytes = 0;
  for (int i = 0; i < std::ssize(kernel.buffers); ++i) {
    const kernel::Buffer& buffer = kernel.buffers[i];
    if (buffer.is_argument() && std::ranges::count(settled, i) == 0)
      bytes += buffer.elements * size_bytes(buffer.dtype);
  }
  if (bytes > kMostBytes) return std::nullopt;
  // A block product has its own preparations to do early, and no registers to spare.
  if (kernel.block_product) return EarlyWork(kernel.instructions.size());

  // An offset must not wait for a load.
  std::vector<bool> is_ready;
  EarlyWork is_early;
  int depth = 0;
  int64_t early_bytes = 0;
  for (const Instruction& instruction : kernel.instructions) {
    if (instruction.opcode == Opcode::Loop || instruction.opcode == Opcode::If) ++depth;
    if (instruction.opcode == Opcode::End) --depth;
    const bool has_operands = depth == 0 && std::ranges::all_of(instruction.operands, [&](int id) {
                                return id < 0 || is_ready[id];
                              });
    const bool is_load = has_operands && instruction.opcode == Opcode::Load &&
                         early_bytes < kMostEarlyBytes &&
                         std::ranges::count(settled, instruction.buffer) > 0;
    if (is_load) early_bytes += instruction.type.lanes * size_bytes(instruction.type.element);
    is_ready.push_back(has_operands && is_offset_arithmetic(instruction));
    is_early.push_back(is_ready.back() || is_load ||
                       (has_operands && instruction.opcode == Opcode::Prefetch));
  }
  return is_early;
}

}  // namespace adjoin::cuda
