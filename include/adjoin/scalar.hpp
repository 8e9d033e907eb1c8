#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <variant>

#include "adjoin/dtype.hpp"

namespace adjoin {

/// A weakly typed number: it keeps all its digits until it meets an array, then takes the array's
/// dtype if that is of the same kind or a wider one (bool, integer, float, then complex).
class Scalar {
 public:
  using Number = std::variant<bool, std::int64_t, std::uint64_t, double>;

  template <class T>
    requires std::is_arithmetic_v<T>
  Scalar(T number) {
    if constexpr (std::is_same_v<T, bool>) {
      number_ = number;
    } else if constexpr (std::is_floating_point_v<T>) {
      number_ = static_cast<double>(number);
    } else if constexpr (std::is_signed_v<T>) {
      number_ = static_cast<std::int64_t>(number);
    } else {
      number_ = static_cast<std::uint64_t>(number);
    }
  }

  template <ComplexElement T>
  Scalar(T number) : Scalar(static_cast<double>(number.real()), number.imag()) {}
  explicit Scalar(double real, double imaginary) : number_(real), imaginary_(imaginary) {}

  /// The number, or the real part of a complex one.
  const Number& number() const { return number_; }
  /// Absent unless the number is complex.
  std::optional<double> imaginary() const { return imaginary_; }

 private:
  Number number_;
  std::optional<double> imaginary_;
};

}  // namespace adjoin
