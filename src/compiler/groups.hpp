// The outcome of fusion: which values are written to memory, and by which kernel.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/fusion.hpp"
#include "ir/graph.hpp"

namespace adjoin::compiler {

/// A group computes `source` at `from`, and writes it to `target` at `to`. The two differ only for
/// results that are put together by several groups.
struct Write {
  ir::NodeId target = 0;
  Position to;
  ir::Ref source;
  Position from;
};

struct AnchorOperand {
  /// The value in memory that `view` looks into.
  ir::Ref base;
  StridedView view;
};

/// One step. Positions are in variables over `extents`. The group computes every node that its
/// writes depend on, down to those that other groups write.
struct Group {
  enum class Kind : std::uint8_t {
    Open,     ///< May take on further writes, a row or an anchor.
    Closed,   ///< May not.
    Scatter,  ///< Adds or writes the updates of the scatter at `root`.
    Callback,
  };

  Kind kind = Kind::Open;
  ir::NodeId root = 0;
  Shape extents;
  /// The axes that make up the row, in order, if there is one.
  std::optional<std::vector<int>> row = std::nullopt;
  std::vector<Write> writes = {};

  std::optional<ir::NodeId> anchor = std::nullopt;
  /// Each axis of the group, in variables over the anchor's result.
  Position from_anchor = {};
  std::vector<AnchorOperand> anchor_operands = {};

  int64_t size() const { return element_count(extents); }
  /// 1 if there is no row.
  int64_t row_length() const;
  /// The position along the row.
  Index column() const;
  /// The axes that are longer than 1 and that `position` does not depend on.
  std::vector<int> unused_axes(const Position& position) const;
  int64_t size_of(const std::vector<int>& axes) const;
};

/// Where a node's value comes from.
struct Placement {
  enum class Kind : std::uint8_t {
    Inline,  ///< Each group that needs it computes it.
    Memory,  ///< It has storage of its own.
    Alias,   ///< Each result is the storage of the operand in the same place.
  };

  Kind kind = Kind::Inline;
  /// The one group that computes a value in memory, rather than loads it; otherwise -1.
  int group = -1;
};

struct Grouping {
  /// From the last to run to the first.
  std::vector<Group> groups;
  /// For each node.
  std::vector<Placement> placements;
};

}  // namespace adjoin::compiler
