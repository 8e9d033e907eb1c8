#include "exec/available_threads.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <climits>
#include <cstdio>

#include "base/files.hpp"
#include "base/integers.hpp"

namespace adjoin::exec {
namespace {

/// Empty if it cannot be read. The kernel's own files report no size, so this reads to the end.
std::string read_text(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 1024> block{};
  for (ssize_t count = 0; (count = read(file.number(), block.data(), block.size())) > 0;) {
    text.append(block.data(), count);
  }
  return text;
}

/// Removes `text` up to the first `separator`, and returns what came before it.
std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), field.size() + 1));
  return field;
}

/// `text` is a quota and its period. "max" and -1 both mean that there is none.
std::optional<int> parse_quota(const std::string& text) {
  int64_t quota = 0;
  int64_t period = 0;
  const int count = std::sscanf(text.c_str(), "%" SCNd64 " %" SCNd64, &quota, &period);
  if (count != 2 || quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(divide_up(quota, period), INT_MAX));
}

int allowed_processors() {
  std::array<cpu_set_t, 8> mask{};
  if (sched_getaffinity(0, sizeof(mask), mask.data()) == 0) {
    return CPU_COUNT_S(sizeof(mask), mask.data());
  }
  return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
}

}  // namespace

std::optional<int> cgroup_quota(std::string_view membership, const std::string& root) {
  std::optional<int> tightest;
  while (!membership.empty()) {
    // A line is "id:controllers:path". Version 2 of cgroups names no controllers.
    std::string_view path = take_field(membership, '\n');
    take_field(path, ':');
    const std::string controllers(take_field(path, ':'));
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    while (true) {
      const std::string folder = root + "/" + controllers + std::string(path);
      const std::optional<int> quota =
          parse_quota(controllers.empty() ? read_text(folder + "/cpu.max")
                                          : read_text(folder + "/cpu.cfs_quota_us") + " " +
                                                read_text(folder + "/cpu.cfs_period_us"));
      if (quota) tightest = std::min(*quota, tightest.value_or(INT_MAX));
      const std::size_t slash = path.rfind('/');
      if (slash == std::string_view::npos) break;
      path = path.substr(0, slash);
    }
  }
  return tightest;
}

int available_threads() {
  static const std::optional<int> quota =
      cgroup_quota(read_text("/proc/self/cgroup"), "/sys/fs/cgroup");
  return std::max(1, std::min(allowed_processors(), quota.value_or(INT_MAX)));
}

}  // namespace adjoin::exec
