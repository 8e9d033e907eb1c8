// The limits that Linux's control groups put on a process, as in a container.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace adjoin {

/// A process's cgroups and their ancestors. Of their limits, the tightest holds.
struct Cgroups {
  static Cgroups of_this_process();

  /// In processors, rounded up.
  std::optional<int> processor_quota() const;
  /// In bytes, without swap.
  std::optional<std::int64_t> memory_limit() const;

  /// The text of /proc/self/cgroup.
  std::string membership;
  /// Where cgroups are mounted.
  std::string root;
};

}  // namespace adjoin
