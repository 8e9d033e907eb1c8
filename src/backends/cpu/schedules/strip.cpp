#include "backends/cpu/schedules/strip.hpp"

#include "backends/cpu/schedules/tile.hpp"
#include "compiler/region_emitter.hpp"

namespace adjoin::cpu {

Strip::Strip(Builder& builder, const Region& epilogue, DType dtype, int lanes,
             const Extent& block_panels, int64_t most_panels, int64_t rows)
    : builder_(builder),
      region_(epilogue),
      lanes_(lanes),
      block_panels_(block_panels),
      most_panels_(most_panels),
      buffer_(builder.allocate(kernel::Buffer::Space::Private, dtype, rows * most_panels * lanes)) {
}

Index Strip::slot(const Index& row, const Index& panel, int lanes) const {
  return (((row * most_panels_) + panel) * lanes_) + builder_.lanes(lanes);
}

Expr Strip::load(const Index& row, const Index& panel) const {
  return builder_.load(buffer_, slot(row, panel, lanes_));
}

void Strip::store(const Index& row, const Index& panel, Expr sums) const {
  builder_.store(buffer_, slot(row, panel, lanes_), sums);
}

void Strip::prefetch(const Position& batch, const Index& first_row, const Index& end_row,
                     const Index& block, const Index& panel) const {
  builder_.loop(first_row, end_row, [&](const Index& row) {
    const Position first = within(batch, {row, ((block * block_panels_) + panel) * lanes_});
    emit_interior(builder_, region_, region_.row_axis(), first, lanes_,
                  [&](const Region& version, const Position&) {
                    prefetch_streams(builder_, version, first, first, lanes_);
                  });
  });
}

void Strip::finish(const Position& batch, const Index& first_row, const Index& end_row,
                   const Index& block, const Index& strip_row) const {
  const int64_t columns = region_.extents.back();
  const Index first_panel = block * block_panels_;
  builder_.loop(first_row, end_row, [&](const Index& row) {
    const auto store_at = [&](const Index& panel, const Index& column, int lanes) {
      emit_vector(builder_, region_, region_.row_axis(), within(batch, {row, column}), lanes,
                  [&](const Region& version, const Position& at) {
                    const Index place = slot(strip_row + row - first_row, panel, lanes);
                    compiler::emit_epilogue(builder_, version, at, builder_.load(buffer_, place));
                  });
    };
    builder_.loop(
        0, builder_.min(block_panels_.index(), Index(columns / lanes_) - first_panel),
        [&](const Index& panel) { store_at(panel, (first_panel + panel) * lanes_, lanes_); });
    if (const int rest = static_cast<int>(columns % lanes_); rest > 0) {
      const Extent last_panel = columns / lanes_;
      when_equal(builder_, block, last_panel / block_panels_,
                 [&] { store_at((last_panel % block_panels_).index(), columns - rest, rest); });
    }
  });
}

}  // namespace adjoin::cpu
