#include "base/cgroups.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <string_view>

#include "base/descriptor.hpp"
#include "base/integers.hpp"

namespace adjoin {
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

/// `text` is a number, and perhaps one to divide it by. "max" and -1 both mean no limit.
std::optional<int64_t> parse_limit(const std::string& text) {
  int64_t limit = 0;
  int64_t period = 1;
  const int count = std::sscanf(text.c_str(), "%" SCNd64 " %" SCNd64, &limit, &period);
  if (count < 1 || limit <= 0 || period <= 0) return std::nullopt;
  return divide_up(limit, period);
}

/// `read(folder, is_version_2)` gives the text of one cgroup's limit.
template <class Read>
std::optional<int64_t> tightest(const Cgroups& groups, const std::string& controller, Read read) {
  std::optional<int64_t> least;
  for (std::string_view lines = groups.membership; !lines.empty();) {
    // A line is "id:controllers:path". Version 2 of cgroups names no controllers.
    std::string_view path = take_field(lines, '\n');
    take_field(path, ':');
    const std::string controllers(take_field(path, ':'));
    const bool is_named =
        ("," + controllers + ",").find("," + controller + ",") != std::string::npos;
    if (!controllers.empty() && !is_named) continue;
    while (true) {
      const std::string folder = groups.root + "/" + controllers + std::string(path);
      if (const std::optional<int64_t> limit = parse_limit(read(folder, controllers.empty()))) {
        least = std::min(*limit, least.value_or(INT64_MAX));
      }
      const std::size_t slash = path.rfind('/');
      if (slash == std::string_view::npos) break;
      path = path.substr(0, slash);
    }
  }
  return least;
}

}  // namespace

Cgroups Cgroups::of_this_process() { return {read_text("/proc/self/cgroup"), "/sys/fs/cgroup"}; }

std::optional<int> Cgroups::processor_quota() const {
  const auto quota = tightest(*this, "cpu", [](const std::string& folder, bool is_version_2) {
    if (is_version_2) return read_text(folder + "/cpu.max");
    return read_text(folder + "/cpu.cfs_quota_us") + " " + read_text(folder + "/cpu.cfs_period_us");
  });
  if (!quota) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(*quota, INT_MAX));
}

std::optional<int64_t> Cgroups::memory_limit() const {
  return tightest(*this, "memory", [](const std::string& folder, bool is_version_2) {
    return read_text(folder + (is_version_2 ? "/memory.max" : "/memory.limit_in_bytes"));
  });
}

}  // namespace adjoin
