#include "distributed/announcement.hpp"

#include <string>

#include "base/fail.hpp"
#include "ir/hash.hpp"

namespace adjoin::distributed {
namespace {

/// The same in every process, which std::hash need not be.
std::uint64_t hash_of(std::string_view text) {
  std::size_t hash = text.size();
  for (const char letter : text) hash = ir::mix_hash(hash, static_cast<unsigned char>(letter));
  return hash;
}

template <class ErrorType>
void require_same(std::span<const Announcement> all, std::uint64_t Announcement::* field,
                  std::string_view what) {
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank].*field == all[0].*field) continue;
    fail<ErrorType>(
        "distributed: expected {} on every rank, but rank 0 runs {} and rank {} runs {}", what,
        all[0].words.data(), rank, all[rank].words.data());
  }
}

}  // namespace

Announcement Announcement::of(std::string_view call, DType dtype, std::string_view shapes,
                              std::string_view step) {
  Announcement result{hash_of(call), static_cast<std::uint64_t>(dtype), hash_of(shapes),
                      hash_of(step)};
  constexpr std::size_t kMostLetters = 48;
  const std::string words =
      fmt::format("{} of {}{}{} ({})", call, to_string(dtype), shapes.substr(0, kMostLetters),
                  shapes.size() > kMostLetters ? "..." : "", step);
  words.copy(result.words.data(), result.words.size() - 1);
  return result;
}

Announcement Announcement::farewell() { return {}; }

bool Announcement::is_farewell() const { return words.front() == '\0'; }

void require_agreement(std::span<const Announcement> announcements) {
  require_same<ArgumentError>(announcements, &Announcement::call, "the same collective");
  require_same<DTypeError>(announcements, &Announcement::dtype, "one dtype");
  require_same<ShapeError>(announcements, &Announcement::shapes, "one shape");
  require_same<DeviceError>(announcements, &Announcement::step, "the same step and library");
}

}  // namespace adjoin::distributed
