// Before memory moves, each rank tells all the others what it is about to do. A disagreement is
// then the same error on every rank, where it would have been a hang or garbage.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "adjoin/dtype.hpp"

namespace adjoin::distributed {

/// The user's call that a step belongs to.
struct Origin {
  std::string call;
  DType dtype = DType::F32;
  std::string shapes = {};
  std::string name = {};
};

/// Travels as bytes.
struct Announcement {
  /// `step` is the part of the user's call that is next.
  static Announcement of(const Origin& origin, std::string_view step);
  /// Of a rank that takes no further part.
  static Announcement farewell();

  bool is_farewell() const;

  // Hashes of the arguments of `of`.
  std::uint64_t call = 0;
  std::uint64_t dtype = 0;
  std::uint64_t shapes = 0;
  std::uint64_t name = 0;
  std::uint64_t step = 0;
  /// All that in words, as far as there is room.
  std::array<char, 208> words{};
  /// How many of this rank's runs that hold collectives have ended in an error.
  std::uint64_t failed_runs = 0;
};

/// Throws unless the announcements of all ranks agree: DeviceError if they may be out of step,
/// then ArgumentError for different calls, DTypeError, ShapeError, ArgumentError for different
/// names, or DeviceError for different ways of carrying a call out.
void require_agreement(std::span<const Announcement> announcements);

}  // namespace adjoin::distributed
