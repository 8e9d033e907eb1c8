#include "compiler/sparse_rows.hpp"

#include <utility>

#include "compiler/elementwise.hpp"
#include "compiler/region_emitter.hpp"
#include "ops/halves.hpp"

namespace adjoin::compiler {
namespace {

using kernel::Builder;
using kernel::Expr;
using Types = std::span<const TensorType>;

// The positions of the operands.
constexpr std::size_t kColumns = 0;
constexpr std::size_t kRowStarts = 1;
constexpr std::size_t kLeft = 2;
constexpr std::size_t kRight = 3;

std::vector<TensorType> infer_product(const ir::OpDef& /*op*/, Types operands,
                                      const ir::Attributes& /*attributes*/) {
  TensorType result = operands[kRight];
  result.shape[1] = operands[kRowStarts].shape[1] - 1;
  return {result};
}

std::vector<TensorType> infer_form(const ir::OpDef& /*op*/, Types operands,
                                   const ir::Attributes& /*attributes*/) {
  const TensorType& x = operands[kRight];
  return {x, {{divide_up(x.shape[1], kRowsPerForm)}, x.dtype}};
}

std::vector<TensorType> infer_sample(const ir::OpDef& /*op*/, Types operands,
                                     const ir::Attributes& /*attributes*/) {
  return {{{operands[kRight].shape[0], operands[kColumns].shape[1]}, operands[kRight].dtype}};
}

Expr multiply_add(Expr a, Expr b, Expr total) {
  return is_float(total.dtype()) ? fma(a, b, total) : total + (a * b);
}

}  // namespace

constexpr ir::OpDef kSparseProduct{.name = "sparse_product", .infer = infer_product};
constexpr ir::OpDef kSparseDiagonalProduct{.name = "sparse_diagonal_product",
                                           .infer = infer_product};
constexpr ir::OpDef kSparseForm{.name = "sparse_form", .infer = infer_form};
constexpr ir::OpDef kSparseSample{.name = "sparse_sample", .infer = infer_sample};

SparseSizes::SparseSizes(const Fusion& fusion)
    : batch(fusion.operands[kRight].type.shape[0]),
      rows(fusion.operands[kRowStarts].type.shape[1] - 1),
      entries(fusion.operands[kColumns].type.shape[1]),
      width(fusion.operands[kRight].type.shape[2]),
      usual_length((entries + (rows / 2)) / rows),
      dtype(ops::working_dtype(fusion.operands[kRight].type.dtype)) {}

SparseRow::SparseRow(Builder& builder, const Fusion& fusion, Index member, Index row)
    : builder_(&builder),
      fusion_(&fusion),
      sizes_(fusion),
      member_(std::move(member)),
      row_(std::move(row)),
      begin_(builder.index(load(kRowStarts, {row_}), {0, sizes_.entries})),
      end_(builder.index(load(kRowStarts, {row_ + 1}), {0, sizes_.entries})) {}

Expr SparseRow::load(std::size_t operand, Position position) const {
  const StridedView& view = fusion_->operands[operand];
  // A pattern that the batch shares has a stride of 0 along it.
  position.insert(position.begin(), member_);
  return widen(builder_->load(view.buffer, view.at(position)));
}

Index SparseRow::column(const Index& entry) const {
  return builder_->index(load(kColumns, {entry}), {0, fusion_->operands[kRight].type.shape[1] - 1});
}

void SparseRow::for_entries(const Index& first, int64_t step,
                            const std::function<void(const Index&)>& body) const {
  if (step == 1) return builder_->loop(first, end_, body);
  builder_->loop(0, (end_ - first + (step - 1)) / step,
                 [&](const Index& turn) { body(first + (turn * step)); });
}

Expr SparseRow::add_term(Expr total, const Index& entry, const Index& across) const {
  const Expr sum = multiply_add(load(kLeft, {entry}), load(kRight, {column(entry), across}), total);
  if (fusion_->anchor != &kSparseDiagonalProduct) return sum;
  return select(equal(builder_->value(column(entry)), builder_->value(row_)), sum, total);
}

Expr SparseRow::own_element() const { return load(kRight, {row_, 0}); }

void SparseRow::sample(const Index& entry, int lanes) const {
  const Index other = column(entry);
  const auto add = [&](Expr total, const Index& across) {
    return multiply_add(load(kLeft, {row_, across}), load(kRight, {other, across}), total);
  };
  if (sizes_.width < lanes) lanes = 1;
  const kernel::Variable totals(builder_->constant({sizes_.dtype, lanes}, 0));
  builder_->loop(0, sizes_.width / lanes, [&](const Index& vector) {
    totals.set(add(totals.get(), (vector * lanes) + builder_->lanes(lanes)));
  });
  Expr total = reduce_lanes(totals.get(), [](Expr a, Expr b) { return a + b; });
  for (int64_t across = round_down(sizes_.width, lanes); across < sizes_.width; ++across) {
    total = add(total, across);
  }
  emit_epilogue(*builder_, fusion_->region, {member_, entry}, total);
}

}  // namespace adjoin::compiler
