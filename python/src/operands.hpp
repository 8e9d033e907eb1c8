// What the bindings of operations share: tables of functions, and readers of their arguments.
#pragma once

#include <nanobind/stl/optional.h>

#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "adjoin/ops.hpp"
#include "binding.hpp"

namespace adjoin::python {

template <class Function>
using Table = std::initializer_list<std::pair<const char*, Function*>>;

inline Operand to_operand(nb::handle object) {
  if (nb::isinstance<Value>(object)) return nb::cast<Value>(object);
  return to_scalar(object);
}

/// Reads a (start, stop, step) for each axis.
inline std::vector<Slice> to_slices(const nb::tuple& bounds) {
  using Bound = std::optional<std::int64_t>;
  std::vector<Slice> ranges;
  for (const nb::handle range : bounds) {
    ranges.push_back(
        {nb::cast<Bound>(range[0]), nb::cast<Bound>(range[1]), nb::cast<std::int64_t>(range[2])});
  }
  return ranges;
}

inline IndexMode to_index_mode(std::string_view mode) {
  if (mode == "error") return IndexMode::Error;
  if (mode == "clamp") return IndexMode::Clamp;
  if (mode == "fill") return IndexMode::Fill;
  throw ArgumentError("expected the mode error, clamp or fill, got " + std::string(mode));
}

}  // namespace adjoin::python
