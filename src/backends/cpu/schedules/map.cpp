#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/schedules/regions.hpp"
#include "backends/cpu/schedules/witnesses.hpp"
#include "base/divisors.hpp"
#include "compiler/region_emitter.hpp"
#include "ops/primitives.hpp"

namespace adjoin::cpu {
namespace {

using compiler::Point;
using compiler::Term;

/// A body up to this size works on two registers at a time, which hides the latency of its chain of
/// instructions. A larger one has parallel work of its own, and no registers to spare.
constexpr int64_t kMostCostToPair = 64;
/// What `multiply_or_zero` costs beyond a multiplication.
constexpr int64_t kGuardInstructions = 5;
/// A smaller region does not repay the time to compile a second version.
constexpr int64_t kFewestToSpeculate = 1 << 12;
/// How many vectors are tried, checked and perhaps redone together.
constexpr int kVectorsPerBlock = 32;
constexpr int64_t kVectorsAhead = 16;

bool is_guarded_product(const Term& term) {
  return term.op == &ops::kMultiplyOrZero && (term.dtype == DType::F32 || term.dtype == DType::F64);
}

/// Whether guards take enough of the region's time to try without them first. A region that reads
/// what it writes could not try again.
bool is_worth_speculating(const Region& region) {
  for (const compiler::Store& store : region.stores) {
    for (const Term& term : region.terms) {
      if (term.kind == Term::Kind::Load && term.number == store.buffer) return false;
    }
  }
  const int64_t guards =
      std::count_if(region.terms.begin(), region.terms.end(), is_guarded_product);
  return guards > 1 && 8 * guards * kGuardInstructions > region.cost() &&
         element_count(region.extents) >= kFewestToSpeculate;
}

/// Makes the guarded products plain, and returns their terms.
std::vector<int> drop_guards(Region& region) {
  std::vector<int> products;
  for (int number = 0; number < region.terms.size(); ++number) {
    if (!is_guarded_product(region.terms[number])) continue;
    region.terms[number].op = &ops::kMultiply;
    products.push_back(number);
  }
  return products;
}

/// Stores the region's results at `point`, and returns the witnesses of its `products`.
std::vector<Expr> store_witnessed(const Region& region, Point& point,
                                  const std::vector<int>& products) {
  std::vector<Expr> values;
  std::vector<Expr> results;
  for (const int term : products) values.push_back(point.value(term));
  for (const compiler::Store& store : region.stores) results.push_back(point.value(store.term));
  point.store_all();
  return nan_witnesses(values, results);
}

/// A long chain of arithmetic keeps the processor from running far enough ahead by itself.
void prefetch_ahead(Builder& builder, const Region& region, Position position, int lanes) {
  const int64_t distance = kVectorsAhead * lanes;
  const Extent length = DynamicIndices(builder, region).extent(region.row_axis());
  if (position.size() > 1 && !length.is_dynamic() && length.value() < distance) {
    position.end()[-2] = position.end()[-2] + divide_up(distance, region.extents.back());
  } else {
    position.back() = position.back() + distance;
  }
  prefetch_streams(builder, region, position, position, lanes);
}

void store_vector(Builder& builder, const Region& region, const Position& first, int lanes) {
  emit_vector(builder, region, region.row_axis(), first, lanes,
              [&](const Region& version, const Position& at) {
                prefetch_ahead(builder, version, first, lanes);
                Point(version, builder, at).store_all();
              });
}

/// Tries the block of vectors at `first` without guards, and returns whether it is yet to be done.
Expr try_block(Builder& builder, const Region& region, const Position& first, int lanes) {
  const kernel::Variable is_pending(builder.constant({DType::Bool}, 1));
  const auto attempt = [&](Region version, Position at) {
    const std::vector<int> products = drop_guards(version);
    // A sum is NaN if any of its parts is, and costs one instruction a part.
    const kernel::Variable singles(builder.constant({DType::F32, lanes}, 0));
    const kernel::Variable doubles(builder.constant({DType::F64, lanes}, 0));
    builder.loop(0, kVectorsPerBlock, [&](const Index& vector) {
      Position start = first;
      start.back() = start.back() + (vector * lanes);
      prefetch_ahead(builder, version, start, lanes);
      at.back() = (vector * lanes) + builder.lanes(lanes);
      Point point(version, builder, at);
      for (const Expr witness : store_witnessed(version, point, products)) {
        const kernel::Variable& sum = witness.dtype() == DType::F32 ? singles : doubles;
        sum.set(sum.get() + witness);
      }
    });
    const Expr has_nan =
        not_equal(singles.get(), singles.get()) | not_equal(doubles.get(), doubles.get());
    is_pending.set(reduce_lanes(has_nan, [](Expr a, Expr b) { return a | b; }));
  };
  const int block = kVectorsPerBlock * lanes;
  builder.when(builder.inside(first.back(), region.extents.back() - block + 1),
               [&] { emit_interior(builder, region, region.row_axis(), first, block, attempt); });
  return is_pending.get();
}

/// If the region cuts a wide matrix into narrow panels, the same region over several panels at
/// once. It then loads a run of cache lines from each row of the matrix, and not just one.
std::optional<Region> with_panels_together(const Region& region) {
  constexpr int64_t kMostPanels = 8;
  const int axis = region.row_axis() - 2;
  if (axis < 0 || !region.fixed_spans.empty()) return std::nullopt;
  const int64_t width = region.extents.back();
  const bool cuts_panels = std::ranges::any_of(region.terms, [&](const Term& term) {
    return term.kind == Term::Kind::Load && term.index.stride(axis + 2) == 1 &&
           term.index.stride(axis) == width && term.index.stride(axis + 1) > width &&
           width * size_bytes(term.dtype) == kCacheLineBytes;
  });
  const int64_t panels = largest_divisor(region.extents[axis], kMostPanels);
  if (!cuts_panels || panels == 1) return std::nullopt;
  Shape extents = region.extents;
  extents[axis] /= panels;
  extents.back() *= panels;
  Position position = kernel::variables_over(extents);
  position[axis] = (position[axis] * panels) + (position.back() / width);
  position.back() = position.back() % width;
  return reindexed(region, std::move(extents), position);
}

}  // namespace

void schedule_map(Builder& builder, const Region& region, const Target& target) {
  if (const std::optional<Region> wider = with_panels_together(region)) {
    schedule_map(builder, *wider, target);
    return;
  }
  if (region.extents.empty()) {
    Point(region, builder, {}).store_all();
    return;
  }
  const DynamicIndices dynamic(builder, region);
  const Extent length = dynamic.extent(region.row_axis());
  const std::vector<Extent> lines = dynamic.extents(region.row_axis());
  const int narrow = register_lanes(region, region.row_axis(), target);
  const int lanes = region.cost() <= kMostCostToPair ? 2 * narrow : narrow;
  const int64_t per_task = positions_per_task(region, narrow);

  // A task takes several short lines, or one stretch of a long one.
  const Extent vectors = length / lanes;
  const bool speculates = !dynamic.is_dynamic() && vectors.value() >= 2 * kVectorsPerBlock &&
                          is_worth_speculating(region);
  const int64_t per_stretch = round_up(std::max<int64_t>(per_task / lanes, 1), kVectorsPerBlock);
  const Extent stretches = greater_of(divide_up(vectors, per_stretch), 1);
  const auto store_stretch = [&](const Index& item) {
    Position position = kernel::unflatten(item / stretches, lines);
    position.emplace_back();
    const auto store_vectors = [&](const Index& first, int64_t count) {
      builder.loop(first, builder.min(first + count, vectors.index()), [&](const Index& vector) {
        position.back() = vector * lanes;
        store_vector(builder, region, position, lanes);
      });
    };
    const Index first = (item % stretches) * per_stretch;
    if (speculates) {
      builder.loop(
          0, std::min(per_stretch / kVectorsPerBlock, divide_up(vectors.value(), kVectorsPerBlock)),
          [&](const Index& block) {
            const Index start = first + (block * kVectorsPerBlock);
            position.back() = start * lanes;
            builder.when(try_block(builder, region, position, lanes),
                         [&] { store_vectors(start, kVectorsPerBlock); });
          });
    } else {
      store_vectors(first, per_stretch);
    }
    if ((length % lanes).is_surely(0)) return;
    when_equal(builder, item % stretches, stretches - 1, [&] {
      const auto store_at = [&](const Index& start, int count) {
        position.back() = start;
        store_vector(builder, region, position, count);
      };
      // One more register's worth leaves fewer single positions.
      const bool halves = length.is_dynamic() && lanes > narrow;
      if (halves) {
        builder.loop((vectors * 2).index(), (length / narrow).index(),
                     [&](const Index& vector) { store_at(vector * narrow, narrow); });
      }
      for_the_rest(builder, length, halves ? narrow : lanes, store_at);
    });
  };
  parallel_loop(builder, product_of(lines) * stretches, Extent(per_task) / length, store_stretch);
}

}  // namespace adjoin::cpu
