// The shape of a sparse Cholesky factor, as dense panels.
#pragma once

#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "sparse/patterns.hpp"

namespace adjoin::sparse {

/// Neighbouring columns of a factor that have nearly the same rows, and are stored as if they had
/// exactly the same: as a panel, a column after another.
struct Supernode {
  static constexpr int kMostColumns = 64;
  /// A panel is followed by this many zeros, so that a vector may reach past its last element.
  static constexpr int kPadding = 3;

  std::int32_t first_column = 0;
  std::int32_t width = 0;
  /// Its own columns are its first rows.
  std::int32_t height = 0;
  /// How many of its first rows are of its own branch, or of the trunk if it is in the trunk.
  std::int32_t inner_height = 0;
  int64_t first_row = 0;
  int64_t first_element = 0;

  int64_t size() const { return (int64_t{width} * height) + kPadding; }
};

/// A list for each node, end to end.
template <class Item>
class ByNode {
 public:
  ByNode() = default;
  /// `list(add)` calls `add(node, item)` for each item. It runs twice, first to count them.
  template <class List>
  ByNode(std::size_t nodes, const List& list) : starts_(nodes + 2) {
    list([&](int64_t node, const Item& /*item*/) { ++starts_[node + 2]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    items_.resize(starts_.back());
    list([&](int64_t node, const Item& item) { items_[starts_[node + 1]++] = item; });
  }

  std::span<const Item> operator[](int64_t node) const {
    return std::span(items_).subspan(starts_[node], starts_[node + 1] - starts_[node]);
  }

 private:
  Indices starts_;
  std::vector<Item> items_;
};

struct Supernodes {
  /// The rows from `begin` to `end` of an earlier panel, which are columns of the one it updates.
  struct Update {
    std::int32_t source = 0;
    std::int32_t begin = 0;
    std::int32_t end = 0;
  };
  /// An entry of the matrix, and where it is in its panel.
  struct Entry {
    int64_t source = 0;
    int64_t place = 0;
  };

  Supernodes() = default;
  /// For a symmetric pattern with its whole diagonal, whose rows are eliminated in this `order`.
  /// Throws MemoryError if the factor would be too large.
  Supernodes(const Rows& pattern, Indices order);

  std::span<const std::int32_t> rows_of(const Supernode& node) const {
    return std::span(rows).subspan(node.first_row, node.height);
  }

  Indices order;
  std::vector<Supernode> nodes;
  std::vector<std::int32_t> rows;
  int64_t elements = 0;
  std::int32_t greatest_height = 0;
  ByNode<Update> updates;
  ByNode<Entry> entries;
  /// Lists of nodes that need none from outside their list, and the nodes that follow them all.
  std::vector<Indices> branches;
  Indices trunk;
};

}  // namespace adjoin::sparse
