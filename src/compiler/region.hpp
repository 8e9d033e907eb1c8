// What one kernel computes, with no word on how: scalar formulas over a box of positions.
// Fusion makes regions, and each back end's schedules turn them into kernel IR.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "ir/op.hpp"
#include "kernel/index.hpp"

namespace adjoin::compiler {

using kernel::Index;
using kernel::Position;

/// In a region's indices, variable i is axis i, and variable `kFirstTermVariable + t` is the value
/// of term t: an index that was read from memory.
inline constexpr int kFirstTermVariable = 1 << 16;

/// One scalar formula. Its operands are earlier terms.
struct Term {
  enum class Kind : std::uint8_t {
    Constant,    ///< The bits in `number`.
    Coordinate,  ///< The value of `index`.
    Inside,      ///< Whether `index` is in [0, `number`).
    Load,        ///< Element `index` of buffer `number`, which is always in range.
    Apply,       ///< The elementwise primitive `op` of `operands`.
    Reduce,      ///< The operand, combined along the row by the elementwise primitive `op`.
    Anchor,      ///< The anchor's result at this position: see Fusion.
  };

  Kind kind = Kind::Constant;
  DType dtype = DType::F32;
  const ir::OpDef* op = nullptr;
  /// For a term with an index: the terms that the index reads.
  std::vector<int> operands = {};
  Index index = {};
  int64_t number = 0;

  /// A rough count of its own instructions.
  int64_t cost() const;
  bool operator==(const Term&) const = default;
};

/// Writes `term` to element `index` of `buffer`. No two positions write one element, except that a
/// store whose index does not vary along the row is done once for the row.
struct Store {
  int buffer = 0;
  Index index;
  int term = 0;
  /// Adds to the element instead. Positions of one row may then collide, so the row runs in order.
  bool accumulates = false;
};

struct Region {
  /// None is 0. A region over one element has no axes.
  Shape extents;
  /// Whether the last axis is the row, along which Reduce terms combine. The other axes are
  /// independent of each other, and so are all axes if there is no row.
  bool has_row = false;
  std::vector<Term> terms;
  std::vector<Store> stores;
  /// Empty unless the kernel is to serve other extents: see compiler/dynamic_indices.hpp. Then, for
  /// each axis, 0 if its extent is fixed, and otherwise a fixed factor of it, often 1.
  std::vector<int64_t> fixed_spans = {};

  int row_axis() const { return static_cast<int>(extents.size()) - 1; }
  bool accumulates() const;
  /// Whether the region's memory accesses are better walked along `axis` than along `other`,
  /// because fewer of them jump.
  bool is_smoother_along(int axis, int other) const;
  /// For each term, whether its value can change along `axis`.
  std::vector<bool> varying_along(int axis) const;
  /// A rough count of the instructions for one position.
  int64_t cost() const;
  void for_each_index(const std::function<void(const Index&)>& visit) const;
};

/// The terms that `store` needs: its value, and those that its index reads.
std::vector<int> terms_of(const Store& store);

/// The same region without the terms that no store needs.
Region pruned(const Region& region);

/// The same region over new axes. `position` gives each old axis in terms of the new ones.
Region reindexed(const Region& region, Shape extents, const Position& position);

/// The same region with the fewest axes: neighbours that every index walks as one are merged.
Region with_merged_axes(const Region& region);

std::string to_string(const Region& region);

}  // namespace adjoin::compiler
