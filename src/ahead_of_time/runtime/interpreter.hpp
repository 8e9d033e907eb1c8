// Follows an image's instructions.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <memory>
#include <new>
#include <span>
#include <vector>

#include "ahead_of_time/runtime/image.hpp"
#include "base/integers.hpp"
#include "exec/float_modes.hpp"
#include "exec/thread_pool.hpp"

namespace adjoin::aot {

/// Has the memory of one run at a time. A run allocates nothing.
class Interpreter {
 public:
  /// The arguments outlive it. Throws std::bad_alloc.
  Interpreter(const Image& image, const void* weights, exec::ThreadPool& pool)
      : image_(image),
        pool_(pool),
        scratch_stride_(round_up(image.scratch_bytes, kScratchSeparation)),
        workspace_(allocate(image.workspace_bytes)),
        scratch_(allocate(scratch_stride_ * pool.threads())),
        registers_(image.register_count) {
    registers_[kWeightsRegister] = reinterpret_cast<std::uintptr_t>(weights);
    registers_[kWorkspaceRegister] = reinterpret_cast<std::uintptr_t>(workspace_.get());
    int64_t most_operands = 0;
    for (const Instruction& instruction : std::span(image.instructions, image.instruction_count)) {
      most_operands = std::max(most_operands, instruction.operand_count);
    }
    addresses_.resize(most_operands);
  }

  /// Stops after a kernel that faults.
  Fault run(std::span<const void* const> inputs, std::span<void* const> outputs) {
    std::uintptr_t* port = registers_.data() + kFirstPortRegister;
    for (const void* input : inputs) *port++ = reinterpret_cast<std::uintptr_t>(input);
    for (const void* output : outputs) *port++ = reinterpret_cast<std::uintptr_t>(output);

    for (int64_t next = 0; next < image_.instruction_count;) {
      const auto& [operation, target, amount, first, count] = image_.instructions[next++];
      for (int64_t i = 0; i < count; ++i) {
        const Operand& operand = image_.operands[first + i];
        addresses_[i] = reinterpret_cast<void*>(registers_[operand.base] + operand.offset);
      }
      switch (operation) {
        case Operation::Launch:
          if (const Fault fault = launch(image_.kernels[target], amount); fault.occurred != 0) {
            return fault;
          }
          break;
        case Operation::Copy:
          if (addresses_[0] != addresses_[1]) std::memcpy(addresses_[0], addresses_[1], amount);
          break;
        case Operation::Assign:
          registers_[target] = reinterpret_cast<std::uintptr_t>(addresses_[0]);
          break;
        case Operation::JumpIfZero:
          if (addresses_[0] == nullptr) next = target;
          break;
        case Operation::JumpIfFalse:
          if (*static_cast<const std::uint8_t*>(addresses_[0]) == 0) next = target;
          break;
      }
    }
    return {};
  }

 private:
  /// Whole pages, so that one thread's prefetching never takes another's scratch memory.
  static constexpr int64_t kScratchSeparation = 4096;

  struct Release {
    void operator()(std::byte* memory) const {
      operator delete(memory, std::align_val_t{kAlignment});
    }
  };
  using Memory = std::unique_ptr<std::byte, Release>;

  static Memory allocate(int64_t bytes) {
    return Memory(static_cast<std::byte*>(operator new(bytes, std::align_val_t{kAlignment})));
  }

  Fault launch(KernelFunction kernel, int64_t tasks) {
    Fault first_fault;
    std::atomic<bool> has_faulted = false;
    pool_.for_ranges(tasks, [&](int thread, int64_t begin, int64_t end) {
      const exec::DefaultFloatModes modes;
      Fault fault;
      kernel(addresses_.data(), scratch_.get() + (thread * scratch_stride_), &fault, begin, end);
      if (fault.occurred != 0 && !has_faulted.exchange(true)) first_fault = fault;
    });
    return first_fault;
  }

  const Image& image_;
  exec::ThreadPool& pool_;
  int64_t scratch_stride_;
  Memory workspace_;
  Memory scratch_;
  std::vector<std::uintptr_t> registers_;
  /// The values of one instruction's operands.
  std::vector<void*> addresses_;
};

}  // namespace adjoin::aot
