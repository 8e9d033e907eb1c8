// How much of the machine this process may use.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace adjoin::exec {

/// How many threads this process can run at once, by its affinity mask and its cgroup quota.
int available_threads();

/// The tightest CPU quota of a process's cgroups and their ancestors, in processors, rounded up.
/// `membership` is the text of /proc/self/cgroup, and `root` is where cgroups are mounted.
std::optional<int> cgroup_quota(std::string_view membership, const std::string& root);

}  // namespace adjoin::exec
