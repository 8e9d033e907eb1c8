// The schedule of scatters, which uses no atomics.
#include <algorithm>
#include <vector>

#include "backends/gpu/regions.hpp"
#include "backends/gpu/threads.hpp"
#include "compiler/region_emitter.hpp"

namespace adjoin::gpu {
namespace {

using compiler::Point;
using compiler::Region;
using compiler::Term;
using kernel::Builder;
using kernel::Expr;
using kernel::Index;
using kernel::Position;

/// A scatter's thread reads every index of its row, which must be worth some updates.
constexpr int64_t kUpdatesPerOwner = 8;
/// With more, reading the indices over and over takes longer than the waits that it saves.
constexpr int64_t kThreadsPerProcessor = 256;

}  // namespace

void emit_scatter(Builder& builder, Region region, const Target& target) {
  const Shape outer(region.extents.begin(), region.extents.end() - 1);
  const int64_t rows = element_count(outer);
  const int64_t length = region.extents.back();
  // An odd number spreads targets that are a power of two apart.
  const int64_t owners =
      std::min(kThreadsPerProcessor * target.processors / rows, length / kUpdatesPerOwner) | 1;

  const compiler::Store store = region.stores.front();
  const int fastest = smoothest_axis(region, region.row_axis());
  // Where neighbouring threads write neighbouring elements, they own them together.
  const int64_t run = !outer.empty() && store.index.stride(fastest) == 1 ? outer[fastest] : 1;
  const std::vector<int> terms = compiler::terms_of(store);
  const auto owner_term = static_cast<int>(region.terms.size());
  region.terms.push_back({.kind = Term::Kind::Coordinate,
                          .dtype = DType::I32,
                          .operands = {terms.begin() + 1, terms.end()},
                          .index = (store.index / run) % owners});

  const Share share(builder, thread_among(builder, rows * owners), rows * owners);
  const Expr owner = convert(builder.value(share.item / rows), DType::I32);
  Position position = position_in(outer, fastest, share.item % rows);
  position.emplace_back(0);
  builder.when(share.is_real, [&] {
    builder.loop(0, length, [&](const Index& column) {
      position.back() = column;
      Point point(region, builder, position);
      builder.when(equal(point.value(owner_term), owner), [&] { point.store(store); });
    });
  });
}

}  // namespace adjoin::gpu
