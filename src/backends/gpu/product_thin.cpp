// Here the small operand is [rows, depth] and the large one [columns, depth], whichever is the
// left. A team of threads shares a few columns, and splits their depth into runs.
#include "backends/gpu/product_thin.hpp"

#include <vector>

#include "backends/gpu/quantized.hpp"
#include "backends/gpu/regions.hpp"
#include "backends/gpu/staging.hpp"
#include "backends/gpu/threads.hpp"
#include "compiler/region_emitter.hpp"
#include "ops/primitives.hpp"
#include "ops/quantized_product.hpp"

namespace adjoin::gpu {
namespace {

using compiler::StridedView;
using kernel::Builder;
using kernel::Expr;
using kernel::Index;
using kernel::Variable;

constexpr int64_t kMostThinRows = 8;
/// A shallower product has too little for a team to share.
constexpr int64_t kLeastDepth = 32;
/// A deeper one needs columns enough to give most processors some.
constexpr int64_t kDeepestOnFew = 16384;
/// With more rows and a larger operand than these, arithmetic takes longer than matrix tiles would.
constexpr int64_t kMostRowsBesideTiles = 4;
constexpr int64_t kMostLatentElements = 1 << 22;
/// How many loads of the large operand a thread has in flight: for one column, and for all.
constexpr int64_t kMostSteps = 8;
constexpr int64_t kMostLoads = 12;
/// Columns that share a thread's loads of the small operand.
constexpr int kMostSharingColumns = 4;
/// Neighbouring threads that read one stretch of memory, where that runs across the columns.
constexpr int kMostNeighbours = 8;
/// The loads of quantised words that such neighbours have in flight together.
constexpr int kMostWordsOfNeighbours = 128;
constexpr int kMostSums = 32;

struct Factors {
  StridedView small;
  /// Unless there is a format.
  StridedView large;
  int64_t columns = 0;
  const BlockFormat* format = nullptr;
  bool is_swapped = false;

  Shape batch() const { return {small.type.shape.begin(), small.type.shape.end() - 2}; }
  int64_t rows() const { return small.type.shape.end()[-2]; }
  int64_t depth() const { return small.type.shape.back(); }
};

Factors factors_of(const compiler::Fusion& fusion) {
  const StridedView& left = fusion.operands[0];
  const int64_t rows = fusion.region.extents.end()[-2];
  const int64_t columns = fusion.region.extents.back();
  if (fusion.anchor == &compiler::kPanelDot) {
    return {left, {}, columns, &format_of(fusion.attributes.dtype("format"))};
  }
  const StridedView right = transposed(fusion.operands[1]);
  return rows <= columns ? Factors{left, right, columns}
                         : Factors{right, left, rows, nullptr, true};
}

struct Tiling {
  int threads = 1;
  /// The threads of a team, which are `spacing` apart. Other teams' threads lie between them.
  int members = 1;
  int spacing = 1;
  /// Of a team. The rows are a power of two, and so may be more than there are.
  int rows = 1;
  int columns = 1;
  /// Whether a load takes all of the team's columns at one depth, and not a run of one column.
  bool is_across = false;
  int run = 1;
  /// How many runs a thread takes in one round of its loop.
  int64_t steps = 1;

  int sums() const { return rows * columns; }
  int teams() const { return threads / members; }
  /// How many members of a team share a subgroup.
  int near_members(const Target& target) const {
    return std::min(members, target.subgroup_threads / spacing);
  }

  void join_teams() {
    spacing /= 2;
    members *= 2;
  }
};

int64_t tasks_of(const Factors& factors, const Tiling& tiling) {
  return element_count(factors.batch()) *
         divide_up(factors.columns, int64_t{tiling.teams()} * tiling.columns);
}

void tile_along_depth(const Factors& factors, const Target& target, Tiling& tiling) {
  if (factors.large.strides.back() == 1) {
    tiling.run = lanes_dividing(factors.depth(), target.widest_load(factors.large.type.dtype));
  }
  const int64_t runs = factors.depth() / tiling.run;
  tiling.members = power_of_two_covering(runs / 2, tiling.rows, target.subgroup_threads);
  while (divide_up(runs, tiling.members) > kMostSteps && tiling.members < tiling.threads) {
    tiling.members *= 2;
  }
  if (target.compiles_slowly) return;

  while (tasks_of(factors, tiling) >= 2 * target.processors &&
         tiling.columns < kMostSharingColumns &&
         2 * tiling.sums() <= std::min(tiling.members, kMostSums)) {
    tiling.columns *= 2;
  }
}

void tile_across_columns(const Factors& factors, const Target& target, Tiling& tiling) {
  tiling.is_across = true;
  tiling.columns = lanes_dividing(
      factors.columns,
      std::min(target.widest_load(factors.large.type.dtype), kMostSums / tiling.rows));
  tiling.spacing = std::min(kMostNeighbours, tiling.threads / tiling.sums());
  tiling.members = tiling.threads / tiling.spacing;
  while (tiling.spacing > 2 && tasks_of(factors, tiling) < target.processors) tiling.join_teams();
}

/// A run is as long as a small block, so that the work on its scale is shared.
void tile_panels(const Factors& factors, const Target& target, Tiling& tiling) {
  tiling.is_across = true;
  tiling.spacing = kMostNeighbours;
  tiling.members = tiling.threads / tiling.spacing;
  tiling.run = target.compiles_slowly ? 4 : ops::kSpan;
  if (target.compiles_slowly) return;
  // Narrow codes for one row need more threads along the depth, to have as many bytes in flight.
  if (tiling.rows == 1 && factors.format->codes.bits() < 8 &&
      factors.depth() / tiling.run >= 2 * tiling.members) {
    tiling.join_teams();
  }
  while (tiling.columns < target.lanes(DType::U32) &&
         2 * tiling.sums() <= std::min(tiling.members, kMostSums) &&
         tasks_of(factors, tiling) >= 3 * target.processors) {
    tiling.columns *= 2;
  }
}

int64_t most_steps(const Factors& factors, const Tiling& tiling) {
  if (factors.format == nullptr) return kMostLoads / (tiling.is_across ? 1 : tiling.columns);
  // The larger blocks spread a run over a word for each four elements.
  const int words = std::min(factors.format->words(), tiling.run / 4);
  return kMostWordsOfNeighbours / (words * tiling.spacing * tiling.rows);
}

Tiling choose_tiling(const Factors& factors, const Target& target) {
  Tiling tiling{.threads = target.compiles_slowly ? kUsualThreads : target.workgroup_threads,
                .rows = power_of_two_covering(factors.rows(), 1, kMostThinRows)};
  if (factors.format != nullptr) {
    tile_panels(factors, target, tiling);
  } else if (factors.large.strides.end()[-2] == 1 && factors.large.strides.back() != 1) {
    tile_across_columns(factors, target, tiling);
  } else {
    tile_along_depth(factors, target, tiling);
  }
  // Half of the shared memory is for the subgroups' sums, and the rest for a prologue.
  const int64_t sum_bytes = size_bytes(arithmetic_dtype(factors.small.type.dtype)) * tiling.sums();
  while (tiling.spacing > 1 &&
         2 * sum_bytes * tiling.threads / tiling.near_members(target) > target.shared_bytes) {
    tiling.join_teams();
  }
  const int64_t steps = divide_up(factors.depth() / tiling.run, tiling.members);
  const int64_t most = std::clamp<int64_t>(most_steps(factors, tiling), 1, kMostSteps);
  tiling.steps = target.compiles_slowly ? 1 : divide_up(steps, divide_up(steps, most));
  return tiling;
}

class ThinEmitter {
 public:
  ThinEmitter(Builder& builder, const compiler::Fusion& fusion, const Target& target)
      : builder_(builder),
        fusion_(fusion),
        target_(target),
        factors_(factors_of(fusion)),
        tiling_(choose_tiling(factors_, target)),
        dtype_(arithmetic_dtype(factors_.small.type.dtype)),
        near_members_(tiling_.near_members(target)),
        task_(builder.tasks(tasks_of(factors_, tiling_))),
        thread_(builder.threads(tiling_.threads)),
        member_(thread_ / tiling_.spacing % tiling_.members),
        team_(tiling_.is_across ? thread_ % tiling_.spacing : thread_ / tiling_.members) {
    const int64_t block = int64_t{tiling_.teams()} * tiling_.columns;
    Shape grid = factors_.batch();
    grid.push_back(divide_up(factors_.columns, block));
    batch_ = kernel::unflatten(task_, grid);
    first_column_ = batch_.back() * block;
    batch_.pop_back();
  }

  void emit() {
    // Each thread ends with at most one element of the result. Its epilogue starts loading now.
    const bool ends_in_registers =
        near_members_ == tiling_.members && tiling_.sums() <= tiling_.members;
    const int copies = ends_in_registers ? tiling_.members / tiling_.sums() : 1;
    const Share output(builder_,
                       ends_in_registers ? (team_ * tiling_.sums()) + (member_ / copies) : thread_,
                       int64_t{tiling_.teams()} * tiling_.sums());
    const Share row(builder_, output.item % tiling_.rows, factors_.rows());
    const Share column(builder_, first_column_ + (output.item / tiling_.rows), factors_.columns);
    compiler::Point point(
        fusion_.region, builder_,
        factors_.is_swapped ? at(column.item, row.item) : at(row.item, column.item));
    start_loads(fusion_.region, point);

    if (fusion_.prologue) emit_prologue(builder_, fusion_, task_, thread_, target_);
    const std::vector<Expr> sums = combined_in_subgroup(multiply());
    point.define_anchor(ends_in_registers ? sums.front() : combined_in_team(sums, output.item));
    builder_.when(
        output.is_real & row.is_real & column.is_real & builder_.inside(member_ % copies, 1),
        [&] { point.store_all(); });
  }

 private:
  kernel::Position at(const Index& row, const Index& column) const {
    kernel::Position position = batch_;
    position.insert(position.end(), {row, column});
    return position;
  }

  Expr load(const StridedView& view, const Index& line, const Index& depth) const {
    return converted(builder_.load(view.buffer, view.at(at(line, depth))), dtype_);
  }

  Index depths_of(const Index& run) const {
    return (run * tiling_.run) + builder_.lanes(tiling_.run);
  }

  /// Which of all the teams' groups of columns is this one's.
  Index group() const { return (first_column_ / tiling_.columns) + team_; }

  /// A run of one of the team's columns.
  Expr large_run(int column, const Index& run) const {
    if (tiling_.is_across) {
      const Share vector(builder_, group(), factors_.columns / tiling_.columns);
      const Index columns = (vector.item * tiling_.columns) + builder_.lanes(tiling_.columns);
      return extract(load(factors_.large, columns, run), column);
    }
    const Share line(builder_, (group() * tiling_.columns) + column, factors_.columns);
    return splat(load(factors_.large, line.item, depths_of(run)), tiling_.run);
  }

  /// For each of the team's columns, `sums` plus the product of a run with the same run of `row`.
  void add_run(int64_t row, const Index& run, std::vector<Expr>& sums) const {
    const Expr small = splat(load(factors_.small, row, depths_of(run)), tiling_.run);
    if (factors_.format == nullptr) {
      for (int i = 0; i < tiling_.columns; ++i) {
        sums[i] = add_products(small, large_run(i, run), sums[i]);
      }
      return;
    }
    const int length = std::min(factors_.format->group, tiling_.run);
    for (int first = 0; first < tiling_.run; first += length) {
      const Expr product = product_with_group(small, run, first, length);
      for (int i = 0; i < tiling_.columns; ++i) sums[i] = sums[i] + extract(product, i);
    }
  }

  /// Over `length` elements of a run from `first` on, which share a scale. A lane for each column.
  Expr product_with_group(Expr small, const Index& run, int first, int length) const {
    const auto quad_at = [&](int element) {
      return WeightQuad(builder_, fusion_, ((run * tiling_.run) + element) / 4, group(),
                        tiling_.columns);
    };
    const bool scales_last = !factors_.format->has_minimum;
    Expr sum = builder_.constant({dtype_}, 0);
    for (int element = first; element < first + length; element += 4) {
      const WeightQuad quad = quad_at(element);
      for (int i = 0; i < 4; ++i) {
        sum = fma(extract(small, element + i), scales_last ? quad.number(i) : quad.weight(i), sum);
      }
    }
    return scales_last ? sum * quad_at(first).scale() : sum;
  }

  /// This thread's part of its team's sums, by column and then by row.
  std::vector<Expr> multiply() {
    std::vector<Variable> sums;
    for (int i = 0; i < tiling_.sums(); ++i) sums.emplace_back(builder_.constant({dtype_}, 0));
    const auto add_row = [&](int64_t row, const Share& run) {
      const auto sum = [&](int column) { return sums[(column * tiling_.rows) + row]; };
      std::vector<Expr> added;
      for (int i = 0; i < tiling_.columns; ++i) added.push_back(sum(i).get());
      add_run(row, run.item, added);
      for (int i = 0; i < tiling_.columns; ++i)
        sum(i).set(select(run.is_real, added[i], sum(i).get()));
    };
    const int64_t runs = factors_.depth() / tiling_.run;
    builder_.loop(0, divide_up(runs, tiling_.steps * tiling_.members), [&](const Index& round) {
      for (int64_t step = 0; step < tiling_.steps; ++step) {
        const Share run(builder_, (((round * tiling_.steps) + step) * tiling_.members) + member_,
                        runs);
        for (int64_t row = 0; row < factors_.rows(); ++row) add_row(row, run);
      }
    });
    std::vector<Expr> values;
    for (const Variable& sum : sums) values.push_back(sum.get());
    return values;
  }

  /// Adds up the sums of the members that share a subgroup. While a thread has several, it hands
  /// half of them over at each exchange, so its place among those members says which it keeps.
  std::vector<Expr> combined_in_subgroup(std::vector<Expr> sums) const {
    for (int distance = near_members_ / 2; distance > 0; distance /= 2) {
      const int mask = distance * tiling_.spacing;
      const std::size_t half = sums.size() / 2;
      if (half == 0) {
        sums[0] = sums[0] + subgroup_exchange(sums[0], mask);
        continue;
      }
      const Expr is_first = builder_.inside(member_ / distance % 2, 1);
      for (std::size_t i = 0; i < half; ++i) {
        sums[i] = select(is_first, sums[i], sums[half + i]) +
                  subgroup_exchange(select(is_first, sums[half + i], sums[i]), mask);
      }
      sums.resize(half);
    }
    return sums;
  }

  /// The total of the workgroup's sum number `output`, over the subgroups that have a part of it.
  Expr combined_in_team(const std::vector<Expr>& sums, const Index& output) const {
    const int parts = tiling_.members / near_members_;
    const int64_t outputs = int64_t{tiling_.teams()} * tiling_.sums();
    const int shared = builder_.allocate(kernel::Buffer::Space::Shared, dtype_, parts * outputs);
    const int copies = std::max(near_members_ / tiling_.sums(), 1);
    const Index first = (member_ / near_members_ * outputs) + (team_ * tiling_.sums()) +
                        (member_ % near_members_ / copies * std::ssize(sums));
    builder_.when(builder_.inside(member_ % copies, 1), [&] {
      for (int64_t i = 0; i < std::ssize(sums); ++i) builder_.store(shared, first + i, sums[i]);
    });
    builder_.barrier();
    return reduce_lanes(builder_.load(shared, output + (builder_.lanes(parts) * outputs)), sum_of);
  }

  Builder& builder_;
  const compiler::Fusion& fusion_;
  const Target& target_;
  Factors factors_;
  Tiling tiling_;
  DType dtype_;
  int near_members_;
  Index task_;
  Index thread_;
  Index member_;
  Index team_;
  kernel::Position batch_;
  Index first_column_;
};

}  // namespace

std::optional<ThinProduct> as_thin_product(const compiler::Fusion& fusion, const Target& target) {
  if (fusion.anchor != &ops::kDot && fusion.anchor != &compiler::kPanelDot) return std::nullopt;
  const Factors factors = factors_of(fusion);
  if (factors.rows() > kMostThinRows || factors.depth() < kLeastDepth) return std::nullopt;
  const DType dtype = factors.small.type.dtype;
  if (factors.rows() > kMostRowsBesideTiles &&
      factors.columns * factors.depth() > kMostLatentElements &&
      factors.large.type.dtype == dtype && target.tile(dtype).exists()) {
    return std::nullopt;
  }
  const int64_t tasks = tasks_of(factors, choose_tiling(factors, target));
  if (factors.depth() > kDeepestOnFew && 2 * tasks < target.processors) return std::nullopt;
  return ThinProduct{factors.is_swapped ? 1U : 0U, tasks};
}

void emit_thin_product(Builder& builder, const compiler::Fusion& fusion, const Target& target) {
  ThinEmitter(builder, fusion, target).emit();
}

}  // namespace adjoin::gpu
