// What only the library may do with an Array: know that nobody else can see its memory.
#pragma once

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

  /// Has an array that is being written keep `object` alive, in place of what it kept before.
  static void keep_alive(const Array& array, std::shared_ptr<const void> object);
  static const std::shared_ptr<const void>& kept_by(const Array& array);
};

}  // namespace adjoin
