// What an object file tells the runtime. Every field takes eight bytes, on every target.
#pragma once

#include <cstddef>
#include <cstdint>

namespace adjoin::aot {

/// Raise this when the layout or the meaning of anything here changes, or how kernels are called.
inline constexpr std::int64_t kImageVersion = 1;

/// Arrays in the weights, the workspace and scratch memory start at multiples of this.
inline constexpr std::int64_t kAlignment = 64;

/// These two are as in backends/cpu/abi.hpp, which needs the rest of the library.
struct Fault {
  std::int64_t occurred = 0;
  std::int64_t index = 0;
  /// Negative if a number was too large for a half.
  std::int64_t extent = 0;
};
using KernelFunction = void (*)(void* const* arguments, std::byte* scratch, Fault* fault,
                                std::int64_t begin, std::int64_t end);

/// The instructions that kernels may use.
enum class CpuLevel : std::int64_t { Avx2, Avx512, Avx512Vnni, Neon, NeonDotprod };

/// A run has registers, which hold addresses and the counters of loops. After these come one for
/// each input, one for each output, and then those that the instructions assign.
inline constexpr std::int64_t kZeroRegister = 0;
inline constexpr std::int64_t kWeightsRegister = 1;
inline constexpr std::int64_t kWorkspaceRegister = 2;
inline constexpr std::int64_t kFirstPortRegister = 3;

/// A register's value plus a number.
struct Operand {
  std::int64_t base = kZeroRegister;
  std::int64_t offset = 0;
};

enum class Operation : std::int64_t {
  Launch,       ///< Runs `amount` tasks of kernel `target`, with the operands as its arguments.
  Copy,         ///< Copies `amount` bytes to the first operand's address from the second's.
  Assign,       ///< Sets register `target` to the operand.
  JumpIfZero,   ///< Goes to instruction `target` if the operand is zero.
  JumpIfFalse,  ///< Goes there if the byte at the operand's address is zero.
};

struct Instruction {
  Operation operation = Operation::Launch;
  std::int64_t target = 0;
  std::int64_t amount = 0;
  std::int64_t first_operand = 0;
  std::int64_t operand_count = 0;
};

struct Image {
  CpuLevel level = CpuLevel::Avx2;
  std::int64_t weights_bytes = 0;
  std::uint64_t weights_checksum = 0;
  std::int64_t workspace_bytes = 0;
  /// For each thread.
  std::int64_t scratch_bytes = 0;
  std::int64_t register_count = 0;
  std::int64_t instruction_count = 0;
  const Instruction* instructions = nullptr;
  const Operand* operands = nullptr;
  const KernelFunction* kernels = nullptr;
  /// For each output, the input that may be the same buffer, or -1.
  const std::int64_t* donors = nullptr;
};

}  // namespace adjoin::aot
