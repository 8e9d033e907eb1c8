// What a program holds between runs: its parameters, and the results of work on them alone.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "compiler/compile.hpp"
#include "exec/fork_safe_mutex.hpp"
#include "exec/runtime.hpp"

namespace adjoin::session {

/// Throws IndexError if a fault occurred.
void check_fault(std::string_view operation, const exec::IndexFault& fault);

/// Thread-safe. A change builds a new snapshot, so runs never wait for one or see half of it.
class Parameters {
 public:
  struct Snapshot {
    /// By HeldIndex. Empty until it is set or computed, and always for what nothing reads again.
    std::vector<std::optional<Array>> held;
    /// The graph's parameters that have not been set, in order.
    std::vector<std::size_t> missing;
  };

  struct Change {
    std::size_t position = 0;
    /// Has the parameter's type, and is on any device.
    Array value;
  };

  /// Runs the preparations that need no parameter. Both references outlive this.
  Parameters(const compiler::Compilation& compilation, std::size_t count, exec::Runtime& runtime);

  std::shared_ptr<const Snapshot> snapshot() const;

  /// Makes all of the changes or, after an error, none.
  void set(std::string_view operation, std::span<const Change> changes);

 private:
  void prepare(std::string_view operation, const compiler::Preparation& preparation,
               Snapshot& snapshot) const;

  const compiler::Compilation& compilation_;
  exec::Runtime& runtime_;
  /// For each of the graph's parameters, the preparations that read it.
  std::vector<std::vector<std::size_t>> readers_;
  /// By HeldIndex: whether a run reads it, or a preparation that another parameter can set off.
  /// A weight that is only packed is not kept, which halves a model's memory.
  std::vector<bool> is_kept_;

  /// Held for the whole of a change.
  std::mutex change_mutex_;
  /// Held only to copy or swap the pointer, so all programs can share it.
  std::mutex& snapshot_mutex_ = exec::fork_safe_mutex<Parameters>();
  std::shared_ptr<const Snapshot> snapshot_;
};

}  // namespace adjoin::session
