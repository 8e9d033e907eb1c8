// How much of the machine this process may use.
#pragma once

namespace adjoin::exec {

/// How many threads this process can run at once, by its affinity mask and its cgroup quota.
int available_threads();

}  // namespace adjoin::exec
