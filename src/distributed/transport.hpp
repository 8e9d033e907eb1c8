// The ways in which memory moves between ranks. Every collective is made of these.
#pragma once

#include <cstdint>
#include <span>

#include "adjoin/array.hpp"

namespace adjoin::distributed {

/// Every rank makes the same calls in the same order, each with something to move. No `in` overlaps
/// an `out`. A failure is a DeviceError.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Adds up the ranks' `in`, a bucket of f32 or of f64 arrays. All get the same bits.
  virtual void all_reduce(std::span<const Array> in, std::span<const Array> out) = 0;
  /// Part r of `out` is the `in` of rank r.
  virtual void all_gather(const void* in, void* out, std::int64_t part_bytes) = 0;
  /// Part r of `out` is this rank's part of the `in` of rank r.
  virtual void all_to_all(const void* in, void* out, std::int64_t part_bytes) = 0;
  virtual void broadcast(const void* in, void* out, std::int64_t bytes, int root) = 0;
};

}  // namespace adjoin::distributed
