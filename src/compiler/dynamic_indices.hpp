// Which of a fusion's numbers depend on dynamic axes, and emitting its indices with those as sizes.
// A wrong opinion here costs a compilation or a little speed, and never changes an index's value:
// see kernel/extent.hpp.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/fusion.hpp"
#include "kernel/extent.hpp"

namespace adjoin::compiler {

using kernel::Extent;

/// The fusion with its region's `fixed_spans`. Nothing if it has no dynamic axis, or is too large.
std::optional<Fusion> with_dynamic_axes(const Fusion& fusion);

/// A region, as the kernel of `builder` sees it. Unless the region has `fixed_spans`, all is fixed.
class DynamicIndices {
 public:
  /// Gives a variable of the region as an index of the builder.
  using Variables = std::function<Index(int id, kernel::Range range)>;

  DynamicIndices(kernel::Builder& builder, const Region& region)
      : builder_(builder), region_(region) {}

  bool is_dynamic() const { return !region_.fixed_spans.empty(); }
  /// Whether an index of the region, into `buffer`, reaches further for longer dynamic axes.
  bool grows(const Index& index, int buffer) const;

  Extent extent(int axis) const;
  /// Of the axes before `end`.
  std::vector<Extent> extents(int end) const;
  Extent extent(const StridedView& view, int axis) const;

  /// An index of the region, which is an offset in `buffer` unless that is -1.
  Index resolve(const Index& index, int buffer, const Variables& variables) const;
  /// Whether an index of the region is in [0, extent).
  kernel::Expr inside(const Index& index, int64_t extent, const Variables& variables) const;
  /// As `view.at(position)`.
  Index at(const StridedView& view, const Position& position) const;

  /// Operand `position` of `term` as a size, if it is a constant that could be an extent or come of
  /// one, such as the divisor of a mean. Otherwise null.
  kernel::Expr constant_operand(const Term& term, std::size_t position) const;

 private:
  int64_t span_of(const kernel::Atom& atom) const;
  /// The largest of the index's numbers that is surely fixed, or 0 if all are.
  int64_t span_of(const Index& index) const;
  Extent number(int64_t value, int64_t span, int meaning) const;
  Index resolve(const kernel::Atom& atom, const Variables& variables) const;

  kernel::Builder& builder_;
  const Region& region_;
};

}  // namespace adjoin::compiler
