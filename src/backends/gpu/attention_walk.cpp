#include "backends/gpu/attention_walk.hpp"

#include <limits>
#include <numbers>

#include "compiler/region_emitter.hpp"
#include "kernel/math.hpp"

namespace adjoin::gpu {
namespace {

using compiler::StridedView;
using kernel::Expr;
using kernel::Index;
using kernel::Variable;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

kernel::Position place_of_task(kernel::Builder& builder, const compiler::Fusion& fusion,
                               const WalkShape& shape) {
  const Shape& q = fusion.operands[0].type.shape;
  const int64_t queries = fusion.operands[shape.is_transposed ? 2 : 0].type.shape[2];
  const Shape grid = {q[0], q[1], divide_up(queries, shape.queries)};
  return kernel::unflatten(builder.tasks(element_count(grid)), grid);
}

}  // namespace

Expr shift_for(Expr peak) { return select(equal(peak, kMinusInfinity), 0.0, peak); }

std::array<Expr, 2> split_weight(Expr weight, DType half) {
  const double shortfall = half == DType::F16 ? 0x1p-10 : 0x1p-7;
  const Expr leading = converted(weight * (1 - shortfall), half);
  return {leading, converted(weight - converted(leading, DType::F32), half)};
}

AttentionWalk::AttentionWalk(kernel::Builder& builder, const compiler::Fusion& fusion,
                             const WalkShape& shape)
    : AttentionWalk(builder, fusion, shape, place_of_task(builder, fusion, shape)) {}

AttentionWalk::AttentionWalk(kernel::Builder& builder, const compiler::Fusion& fusion,
                             const WalkShape& shape, const kernel::Position& place)
    : builder_(builder),
      fusion_(fusion),
      shape_(shape),
      dtype_(arithmetic_dtype(fusion.operands[0].type.dtype)),
      query_count_(fusion.operands[shape.is_transposed ? 2 : 0].type.shape[2]),
      key_count_(fusion.operands[shape.is_transposed ? 0 : 2].type.shape[2]),
      before_(fusion.attributes.integer(shape.is_transposed ? "after" : "before")),
      after_(fusion.attributes.integer(shape.is_transposed ? "before" : "after")),
      thread_(builder.threads(shape.threads)) {
  batch_ = place[0];
  head_ = place[1];
  first_query_ = place[2] * shape.queries;
  position_count_ = query_count_;
  if (fusion.attributes.integer("has_offset") != 0) {
    const StridedView& view = fusion.operands.back();
    offset_ = builder.index(builder.load(view.buffer, view.at({batch_, 0, 0, 0})), {0, key_count_});
    position_count_ += key_count_;
  }
}

kernel::Position AttentionWalk::head_in(const StridedView& operand) const {
  return {batch_, head_ / (fusion_.operands[0].type.shape[1] / operand.type.shape[1])};
}

Expr AttentionWalk::load(const StridedView& operand, const Index& row, const Index& column) const {
  kernel::Position position = head_in(operand);
  position.insert(position.end(), {row, column});
  const Expr value = builder_.load(operand.buffer, operand.at(position));
  return is_float(value.dtype()) ? converted(value, dtype_) : value;
}

Transfer AttentionWalk::fetch_queries(const SharedBlock& block, const Target& target) const {
  const StridedView& view = fusion_.operands[0];
  const Source source{&view, head_in(view), Summed::Columns};
  return {builder_, source, first_query_, 0, block, thread_, target};
}

Transfer AttentionWalk::fetch_keys(const Index& first, const SharedBlock& block,
                                   const Target& target) const {
  const StridedView view = transposed(fusion_.operands[1]);
  return {builder_, {&view, head_in(view), Summed::Rows}, 0, first, block, thread_, target};
}

Transfer AttentionWalk::fetch_values(const Index& first, const SharedBlock& block,
                                     const Target& target) const {
  const StridedView& view = fusion_.operands[2];
  return {builder_, {&view, head_in(view), Summed::Rows}, first, 0, block, thread_, target};
}

std::pair<Index, Index> AttentionWalk::tiles_in_reach() const {
  const Index first = offset_ + first_query_;
  const Index begin = before_ < position_count_ ? builder_.max(first - before_, 0) : 0;
  const Index last = after_ < key_count_
                         ? builder_.min(first + (shape_.queries - 1 + after_), key_count_ - 1)
                         : key_count_ - 1;
  return {begin / shape_.keys, (last / shape_.keys) + 1};
}

void AttentionWalk::for_each_tile(const std::function<void(const Index&)>& body) const {
  const auto [first, end] = tiles_in_reach();
  builder_.loop(first, end, [&](const Index& tile) { body(tile * shape_.keys); });
}

Share AttentionWalk::query(const Index& row) const {
  return {builder_, first_query_ + row, query_count_};
}

Expr AttentionWalk::load_pair(int64_t operand, const Share& query, const Share& key) const {
  const StridedView& view = fusion_.operands[operand];
  return shape_.is_transposed ? load(view, key.item, query.item) : load(view, query.item, key.item);
}

Expr AttentionWalk::attends(const Share& query, const Share& key) const {
  Expr result = key.is_real;
  if (fusion_.attributes.integer("has_mask") != 0) {
    result = result & load_pair(3 + fusion_.attributes.integer("has_bias"), query, key);
  }
  const Index position = offset_ + query.item;
  if (before_ < position_count_) result = result & (builder_.value(position - key.item) <= before_);
  if (after_ < key_count_) result = result & (builder_.value(key.item - position) <= after_);
  return result;
}

Expr AttentionWalk::score(const Share& query, const Share& key, Expr product) const {
  const double scale = fusion_.attributes.real("scale");
  Expr value = product * scale;
  if (fusion_.attributes.integer("has_bias") != 0) {
    const Expr bias = load_pair(3, query, key);
    value = shape_.uses_exp2 ? fma(product, scale, bias) : value + bias;
  }
  return select(attends(query, key), value, kMinusInfinity);
}

std::vector<Variable> AttentionWalk::zeros(int64_t count, int lanes) const {
  std::vector<Variable> variables;
  for (int64_t i = 0; i < count; ++i) variables.emplace_back(builder_.constant({dtype_, lanes}, 0));
  return variables;
}

Running AttentionWalk::start(int64_t vectors, int lanes) const {
  return {Variable(builder_.constant({dtype_}, kMinusInfinity)),
          Variable(builder_.constant({dtype_}, 0)), zeros(vectors, lanes)};
}

Expr AttentionWalk::exp_of_nonpositive(Expr x) const {
  if (!shape_.uses_exp2) return kernel::exp_of_nonpositive(x);
  return builder_.emit({kernel::Opcode::Exp2, x.type(), {(x * std::numbers::log2e).id(), -1, -1}});
}

std::vector<Expr> AttentionWalk::weigh(const Running& running,
                                       const std::vector<Expr>& scores) const {
  const Expr old_peak = running.peak.get();
  Expr peak = old_peak;
  // A NaN stays out of the peak, and reaches the result through its own weight.
  for (const Expr score : scores) peak = kernel::running_max(score, peak);
  peak = combine_in_subgroup(reduce_lanes(peak, kernel::running_max), shape_.members,
                             kernel::running_max);
  running.peak.set(peak);

  const Expr shift = shift_for(peak);
  const Expr rescale = exp_of_nonpositive(old_peak - shift);
  for (const Variable& sum : running.result) sum.set(sum.get() * rescale);
  Expr total;
  std::vector<Expr> weights;
  for (const Expr score : scores) {
    weights.push_back(exp_of_nonpositive(score - shift));
    total = total ? total + weights.back() : weights.back();
  }
  running.total.set(fma(running.total.get(), rescale, reduce_lanes(total, sum_of)));
  return weights;
}

Expr AttentionWalk::team_sum(const Variable& part) const {
  return combine_in_subgroup(part.get(), shape_.members, sum_of);
}

Expr AttentionWalk::normalizer(const Running& running) const {
  const Expr total = team_sum(running.total);
  return select(equal(total, 0.0), 0.0, 1.0 / total);
}

void AttentionWalk::store(const Share& query, const Index& column, Expr value) const {
  compiler::Point point(fusion_.region, builder_, {batch_, head_, query.item, column});
  point.define_anchor(value);
  point.store_all();
}

void AttentionWalk::store_result(const Share& query, const Running& running, Expr scale) const {
  for (int64_t part = 0; part < std::ssize(running.result); ++part) {
    const Expr sum = running.result[part].get();
    const Share vector(builder_, (thread_ % shape_.members) + (part * shape_.members),
                       fusion_.region.extents[3] / sum.lanes());
    builder_.when(query.is_real & vector.is_real, [&] {
      store(query, (vector.item * sum.lanes()) + builder_.lanes(sum.lanes()), sum * scale);
    });
  }
}

}  // namespace adjoin::gpu
