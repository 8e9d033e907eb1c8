#include "base/guard_pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#include "base/fail.hpp"
#include "base/host_memory.hpp"
#include "base/integers.hpp"

namespace adjoin {

GuardSide guard_side() {
  const char* const setting = std::getenv("ADJOIN_GUARD_PAGES");
  const std::string_view side = setting == nullptr ? "" : setting;
  if (side.empty()) return GuardSide::None;
  if (side == "after") return GuardSide::After;
  if (side == "before") return GuardSide::Before;
  fail<ArgumentError>(R"(ADJOIN_GUARD_PAGES: expected "after" or "before", got {:?})", side);
}

std::shared_ptr<void> allocate_guarded(int64_t bytes, GuardSide side) {
  require_host_room(bytes);
  const int64_t page = sysconf(_SC_PAGESIZE);
  // Wide enough for a stride that steps over one page.
  const int64_t margin = 16 * page;
  const int64_t usable = round_up(bytes, page);
  const int64_t mapped = usable + (2 * margin);
  const auto refuse = [&] {
    fail<MemoryError>("cannot allocate {} bytes with guard pages: no memory or mapping is left",
                      bytes);
  };
  void* const mapping = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) refuse();
  std::shared_ptr<void> owner(mapping, [mapped](void* first) { munmap(first, mapped); });
  std::byte* const start = static_cast<std::byte*>(mapping) + margin;
  if (mprotect(start, usable, PROT_READ | PROT_WRITE) != 0) refuse();
  std::memset(start, 0xff, usable);
  return {std::move(owner), side == GuardSide::After ? start + (usable - bytes) : start};
}

}  // namespace adjoin
