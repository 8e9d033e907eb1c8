#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "backends/cpu/schedules/regions.hpp"
#include "backends/cpu/schedules/square.hpp"
#include "compiler/region_emitter.hpp"

namespace adjoin::cpu {
namespace {

using compiler::Point;
using compiler::Term;

/// The side of a tile: a cache line of f32.
constexpr int kSide = 16;
/// Each operand that is turned takes a tile of the first-level cache.
constexpr std::size_t kMostTurned = 8;

/// The loads that jump along the last axis and are contiguous along `axis`.
std::vector<int> loads_along(const Region& region, int axis) {
  std::vector<int> loads;
  for (int number = 0; number < region.terms.size(); ++number) {
    const Term& term = region.terms[number];
    if (term.kind == Term::Kind::Load && term.operands.empty() && term.index.stride(axis) == 1 &&
        std::abs(term.index.stride(region.row_axis()).value_or(0)) >= kSide &&
        loads.size() < kMostTurned) {
      loads.push_back(number);
    }
  }
  return loads;
}

/// Fetches the line that a later tile will load in place of the one at `position`, whose `axis`
/// starts at `top`. Those lines are far apart, so the processor does not foresee them.
void prefetch_ahead(Builder& builder, const Term& load, Position position, int axis,
                    const Index& top) {
  constexpr int kTilesAhead = 2;
  const auto [low, high] = load.index.range();
  if ((high - low) * size_bytes(load.dtype) < kFewestStreamBytes) return;
  position[axis] = top;
  position.back() = position.back() + int64_t{kTilesAhead} * kSide;
  builder.prefetch(static_cast<int>(load.number),
                   load.index.substitute([&](int id, kernel::Range) { return position[id]; }));
}

}  // namespace

std::optional<int> transposed_axis(Builder& builder, const Region& region) {
  const auto fills_tile = [&](int axis) {
    return DynamicIndices(builder, region).extent(axis).least() >= kSide;
  };
  if (region.extents.size() < 2 || !fills_tile(region.row_axis())) return std::nullopt;
  for (int axis = region.row_axis() - 1; axis >= 0; --axis) {
    if (fills_tile(axis) && !loads_along(region, axis).empty()) return axis;
  }
  return std::nullopt;
}

void schedule_transposition(Builder& builder, const Region& region, int axis) {
  const int last = region.row_axis();
  const DynamicIndices dynamic(builder, region);
  std::vector<Extent> grid = dynamic.extents(last + 1);
  const Extent height = grid[axis];
  const Extent width = grid[last];
  std::vector<std::pair<int, int>> tiles;
  for (const int term : loads_along(region, axis)) {
    tiles.emplace_back(term, builder.allocate(kernel::Buffer::Space::Private,
                                              region.terms[term].dtype, int64_t{kSide} * kSide));
  }

  grid[axis] = divide_up(height, kSide);
  grid[last] = divide_up(width, kSide);
  const auto turn_tile = [&](const Index& item) {
    Position position = kernel::unflatten(item, grid);
    const Index top = position[axis] * kSide;
    const Index across = position[last];
    // The last tile reads from further up, so that it too reads whole vectors.
    const Index first_read = builder.min(top, (height - kSide).index());
    const auto turn = [&](const Index& left, int columns) {
      const Shape squares = {divide_up(columns, kSquareSide), kSide / kSquareSide};
      builder.loop(0, element_count(squares), [&](const Index& square) {
        const Position corner = kernel::unflatten(square, squares);
        const Index column = corner[0] * kSquareSide;
        const Index row = corner[1] * kSquareSide;
        const Index lane = builder.lanes(kSquareSide);
        position[axis] = first_read + row + lane;
        for (const auto& [term, tile] : tiles) {
          std::array<Expr, kSquareSide> vectors;
          for (int i = 0; i < kSquareSide; ++i) {
            position[last] = left + builder.min(column + i, columns - 1);
            if (!dynamic.is_dynamic())
              prefetch_ahead(builder, region.terms[term], position, axis, first_read);
            vectors[i] = Point(region, builder, position).value(term);
          }
          turn_square(vectors);
          for (int i = 0; i < kSquareSide; ++i) {
            builder.store(tile, ((row + i) * kSide) + column + lane, vectors[i]);
          }
        }
      });
      builder.loop(top, builder.min(top + kSide, height.index()), [&](const Index& row) {
        position[axis] = row;
        position[last] = left;
        const Index slot = ((row - first_read) * kSide) + builder.lanes(columns);
        emit_vector(builder, region, last, position, columns,
                    [&](const Region& version, const Position& at) {
                      Point point(version, builder, at);
                      for (const auto& [term, tile] : tiles)
                        point.define(term, builder.load(tile, slot));
                      point.store_all();
                    });
      });
    };
    builder.when(inside(builder, across, width / kSide), [&] { turn(across * kSide, kSide); });
    if ((width % kSide).is_surely(0)) return;
    when_equal(builder, across, width / kSide, [&] { for_the_rest(builder, width, kSide, turn); });
  };
  parallel_loop(builder, product_of(grid), positions_per_task(region, 2) / kSide / kSide,
                turn_tile);
}

}  // namespace adjoin::cpu
