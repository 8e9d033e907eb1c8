// Tells a model's weights from others, and from damaged ones, about as fast as memory is read.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace adjoin::aot {

/// It guards against accidents, not against forgery.
class Checksum {
 public:
  /// The bytes count as if zeros followed them, up to a multiple of 64.
  void add(std::span<const std::byte> bytes) {
    Words lanes = lanes_;
    const auto take = [&](std::span<const std::byte> block) {
      Words words{};
      std::memcpy(words.data(), block.data(), block.size());
#pragma GCC unroll 8
      for (std::size_t i = 0; i < lanes.size(); ++i) lanes[i] = mix(lanes[i], words[i]);
    };
    for (; bytes.size() >= sizeof(Words); bytes = bytes.subspan(sizeof(Words))) {
      take(bytes.first(sizeof(Words)));
    }
    if (!bytes.empty()) take(bytes);
    lanes_ = lanes;
  }

  std::uint64_t value() const {
    std::uint64_t all = 0;
    for (const std::uint64_t lane : lanes_) all = mix(all, lane);
    return all;
  }

 private:
  using Words = std::array<std::uint64_t, 8>;

  /// One-to-one in each argument, so a change to a single word always shows. The first product
  /// spreads the word's bits, so that no small change to the next word cancels it.
  static std::uint64_t mix(std::uint64_t state, std::uint64_t word) {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    return std::rotl(state + (word * kGoldenRatio), 29) * kGoldenRatio;
  }

  Words lanes_ = {1, 2, 3, 4, 5, 6, 7, 8};
};

}  // namespace adjoin::aot
