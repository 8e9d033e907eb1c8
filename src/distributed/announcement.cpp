#include "distributed/announcement.hpp"

#include <algorithm>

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

/// A run that fails skips its remaining collectives, so that its rank's next ones would meet those
/// of another step, and look the same.
void require_in_step(std::span<const Announcement> all) {
  const auto [least, most] = std::ranges::minmax_element(all, {}, &Announcement::failed_runs);
  if (least->failed_runs == most->failed_runs) return;
  fail<DeviceError>(
      "distributed: cannot run {}: a run that holds collectives has failed on rank {} and not on "
      "rank {}, so they may be out of step",
      all[0].words.data(), most - all.begin(), least - all.begin());
}

std::string shortened(std::string_view text) {
  constexpr std::size_t kMostLetters = 48;
  return fmt::format("{}{}", text.substr(0, kMostLetters), text.size() > kMostLetters ? "..." : "");
}

}  // namespace

Announcement Announcement::of(const Origin& origin, std::string_view step) {
  const auto& [call, dtype, shapes, name] = origin;
  Announcement result{hash_of(call), static_cast<std::uint64_t>(dtype), hash_of(shapes),
                      hash_of(name), hash_of(step)};
  const std::string words =
      fmt::format("{} of {}{}{}{} ({})", call, to_string(dtype), shortened(shapes),
                  name.empty() ? "" : " named ", shortened(name), step);
  words.copy(result.words.data(), result.words.size() - 1);
  return result;
}

Announcement Announcement::farewell() { return {}; }

bool Announcement::is_farewell() const { return words.front() == '\0'; }

void require_agreement(std::span<const Announcement> announcements) {
  require_in_step(announcements);
  require_same<ArgumentError>(announcements, &Announcement::call, "the same collective");
  require_same<DTypeError>(announcements, &Announcement::dtype, "one dtype");
  require_same<ShapeError>(announcements, &Announcement::shapes, "one shape");
  require_same<ArgumentError>(announcements, &Announcement::name, "the same names");
  require_same<DeviceError>(announcements, &Announcement::step, "the same step and library");
}

}  // namespace adjoin::distributed
