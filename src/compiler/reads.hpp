// Which elements of its operands a node reads, to give one element of its result.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/fusion.hpp"
#include "ir/graph.hpp"

namespace adjoin::compiler {

/// Holds where `index` is in [0, extent).
struct Guard {
  Index index;
  int64_t extent = 0;

  bool operator==(const Guard&) const = default;
};

struct Read {
  ir::Ref operand;
  /// Always within the operand.
  Position position;
  /// Of a pad or a concat: the result is the first read whose guards all hold. The last has none.
  std::vector<Guard> guards = {};
};

/// For a view, an elementwise operation, a pad or a concat. Reads whose guards never hold are left
/// out.
std::vector<Read> reads_of(const Graph& graph, const ir::Node& node, const Position& position);

/// The element of a reduction's operand that is number `column` of those combined at `position`.
Read reduced_read(const Graph& graph, const ir::Node& node, const Position& position,
                  const Index& column);
/// How many elements a reduction combines into each result.
int64_t reduced_count(const Graph& graph, const ir::Node& node);
/// The elementwise primitive that combines them; null if `op` is no reduction.
const ir::OpDef* combiner_of(const ir::OpDef& op);

/// The bits of a constant's element at `offset`. A bool is 0 or 1.
std::uint64_t constant_bits(const ir::Node& constant, int64_t offset);

/// Splits a position in a gather's result, or in a scatter's updates.
class IndexedPosition {
 public:
  IndexedPosition(const Graph& graph, const ir::Node& node, Position position);

  /// The extent of the indexed axis.
  int64_t extent() const { return extent_; }
  Position in_indices() const;
  /// The position in the indexed tensor, if the index is the value of variable `id`.
  Position in_table(int id) const;

 private:
  Position position_;
  int64_t axis_;
  int64_t index_rank_;
  int64_t extent_;
};

/// `index` as a view with strides, if it is linear in the variables over `type`.
std::optional<StridedView> as_strided(const Index& index, const TensorType& type);

}  // namespace adjoin::compiler
