#include "backends/gpu/staging.hpp"

#include <array>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "backends/gpu/quantized.hpp"
#include "backends/gpu/threads.hpp"
#include "compiler/elementwise.hpp"
#include "ops/primitives.hpp"

namespace adjoin::gpu {

using kernel::Builder;
using kernel::Expr;
using kernel::Index;
using Role = kernel::Tile::Role;

Expr converted(Expr x, DType dtype) {
  return x.dtype() == dtype ? x : compiler::emit_elementwise(ops::kConvert, std::array{x}, dtype);
}

compiler::StridedView transposed(compiler::StridedView view) {
  std::swap(view.type.shape.end()[-2], view.type.shape.back());
  std::swap(view.strides.end()[-2], view.strides.back());
  return view;
}

bool is_column_major(const compiler::StridedView& view) {
  const int64_t down = std::abs(view.strides[view.strides.size() - 2]);
  const int64_t across = std::abs(view.strides.back());
  return down != 0 && (across == 0 || down < across);
}

std::optional<kernel::Matrices> as_matrices(const compiler::StridedView& view) {
  using kernel::Matrices;
  const Shape& shape = view.type.shape;
  const std::size_t rows = shape.size() - 2;
  const std::size_t columns = shape.size() - 1;
  const auto lines_along = [&](std::size_t along, std::size_t across) -> std::optional<Matrices> {
    const int64_t pitch = shape[across] == 1 ? shape[along] : view.strides[across];
    if (shape[along] > 1 && view.strides[along] != 1) return std::nullopt;
    if (pitch < shape[along] || pitch > std::numeric_limits<std::int32_t>::max())
      return std::nullopt;
    return Matrices{view.buffer, view.offset, along == rows, shape[along], shape[across], pitch};
  };
  std::optional<Matrices> matrices = lines_along(columns, rows);
  if (!matrices) matrices = lines_along(rows, columns);
  if (!matrices) return std::nullopt;

  for (std::size_t axis = rows; axis-- > 0;) {
    if (shape[axis] == 1) continue;
    const int64_t stride = view.strides[axis];
    if (matrices->batch == 1) matrices->batch_stride = stride;
    if (stride < 0 || stride != matrices->batch * matrices->batch_stride) return std::nullopt;
    matrices->batch *= shape[axis];
  }
  return matrices;
}

int64_t BlockLayout::pitch() const {
  const int64_t unit = pitch_unit_bytes / size_bytes(dtype);
  return (divide_up(is_column_major ? rows : columns, unit) | 1) * unit;
}

SharedBlock::SharedBlock(Builder& builder, const BlockLayout& layout, int64_t copies)
    : builder_(&builder),
      layout_(layout),
      buffer_(builder.allocate(kernel::Buffer::Space::Shared, layout.dtype,
                               copies * layout.elements())) {}

Index SharedBlock::at(const Index& row, const Index& column, const Index& copy) const {
  const int64_t pitch = layout_.pitch();
  return (copy * layout_.elements()) +
         (layout_.is_column_major ? (column * pitch) + row : (row * pitch) + column);
}

Expr SharedBlock::load(const Index& row, const Index& column, const Index& copy) const {
  return builder_->load(buffer_, at(row, column, copy));
}

void SharedBlock::store(const Index& row, const Index& column, Expr value,
                        const Index& copy) const {
  builder_->store(buffer_, at(row, column, copy), converted(value, layout_.dtype));
}

Expr SharedBlock::load_tile(Role role, TileShape shape, const Index& row,
                            const Index& column) const {
  const bool is_left = role == Role::Left;
  const kernel::Type type =
      kernel::tile_type(layout_.dtype, role, is_left ? shape.rows : shape.depth,
                        is_left ? shape.depth : shape.columns);
  return kernel::load_tile(*builder_, type, buffer_, at(row, column, 0), layout_.pitch(),
                           layout_.is_column_major);
}

void SharedBlock::store_tile(const Index& row, const Index& column, Expr sum,
                             const Index& copy) const {
  kernel::store_tile(buffer_, at(row, column, copy), layout_.pitch(), sum);
}

Expr zero_tile(Builder& builder, TileShape shape) {
  return builder.constant(kernel::tile_type(DType::F32, Role::Sum, shape.rows, shape.columns), 0);
}

Transfer::Transfer(Builder& builder, const Source& source, const Index& first_row,
                   const Index& first_column, const SharedBlock& block, const Index& thread,
                   const Target& target)
    : block_(&block) {
  const compiler::StridedView& view = *source.view;
  const std::size_t rows_axis = source.batch.size();
  const std::array first = {first_row, first_column};
  const std::array extents = {block.layout().rows, block.layout().columns};
  // Neighbouring threads take neighbouring vectors of the operand's own lines.
  const std::size_t along = is_column_major(view) ? 0 : 1;
  const std::size_t across = 1 - along;
  const int64_t length = view.type.shape[rows_axis + along];
  const int widest = target.widest_load(view.type.dtype);
  const int lanes = lanes_dividing(std::gcd(length, extents[along]),
                                   std::abs(view.strides[rows_axis + along]) == 1 ? widest : 1);
  const int64_t line_vectors = extents[along] / lanes;
  const int64_t vectors = extents[across] * line_vectors;

  for (int64_t taken = 0; taken < vectors; taken += thread.range().high + 1) {
    const Share share(builder, thread + taken, vectors);
    std::array<Index, 2> local;
    local[across] = share.item / line_vectors;
    local[along] = (share.item % line_vectors) * lanes;
    const Share line(builder, first[across] + local[across], view.type.shape[rows_axis + across]);
    const Share vector(builder, (first[along] + local[along]) / lanes, length / lanes);
    local[along] = local[along] + builder.lanes(lanes);

    kernel::Position position = source.batch;
    position.resize(rows_axis + 2);
    position[rows_axis + across] = line.item;
    position[rows_axis + along] = (vector.item * lanes) + builder.lanes(lanes);
    const bool sums_lines = (source.summed == Summed::Rows) == (across == 0);
    pieces_.push_back({local[0], local[1], builder.load(view.buffer, view.at(position)),
                       sums_lines ? line.is_real : vector.is_real, share.is_real});
  }
}

Transfer::Transfer(Builder& builder, const compiler::Fusion& product, const Index& first_row,
                   const Index& first_column, const SharedBlock& block, const Index& thread,
                   const Target& target)
    : block_(&block) {
  const int64_t threads = thread.range().high + 1;
  const int64_t quads = block.layout().rows / 4;
  const int64_t columns = block.layout().columns;
  const int lanes = power_of_two_covering(quads * columns / threads, 1, target.lanes(DType::U32));
  const int64_t row_vectors = columns / lanes;
  for (int64_t taken = 0; taken < quads * row_vectors; taken += threads) {
    const Share share(builder, thread + taken, quads * row_vectors);
    const Index row = share.item / row_vectors * 4;
    const Index column = share.item % row_vectors * lanes;
    const Share quad(builder, (first_row + row) / 4, product.operands[0].type.shape.back() / 4);
    const Share vector(builder, (first_column + column) / lanes,
                       divide_up(product.region.extents.back(), lanes));
    const WeightQuad weights(builder, product, quad.item, vector.item, lanes);
    for (int i = 0; i < 4; ++i) {
      pieces_.push_back(
          {row + i, column + builder.lanes(lanes), weights.weight(i), quad.is_real, share.is_real});
    }
  }
}

void Transfer::finish() const {
  for (const Piece& piece : pieces_) {
    piece.value.builder().when(piece.is_in_block, [&] {
      block_->store(piece.row, piece.column, select(piece.is_in_matrix, piece.value, 0.0));
    });
  }
}

}  // namespace adjoin::gpu
