#include "compiler/region_emitter.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <utility>

#include "base/fail.hpp"
#include "compiler/dynamic_indices.hpp"
#include "compiler/elementwise.hpp"
#include "kernel/math.hpp"
#include "ops/primitives.hpp"

namespace adjoin::compiler {

using kernel::Expr;

namespace {

/// Whether `term` is a value less the maximum of its own row, as in a softmax, and so not positive.
bool is_below_row_maximum(const Region& region, const Term& term) {
  if (term.kind != Term::Kind::Apply || term.op != &ops::kSubtract) return false;
  const Term& peak = region.terms[term.operands[1]];
  return peak.kind == Term::Kind::Reduce && peak.op == &ops::kMaximum &&
         peak.operands.front() == term.operands.front();
}

}  // namespace

Point::Point(const Region& region, kernel::Builder& builder, Position position)
    : region_(&region),
      builder_(&builder),
      position_(std::move(position)),
      values_(region.terms.size()) {}

Point Point::along_row(const Index& column) const {
  Point point = *this;
  point.position_.back() = column;
  const std::vector<bool> varying = region_->varying_along(region_->row_axis());
  for (std::size_t term = 0; term < varying.size(); ++term) {
    if (varying[term]) point.values_[term] = {};
  }
  return point;
}

Expr Point::value(int term) {
  if (!values_[term]) values_[term] = emit(region_->terms[term]);
  return values_[term];
}

void Point::define(int term, Expr value) { values_[term] = value; }

void Point::define_anchor(Expr value) {
  for (std::size_t term = 0; term < values_.size(); ++term) {
    if (region_->terms[term].kind == Term::Kind::Anchor) values_[term] = value;
  }
}

void Point::store(const Store& store) {
  // A buffer that is updated in place is loaded first, since later stores may need the old value.
  for (int term = 0; term < std::ssize(values_); ++term) {
    const Term& load = region_->terms[term];
    if (load.kind == Term::Kind::Load && load.number == store.buffer) value(term);
  }
  const Index offset = resolve(store.index, store.buffer);
  Expr result = value(store.term);
  if (store.accumulates) {
    result = emit_elementwise(ops::kAdd, std::array{builder_->load(store.buffer, offset), result},
                              result.dtype());
  }
  builder_->store(store.buffer, offset, result);
}

void Point::store_all() {
  for (const Store& each : region_->stores) store(each);
}

Index Point::variable(int id, kernel::Range range) {
  if (id < kFirstTermVariable) return position_[id];
  return builder_->index(value(id - kFirstTermVariable), range);
}

Index Point::resolve(const Index& index, int buffer) {
  const auto variables = [this](int id, kernel::Range range) { return variable(id, range); };
  return DynamicIndices(*builder_, *region_).resolve(index, buffer, variables);
}

Expr Point::emit(const Term& term) {
  ensure(term.kind != Term::Kind::Reduce && term.kind != Term::Kind::Anchor,
         "a schedule defines reductions and anchors before their use");
  const DynamicIndices dynamic(*builder_, *region_);
  std::vector<Expr> operands;
  for (const int operand : term.operands) {
    const Expr size =
        term.kind == Term::Kind::Apply ? dynamic.constant_operand(term, operands.size()) : Expr();
    operands.push_back(size ? size : value(operand));
    // Where a bounds test is decided, the branch that is not taken need not be emitted.
    if (term.op == &ops::kSelect && operands.size() == 1) {
      const kernel::Instruction condition = builder_->instruction(operands.front().id());
      if (condition.opcode == kernel::Opcode::Constant) {
        return value(term.operands[condition.immediate != 0 ? 1 : 2]);
      }
    }
  }
  switch (term.kind) {
    case Term::Kind::Constant:
      return builder_->constant_bits({term.dtype}, static_cast<std::uint64_t>(term.number));
    case Term::Kind::Coordinate: {
      const Expr coordinate = builder_->value(resolve(term.index));
      if (coordinate.dtype() == term.dtype) return coordinate;
      return emit_elementwise(ops::kConvert, std::array{coordinate}, term.dtype);
    }
    case Term::Kind::Inside:
      return dynamic.inside(term.index, term.number, std::bind_front(&Point::variable, this));
    case Term::Kind::Load: {
      const auto buffer = static_cast<int>(term.number);
      return builder_->load(buffer, resolve(term.index, buffer));
    }
    default:
      if (term.op->name == "exp" &&
          is_below_row_maximum(*region_, region_->terms[term.operands.front()])) {
        return kernel::exp_of_nonpositive(operands.front());
      }
      return emit_elementwise(*term.op, operands, term.dtype);
  }
}

Expr reduction_identity(kernel::Builder& builder, const Term& reduction) {
  const kernel::Type type{reduction.dtype};
  if (reduction.op == &ops::kAdd) return builder.constant(type, 0);
  const bool is_maximum = reduction.op == &ops::kMaximum;
  if (is_float(reduction.dtype)) {
    const double infinity = std::numeric_limits<double>::infinity();
    return builder.constant(type, is_maximum ? -infinity : infinity);
  }
  if (reduction.dtype == DType::Bool) return builder.constant(type, is_maximum ? 0 : 1);
  const std::uint64_t least = is_signed_integer(reduction.dtype)
                                  ? std::uint64_t{1} << ((8 * size_bytes(reduction.dtype)) - 1)
                                  : 0;
  return builder.constant_bits(type, is_maximum ? least : ~least);
}

Expr reduction_step(const Term& reduction, Expr a, Expr b) {
  return emit_elementwise(*reduction.op, std::array{a, b}, reduction.dtype);
}

void emit_epilogue(kernel::Builder& builder, const Region& region, const Position& position,
                   kernel::Expr result) {
  Point point(region, builder, position);
  point.define_anchor(result);
  point.store_all();
}

}  // namespace adjoin::compiler
