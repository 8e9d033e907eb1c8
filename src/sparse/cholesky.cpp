// Each panel in turn subtracts the products of the earlier panels that reach it, and is then
// factored as a dense matrix. It writes only itself, so threads need no locks, and nothing but the
// factor takes memory.
#include "sparse/cholesky.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>

#include "base/integers.hpp"

namespace adjoin::sparse {
namespace {

using std::int32_t;

constexpr int kLanes = Supernode::kPadding + 1;
constexpr int kTileColumns = 4;
/// A task of the trunk updates this many rows of a panel.
constexpr int32_t kRowsPerTask = 64;

using Vector = double __attribute__((vector_size(kLanes * sizeof(double))));

#if defined(__x86_64__)
template <class Work>
[[gnu::target("avx2"), gnu::flatten]] void with_avx2(const Work& work) {
  work();
}
#endif

/// Runs `work`, compiled for the widest vectors that give the same bits. What it calls must be
/// inlined to gain from them.
template <class Work>
void with_wide_vectors(const Work& work) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return with_avx2(work);
#endif
  work();
}

/// `target[places[j] * stride + places[i]] -= row i · row j` of `source`, for the rows i from
/// `first` to `last` and j from `begin` to `end`. It may also write above the target's diagonal.
struct Product {
  const double* source = nullptr;
  int64_t source_stride = 0;
  int32_t depth = 0;
  int32_t begin = 0;
  int32_t end = 0;
  int32_t first = 0;
  int32_t last = 0;
  double* target = nullptr;
  int64_t stride = 0;
  /// The place of a row of the source is `places[rows[i]]`.
  const int32_t* rows = nullptr;
  const int32_t* places = nullptr;

  int32_t place(int32_t row) const { return places[rows[row]]; }
};

/// Sums past the last row or column are of whatever follows, and are dropped.
template <int vectors>
[[gnu::always_inline]] inline void subtract_tile(const Product& product, int32_t i, int32_t j) {
  std::array<std::array<Vector, vectors>, kTileColumns> sums = {};
  const double* column = product.source;
  for (int32_t k = 0; k < product.depth; ++k, column += product.source_stride) {
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) {
      Vector left;
      std::memcpy(&left, column + i + (int64_t{v} * kLanes), sizeof(left));
#pragma GCC unroll 4
      for (int c = 0; c < kTileColumns; ++c) sums[c][v] += left * column[j + c];
    }
  }
  const int columns = std::min(kTileColumns, product.end - j);
  for (int v = 0; v < vectors; ++v) {
    const int32_t row = i + (v * kLanes);
    const int lanes = std::min(kLanes, product.last - row);
    const int32_t top = product.place(row);
    const bool is_run = lanes == kLanes && product.place(row + kLanes - 1) == top + kLanes - 1;
    for (int c = 0; c < columns; ++c) {
      double* const target = product.target + (product.place(j + c) * product.stride);
      if (is_run) {
        Vector values;
        std::memcpy(&values, target + top, sizeof(values));
        values -= sums[c][v];
        std::memcpy(target + top, &values, sizeof(values));
      } else {
        for (int l = 0; l < lanes; ++l) target[product.place(row + l)] -= sums[c][v][l];
      }
    }
  }
}

void subtract(const Product& product) {
  with_wide_vectors([&] {
    for (int32_t j = product.begin; j < product.end; j += kTileColumns) {
      int32_t i = std::max(product.first, j);
      for (; i + kLanes < product.last; i += 2 * kLanes) subtract_tile<2>(product, i, j);
      if (i < product.last) subtract_tile<1>(product, i, j);
    }
  });
}

/// In several running sums, since the compiler may not reorder one.
[[gnu::always_inline]] inline double dot(const double* a, const double* b, int64_t count) {
  std::array<double, kLanes> sums = {};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < count; ++i) sums[0] += a[i] * b[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

[[gnu::always_inline]] inline void subtract_multiple(double* target, const double* source,
                                                     double factor, int64_t count) {
  for (int64_t i = 0; i < count; ++i) target[i] -= source[i] * factor;
}

class Cholesky final : public Factors {
 public:
  explicit Cholesky(const Supernodes& shape)
      : shape_(shape),
        memory_(Array::empty({shape.elements}, DType::F64)),
        elements_(static_cast<double*>(memory_.data())) {}

  /// Returns whether the matrix is positive definite.
  bool factor(std::span<const double> values, const ParallelFor& parallel_for) {
    std::atomic<bool> is_definite = true;
    const auto factor_nodes = [&](const Indices& nodes, const auto& update_rows) {
      const Array room = Array::empty({std::ssize(shape_.order)}, DType::I32);
      auto* const places = static_cast<int32_t*>(room.data());
      for (const int64_t number : nodes) {
        if (!is_definite) return;
        fill(number, values, places);
        update_rows(number, places);
        if (!factor_panel(shape_.nodes[number], places)) is_definite = false;
      }
    };
    parallel_for(std::ssize(shape_.branches), [&](int64_t begin, int64_t end) {
      for (int64_t branch = begin; branch < end; ++branch) {
        factor_nodes(shape_.branches[branch], [&](int64_t number, const int32_t* places) {
          update(number, 0, shape_.nodes[number].height, places);
        });
      }
    });
    factor_nodes(shape_.trunk, [&](int64_t number, const int32_t* places) {
      const int64_t height = shape_.nodes[number].height;
      parallel_for(divide_up(height, kRowsPerTask), [&](int64_t begin, int64_t end) {
        update(number, begin * kRowsPerTask, std::min(end * kRowsPerTask, height), places);
      });
    });
    return is_definite;
  }

  void solve(std::span<double> b, bool /*is_transposed*/,
             const ParallelFor& parallel_for) const override {
    const Array room = Array::empty({std::ssize(b)}, DType::F64);
    auto* const x = static_cast<double*>(room.data());
    const auto for_each_branch = [&](const auto& body) {
      parallel_for(std::ssize(shape_.branches), [&](int64_t begin, int64_t end) {
        for (int64_t branch = begin; branch < end; ++branch)
          with_wide_vectors([&] { body(branch); });
      });
    };
    for (std::size_t i = 0; i < b.size(); ++i) x[i] = b[shape_.order[i]];
    // The branches' changes to the trunk are made afterwards, in one order for any threads.
    std::vector<std::vector<Change>> changes(shape_.branches.size());
    for_each_branch([&](int64_t branch) { changes[branch] = descend(shape_.branches[branch], x); });
    for (const std::vector<Change>& list : changes) {
      for (const auto [row, addend] : list) x[row] += addend;
    }
    with_wide_vectors([&] {
      descend(shape_.trunk, x);
      ascend(shape_.trunk, x);
    });
    for_each_branch([&](int64_t branch) { ascend(shape_.branches[branch], x); });
    for (std::size_t i = 0; i < b.size(); ++i) b[shape_.order[i]] = x[i];
  }

  std::vector<double> pivots() const override {
    std::vector<double> pivots(shape_.order.size());
    for (const Supernode& node : shape_.nodes) {
      for (int32_t j = 0; j < node.width; ++j) {
        const double root = column(node, j)[j];
        pivots[shape_.order[node.first_column + j]] = root * root;
      }
    }
    return pivots;
  }

  int64_t size_bytes() const override { return memory_.size_bytes(); }

 private:
  struct Change {
    int32_t row = 0;
    double addend = 0;
  };

  double* column(const Supernode& node, int64_t j) const {
    return elements_ + node.first_element + (j * node.height);
  }

  /// Substitutes with the nodes' columns of the factor. Returns the changes to others' rows.
  [[gnu::always_inline]] std::vector<Change> descend(const Indices& nodes, double* x) const {
    std::vector<Change> changes;
    std::vector<double> near(shape_.greatest_height);
    for (const int64_t number : nodes) {
      const Supernode& node = shape_.nodes[number];
      const std::span rows = shape_.rows_of(node);
      for (int32_t i = 0; i < node.height; ++i) near[i] = i < node.inner_height ? x[rows[i]] : 0;
      for (int32_t j = 0; j < node.width; ++j) {
        const double* const own = column(node, j) + j;
        near[j] /= *own;
        subtract_multiple(&near[j] + 1, own + 1, near[j], node.height - j - 1);
      }
      for (int32_t i = 0; i < node.inner_height; ++i) x[rows[i]] = near[i];
      for (int32_t i = node.inner_height; i < node.height; ++i)
        changes.push_back({rows[i], near[i]});
    }
    return changes;
  }

  /// The same with the factor's transpose, which changes only the nodes' own rows.
  [[gnu::always_inline]] void ascend(const Indices& nodes, double* x) const {
    std::vector<double> near(shape_.greatest_height);
    for (auto number = nodes.rbegin(); number != nodes.rend(); ++number) {
      const Supernode& node = shape_.nodes[*number];
      const std::span rows = shape_.rows_of(node);
      // The processor does not foresee a walk that jumps backward.
      if (number + 1 != nodes.rend()) prefetch(shape_.nodes[number[1]]);
      for (int32_t i = 0; i < node.height; ++i) near[i] = x[rows[i]];
      for (int32_t j = node.width; j-- > 0;) {
        const double* const own = column(node, j) + j;
        near[j] = (near[j] - dot(own + 1, &near[j] + 1, node.height - j - 1)) / *own;
        x[rows[j]] = near[j];
      }
    }
  }

  void prefetch(const Supernode& node) const {
    constexpr int64_t kLine = 8;
    for (int64_t i = 0; i < node.size(); i += kLine) __builtin_prefetch(column(node, 0) + i);
  }

  /// Puts the matrix's entries in a panel, and notes in `places` where it has each of its rows.
  void fill(int64_t number, std::span<const double> values, int32_t* places) const {
    const Supernode& node = shape_.nodes[number];
    double* const panel = column(node, 0);
    std::fill_n(panel, node.size(), 0.0);
    for (const auto [source, place] : shape_.entries[number]) panel[place] = values[source];
    const std::span rows = shape_.rows_of(node);
    for (int32_t i = 0; i < node.height; ++i) places[rows[i]] = i;
  }

  /// With all the rows and columns of `source`, but as yet no columns of `target`.
  Product product_of(const Supernode& source, const Supernode& target,
                     const int32_t* places) const {
    return {.source = column(source, 0),
            .source_stride = source.height,
            .depth = source.width,
            .last = source.height,
            .target = column(target, 0),
            .stride = target.height,
            .rows = shape_.rows_of(source).data(),
            .places = places};
  }

  /// Subtracts what earlier panels add to the rows from `first` to `last` of this one.
  void update(int64_t number, int64_t first, int64_t last, const int32_t* places) const {
    const Supernode& node = shape_.nodes[number];
    const std::span own_rows = shape_.rows_of(node);
    for (const auto [source, begin, end] : shape_.updates[number]) {
      Product product = product_of(shape_.nodes[source], node, places);
      const auto find = [&, from = product.rows + begin](int64_t row) {
        return static_cast<int32_t>(
            std::lower_bound(from, product.rows + product.last, own_rows[row]) - product.rows);
      };
      product.begin = begin;
      product.end = end;
      if (first > 0) product.first = find(first);
      if (last < node.height) product.last = find(last);
      subtract(product);
    }
  }

  bool factor_panel(const Supernode& node, const int32_t* places) const {
    Product product = product_of(node, node, places);
    for (int32_t begin = 0; begin < node.width; begin += kTileColumns) {
      product.depth = product.begin = begin;
      product.end = std::min(begin + kTileColumns, node.width);
      if (begin > 0) subtract(product);
      for (int32_t j = begin; j < product.end; ++j) {
        double* const own = column(node, j) + j;
        const int32_t count = node.height - j;
        for (int32_t k = begin; k < j; ++k) {
          subtract_multiple(own, column(node, k) + j, column(node, k)[j], count);
        }
        if (!(*own > 0)) return false;
        const double root = *own = std::sqrt(*own);
        for (int32_t i = 1; i < count; ++i) own[i] /= root;
      }
    }
    return true;
  }

  const Supernodes& shape_;
  Array memory_;
  double* elements_;
};

}  // namespace

std::unique_ptr<Factors> cholesky(const Supernodes& shape, std::span<const double> values,
                                  const ParallelFor& parallel_for) {
  auto factors = std::make_unique<Cholesky>(shape);
  return factors->factor(values, parallel_for) ? std::move(factors) : nullptr;
}

}  // namespace adjoin::sparse
