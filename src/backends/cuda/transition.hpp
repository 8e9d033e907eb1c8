// What happens between the steps of a loop that runs on the GPU: copies, counting, and the decision
// whether to go on. Two fixed kernels do all three.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "backends/cuda/runtime.hpp"

namespace adjoin::cuda {

/// A copy. The kernels rely on this layout, and on that of Decision.
struct Move {
  enum class Kind : std::uint8_t {
    Whole,
    NextSlice,  ///< From the source's slice for the step that follows, if one does.
    LastSlice,  ///< To the target's slice for the step that has ended.
  };

  void* target = nullptr;
  const void* source = nullptr;
  std::int64_t bytes = 0;
  Kind kind = Kind::Whole;
};

/// Sets `condition` to whether a step follows. None does after a fault.
struct Decision {
  ConditionHandle condition = 0;
  const void* fault = nullptr;
  /// A bool that must equal `expected`, or null.
  const void* predicate = nullptr;
  /// Holds the number of the step that is running. Null for a branch.
  void* counter = nullptr;
  std::int64_t length = 1;
  bool expected = true;
  bool is_reversed = false;
  /// Whether no step has run yet.
  bool is_first = true;
};

class Transitions {
 public:
  /// The process's one for that GPU. Null if the driver or NVRTC is too old for it.
  static const Transitions* of(const Runtime& runtime);
  static std::string_view source();

  explicit Transitions(const Runtime& runtime);

  /// Queues `moves`, none of which may write what another reads, and then the decision, if any.
  void launch(StreamHandle stream, std::span<const Move> moves,
              const Decision* decision = nullptr) const;

 private:
  Owned<ModuleHandle> module_;
  FunctionHandle move_ = nullptr;
  FunctionHandle decide_ = nullptr;
};

}  // namespace adjoin::cuda
