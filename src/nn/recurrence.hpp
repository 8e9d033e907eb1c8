// What the layers that carry a state along a sequence share: the checks and dtypes of operands.
#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string_view>

#include "nn/definitions.hpp"
#include "ops/operands.hpp"

namespace adjoin::nn {

/// Throws errors that name a function's argument, its axes, and both shapes.
struct ShapeCheck {
  std::string_view function;

  /// For an optional argument.
  void operator()(std::string_view name, const Value& value, std::string_view axes,
                  const Shape& shape) const {
    if (!value || value.shape() == shape) return;
    ops::reject<ShapeError>(value, "{}: {} must be {} = {}, got {}", function, name, axes,
                            to_string(shape), to_string(value.shape()));
  }

  void required(std::string_view name, const Value& value, std::string_view axes,
                const Shape& shape) const {
    require_present(name, value);
    (*this)(name, value, axes, shape);
  }

  /// The extents of an argument that sets them for the others.
  template <std::size_t Rank>
  std::array<int64_t, Rank> extents(std::string_view name, const Value& value,
                                    std::string_view axes) const {
    require_present(name, value);
    if (value.shape().size() != Rank) {
      ops::reject<ShapeError>(value, "{}: {} must be {}, got {}", function, name, axes,
                              to_string(value.shape()));
    }
    std::array<int64_t, Rank> extents{};
    std::ranges::copy(value.shape(), extents.begin());
    return extents;
  }

  void resets(const Value& value, int64_t batch, int64_t length) const {
    if (value && value.dtype() != DType::Bool) {
      ops::reject<DTypeError>(value, "{}: resets must be bool, got {}", function,
                              to_string(value.dtype()));
    }
    (*this)("resets", value, "[batch, length]", {batch, length});
  }

  void require_present(std::string_view name, const Value& value) const {
    if (!value) fail<GraphError>("{}: expected {}, got an empty Value", function, name);
  }
};

struct RecurrenceDTypes {
  /// At least f32.
  DType state;
  DType y;
};

/// All operands promote, except that an f32 one among `wide`, which may be absent, leaves a half
/// result half.
inline RecurrenceDTypes recurrence_dtypes(std::initializer_list<Value> sequences,
                                          std::initializer_list<Value> wide) {
  DType y = ops::real_dtype(sequences.begin()->dtype());
  for (const Value& each : sequences) y = promote(y, ops::real_dtype(each.dtype()));
  DType state = promote(y, DType::F32);
  for (const Value& each : wide) {
    if (each) state = promote(state, ops::real_dtype(each.dtype()));
  }
  return {state, state == DType::F32 ? y : state};
}

}  // namespace adjoin::nn
