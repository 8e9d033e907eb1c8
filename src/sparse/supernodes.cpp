#include "sparse/supernodes.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/fail.hpp"

namespace adjoin::sparse {
namespace {

using std::int32_t;

constexpr int64_t kNone = -1;
constexpr int64_t kMostEntries = std::numeric_limits<int32_t>::max();
/// A branch has at most this share of the multiplications, unless that is too few for a task.
constexpr double kGreatestBranchShare = 1.0 / 32;
constexpr double kFewestBranchProducts = 1 << 18;

/// The lower triangle of a pattern, with rows and columns in the order of elimination.
class Triangle {
 public:
  Triangle(const Rows& pattern, const Indices& order)
      : pattern_(pattern), order_(order), steps_(order.size()) {
    for (int64_t step = 0; step < count(); ++step) steps_[order[step]] = step;
  }

  int64_t count() const { return pattern_.count(); }

  /// Calls `visit(column, entry of the pattern)`.
  template <class Visit>
  void for_entries(int64_t row, const Visit& visit) const {
    const int64_t given = order_[row];
    for (int64_t entry = pattern_.row_ptr[given]; entry < pattern_.row_ptr[given + 1]; ++entry) {
      if (const int64_t column = steps_[pattern_.col_idx[entry]]; column <= row) {
        visit(column, entry);
      }
    }
  }

 private:
  const Rows& pattern_;
  const Indices& order_;
  Indices steps_;
};

/// For each column of the factor, its first row below the diagonal and its number of entries.
struct EliminationTree {
  /// A row of the factor has the columns on the paths up the tree from those of `lower`.
  explicit EliminationTree(const Triangle& lower)
      : parents(lower.count(), kNone), counts(lower.count(), 1) {
    Indices last_rows(lower.count());
    int64_t entries = lower.count();
    for (int64_t row = 0; row < lower.count(); ++row) {
      last_rows[row] = row;
      lower.for_entries(row, [&](int64_t column, int64_t /*entry*/) {
        for (int64_t at = column; last_rows[at] != row; at = parents[at]) {
          if (parents[at] == kNone) parents[at] = row;
          last_rows[at] = row;
          ++counts[at];
          ++entries;
        }
      });
      if (entries <= kMostEntries) continue;
      fail<MemoryError>("solve: the Cholesky factor would have more than {} entries; use pcg",
                        kMostEntries);
    }
  }

  Indices parents;
  Indices counts;
};

/// Whether a panel is worth the zeros that it holds. A narrow one costs more in bookkeeping.
bool is_dense_enough(int64_t width, int64_t height, int64_t entries) {
  const int64_t stored = (width * height) - (width * (width - 1) / 2);
  return (stored - entries) * (width <= 4 ? 3 : 10) <= stored;
}

/// A column's rows are among those of its parent, so a parent may join the panel that it follows.
std::vector<Supernode> panels_of(const EliminationTree& tree) {
  std::vector<Supernode> nodes;
  int64_t entries = 0;
  for (int32_t column = 0; column < std::ssize(tree.counts); ++column) {
    const int64_t count = tree.counts[column];
    const int32_t width = nodes.empty() ? 0 : nodes.back().width;
    if (width == 0 || width == Supernode::kMostColumns || tree.parents[column - 1] != column ||
        !is_dense_enough(width + 1, width + count, entries + count)) {
      nodes.push_back({.first_column = column});
      entries = 0;
    }
    entries += count;
    nodes.back().height = static_cast<int32_t>(nodes.back().width + count);
    ++nodes.back().width;
  }
  return nodes;
}

/// Fills in `rows`, given each column's node and each node's parent, and lists the entries.
template <class Add>
void place_rows(Supernodes& shape, const Triangle& lower, const Indices& owners,
                const Indices& parents, const Add& add) {
  Indices filled(shape.nodes.size());
  Indices last_rows(shape.nodes.size(), kNone);
  const auto append = [&](int64_t node, int64_t row) {
    shape.rows[shape.nodes[node].first_row + filled[node]++] = static_cast<int32_t>(row);
    last_rows[node] = row;
  };
  for (int64_t row = 0; row < lower.count(); ++row) {
    append(owners[row], row);
    lower.for_entries(row, [&](int64_t column, int64_t entry) {
      const int64_t owner = owners[column];
      for (int64_t at = owner; last_rows[at] != row; at = parents[at]) append(at, row);
      const Supernode& node = shape.nodes[owner];
      add(owner, {entry, ((column - node.first_column) * node.height) + filled[owner] - 1});
    });
  }
}

template <class Add>
void list_updates(const Supernodes& shape, const Indices& owners, const Add& add) {
  for (int32_t source = 0; source < std::ssize(shape.nodes); ++source) {
    const Supernode& node = shape.nodes[source];
    const std::span rows = shape.rows_of(node);
    for (int32_t end = node.width; end < node.height;) {
      const int32_t begin = end;
      const int64_t target = owners[rows[begin]];
      while (end < node.height && owners[rows[end]] == target) ++end;
      add(target, {source, begin, end});
    }
  }
}

/// The trunk has the nodes with too much work below them. Small trees share a branch.
void cut_branches(Supernodes& shape, const Indices& parents, const Indices& owners) {
  std::vector<double> below(shape.nodes.size());
  double total = 0;
  for (std::size_t i = 0; i < below.size(); ++i) {
    const Supernode& node = shape.nodes[i];
    below[i] += static_cast<double>(node.size()) * node.height;
    (parents[i] == kNone ? total : below[parents[i]]) += below[i];
  }
  const double most = std::max(total * kGreatestBranchShare, kFewestBranchProducts);
  Indices branches(below.size(), kNone);
  double load = most;
  for (std::size_t i = below.size(); i-- > 0;) {
    if (below[i] > most) continue;
    if (parents[i] != kNone && branches[parents[i]] != kNone) {
      branches[i] = branches[parents[i]];
      continue;
    }
    if (load + below[i] > most) {
      shape.branches.emplace_back();
      load = 0;
    }
    load += below[i];
    branches[i] = std::ssize(shape.branches) - 1;
  }
  for (int64_t i = 0; i < std::ssize(branches); ++i) {
    (branches[i] == kNone ? shape.trunk : shape.branches[branches[i]]).push_back(i);
    const auto is_inner = [&](int32_t row) { return branches[owners[row]] == branches[i]; };
    Supernode& node = shape.nodes[i];
    node.inner_height = static_cast<int32_t>(std::ranges::count_if(shape.rows_of(node), is_inner));
  }
}

}  // namespace

Supernodes::Supernodes(const Rows& pattern, Indices order) : order(std::move(order)) {
  const Triangle lower(pattern, this->order);
  const EliminationTree tree(lower);
  nodes = panels_of(tree);
  Indices owners;
  int64_t row_count = 0;
  for (Supernode& node : nodes) {
    node.first_row = std::exchange(row_count, row_count + node.height);
    node.first_element = std::exchange(elements, elements + node.size());
    greatest_height = std::max(greatest_height, node.height);
    owners.insert(owners.end(), node.width, &node - nodes.data());
  }
  Indices parents;
  for (const Supernode& node : nodes) {
    const int64_t column = tree.parents[node.first_column + node.width - 1];
    parents.push_back(column == kNone ? kNone : owners[column]);
  }
  rows.resize(row_count);
  entries = {nodes.size(),
             [&](const auto& add) { place_rows(*this, lower, owners, parents, add); }};
  updates = {nodes.size(), [&](const auto& add) { list_updates(*this, owners, add); }};
  cut_branches(*this, parents, owners);
}

}  // namespace adjoin::sparse
