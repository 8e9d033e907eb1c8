// Counts and strides that a kernel either has in its code or is given at launch.
//
// A schedule runs again for each shape, and does all its arithmetic on extents on the host. It only
// keeps the dynamic results out of the code. So a kernel is right for the sizes that come with it,
// whatever the schedule decided, and two shapes share machine code exactly when it decided alike.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

#include "kernel/builder.hpp"

namespace adjoin::kernel {

/// A kernel has dynamic extents only if its counts and offsets stay below this.
inline constexpr int64_t kMostDynamicElements = int64_t{1} << 31;

/// A number that the host knows. What is computed from a dynamic one is dynamic.
class Extent {
 public:
  /// Dynamic extents from here up are large, and those from 2 are small. A schedule should let the
  /// shape of its code depend on nothing finer.
  static constexpr int64_t kLeastLarge = 32;

  Extent(int64_t value = 0) : value_(value) {}
  /// See `Builder::size` for `meaning`.
  static Extent dynamic(Builder& builder, int64_t value, int meaning = -1);
  /// `value`, which was computed from `sources`.
  static Extent derived(int64_t value, std::initializer_list<Extent> sources);

  int64_t value() const { return value_; }
  bool is_dynamic() const { return static_cast<bool>(size_); }
  /// The least value of its size class; for a fixed extent, its own.
  int64_t least() const;
  /// Whether it is known to be `number`, without a look at a dynamic value.
  bool is_surely(int64_t number) const { return !is_dynamic() && value_ == number; }
  /// For use in the kernel. The range of a dynamic one tells only its sign.
  Index index() const;

  friend Index operator*(const Index& a, const Extent& factor);
  friend Index operator/(const Index& a, const Extent& divisor);
  friend Index operator%(const Index& a, const Extent& divisor);

 private:
  int64_t value_;
  Expr size_;
};

Extent operator+(const Extent& a, const Extent& b);
Extent operator-(const Extent& a, const Extent& b);
Extent operator*(const Extent& a, const Extent& b);
Extent operator/(const Extent& a, const Extent& b);
Extent operator%(const Extent& a, const Extent& b);
Extent divide_up(const Extent& a, const Extent& b);
Extent greater_of(const Extent& a, const Extent& b);
Extent product_of(std::span<const Extent> extents);

// As their namesakes for fixed extents.

Index confined(Builder& builder, const Index& index, const Extent& extent);
Expr inside(Builder& builder, const Index& index, const Extent& extent);
Index tasks(Builder& builder, const Extent& count);
Position unflatten(const Index& offset, const std::vector<Extent>& extents);

}  // namespace adjoin::kernel
