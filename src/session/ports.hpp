// Matching the caller's arrays to a program's inputs or parameters, and saying what does not fit.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "adjoin/session.hpp"

namespace adjoin::session {

/// A graph's inputs, or its parameters. `operation` is the caller's, for error messages.
class Ports {
 public:
  /// `noun` is "input" or "parameter".
  Ports(std::string_view noun, std::span<const Value> values);

  const std::vector<Port>& list() const { return list_; }
  std::size_t size() const { return list_.size(); }

  /// Throws BindingError with the nearest name, or saying that the name is among `others`.
  std::size_t position(std::string_view operation, std::string_view name,
                       const Ports& others) const;

  /// Throws ShapeError or DTypeError unless `array` has the port's type.
  void check(std::string_view operation, std::size_t position, const Array& array) const;

  /// Throws the BindingError for the ports at these positions.
  [[noreturn]] void fail_missing(std::string_view operation,
                                 std::span<const std::size_t> positions) const;

 private:
  const std::size_t* find(std::string_view name) const;

  std::string_view noun_;
  std::vector<Port> list_;
  /// Positions, in the order of their names.
  std::vector<std::size_t> sorted_;
};

/// Throws ShapeError or DTypeError for `subject`, whose type is not as expected.
[[noreturn]] void fail_type(std::string_view operation, std::string_view subject,
                            const TensorType& expected, const TensorType& actual);

}  // namespace adjoin::session
