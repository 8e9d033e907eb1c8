#include "exec/available_threads.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/cgroups.hpp"

namespace adjoin::exec {
namespace {

int allowed_processors() {
  std::array<cpu_set_t, 8> mask{};
  if (sched_getaffinity(0, sizeof(mask), mask.data()) == 0) {
    return CPU_COUNT_S(sizeof(mask), mask.data());
  }
  return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
}

}  // namespace

int available_threads() {
  static const std::optional<int> quota = Cgroups::of_this_process().processor_quota();
  return std::max(1, std::min(allowed_processors(), quota.value_or(INT_MAX)));
}

}  // namespace adjoin::exec
