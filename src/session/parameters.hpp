// What a program holds between runs: its parameters, and the results of work on them alone.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "adjoin/session.hpp"
#include "base/fork.hpp"
#include "compiler/compile.hpp"
#include "exec/runtime.hpp"
#include "exec/shared_arrays.hpp"

namespace adjoin::session {

/// Throws IndexError if a fault occurred, or FloatingPointError if it is that of a number too large
/// for a half. `holder` says where that number is: "parameter \"w\"".
void check_fault(std::string_view operation, const exec::IndexFault& fault,
                 const std::function<std::string(float number)>& holder);

/// By HeldIndex: whether a program keeps the array between runs. It does if a run reads it, or a
/// preparation that another parameter can set off. So a weight that is only packed is not kept.
std::vector<bool> kept_arrays(const compiler::Compilation& compilation);

/// The names of the parameters that a preparation depends on, each in quotes, between commas.
std::string names_of_sources(const compiler::Compilation& compilation,
                             const compiler::Preparation& preparation,
                             std::span<const Port> params);

/// Thread-safe. A change builds a new snapshot, so runs never wait for one or see half of it.
class Parameters {
 public:
  struct Snapshot {
    /// By HeldIndex. Empty until it is set or computed, and always for what nothing reads again.
    std::vector<std::optional<Array>> held;
    /// By HeldIndex: whether another program made the array.
    std::vector<bool> is_reused;
    /// By position: the parameters that are neither held nor to be had from what is. Only saving
    /// reads them, so they stay on whichever device they were given on.
    std::map<std::size_t, Array> originals;
    /// The graph's parameters that have not been set, in order.
    std::vector<std::size_t> missing;
    /// An array that is held only for wide routes has no elements while none takes it.
    compiler::Verdicts verdicts;
    /// The program's plan on its routes. It is another object only when a route has changed.
    std::shared_ptr<const exec::Plan> plan;
  };

  struct Change {
    std::size_t position = 0;
    /// Has the parameter's type, and is on any device.
    Array value;
  };

  /// Runs the preparations that need no parameter. The arguments outlive this.
  Parameters(const compiler::Compilation& compilation, std::span<const Port> params,
             exec::Runtime& runtime);

  std::shared_ptr<const Snapshot> snapshot() const;

  /// Makes all of the changes or, after an error, none.
  void set(std::string_view operation, std::span<const Change> changes);

  /// The parameters that are set, all from one snapshot, on any device. One that is held only as
  /// halves comes back rounded.
  NamedArrays values() const;

 private:
  /// For a parameter that is not kept.
  bool can_unpack(std::size_t position);
  Array unpacked(std::size_t position, const Snapshot& snapshot) const;
  /// Takes the results from a program that holds them already, or else computes them.
  void prepare(std::string_view operation, const compiler::Preparation& preparation,
               Snapshot& snapshot) const;
  /// What the results are shared under, or nothing if they cannot be.
  std::optional<std::string> key_of(const compiler::Preparation& preparation, bool is_routed,
                                    const Snapshot& snapshot) const;
  exec::SharedArrays compute(std::string_view operation, const compiler::Preparation& preparation,
                             const exec::Plan& plan, const Snapshot& snapshot) const;
  /// Judges the weight that `preparation` has just given, if it gives one.
  void judge(const compiler::Preparation& preparation, exec::SharedArrays& results) const;
  void take_routes(Snapshot& snapshot) const;

  const compiler::Compilation& compilation_;
  std::span<const Port> params_;
  exec::Runtime& runtime_;
  /// By HeldIndex: the preparations that read it.
  std::vector<std::vector<std::size_t>> readers_;
  std::vector<bool> is_kept_;
  /// By position, once it has been asked. `change_mutex_` guards it.
  std::vector<std::optional<bool>> can_unpack_;

  /// Held for the whole of a change.
  ProcessMutex change_mutex_;
  /// Held only to copy or swap the pointer, so all programs can share it.
  std::mutex& snapshot_mutex_ = fork_safe_mutex<Parameters>();
  std::shared_ptr<const Snapshot> snapshot_;
};

}  // namespace adjoin::session
