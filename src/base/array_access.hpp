// What only the library may do with an Array: know that nobody else can see its memory.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "adjoin/array.hpp"

namespace adjoin {

struct ArrayAccess {
  /// As `Array::adopt`, for memory that was allocated for this array alone.
  static Array own(TensorType type, std::shared_ptr<void> memory, Device device);

  /// A new array over the same memory, if `array` owns that and has no other handle.
  /// Whoever writes to it must first call `expire`.
  static std::optional<Array> heir_of(const Array& array);
  static void expire(const Array& array);

  /// A number that stands for the array's elements, and for no other's in this process. It is 0 for
  /// a borrowed array, whose elements may change unseen. Whoever writes to an array calls
  /// `restamp`.
  static std::uint64_t stamp_of(const Array& array);
  static void restamp(const Array& array);

  /// A handle that does not keep the array alive, and the array while another handle does.
  static std::weak_ptr<const void> watch(const Array& array);
  static std::optional<Array> watched(const std::weak_ptr<const void>& handle);

  /// Says that the elements will not be read soon. If they map a file, they then no longer count as
  /// the process's memory.
  static void set_aside(const Array& array);

  /// Says that a new array will last, so that it holds no more pages than its elements need.
  static void trim(const Array& array);

  /// Has an array that is being written keep `object` alive, in place of what it kept before.
  static void keep_alive(const Array& array, std::shared_ptr<const void> object);
  static const std::shared_ptr<const void>& kept_by(const Array& array);
};

}  // namespace adjoin
