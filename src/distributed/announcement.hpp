// Before memory moves, each rank tells all the others what it is about to do. A disagreement is
// then the same error on every rank, where it would have been a hang or garbage.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "adjoin/dtype.hpp"

namespace adjoin::distributed {

/// Travels as bytes.
struct Announcement {
  /// `step` is the part of the user's `call` that is next.
  static Announcement of(std::string_view call, DType dtype, std::string_view shapes,
                         std::string_view step);
  /// Of a rank that takes no further part.
  static Announcement farewell();

  bool is_farewell() const;

  // Hashes of the arguments of `of`.
  std::uint64_t call = 0;
  std::uint64_t dtype = 0;
  std::uint64_t shapes = 0;
  std::uint64_t step = 0;
  /// All that in words, as far as there is room.
  std::array<char, 160> words{};
};

/// Throws unless the announcements of all ranks agree: ArgumentError for different calls, then
/// DTypeError, ShapeError, or DeviceError for different ways of carrying one out.
void require_agreement(std::span<const Announcement> announcements);

}  // namespace adjoin::distributed
