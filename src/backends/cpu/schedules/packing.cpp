#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "adjoin/ops.hpp"
#include "backends/cpu/schedules/product.hpp"
#include "backends/cpu/schedules/tile.hpp"
#include "compiler/halves.hpp"
#include "ir/rewrite.hpp"
#include "ops/primitives.hpp"

namespace adjoin::cpu {
namespace {

std::vector<TensorType> infer_packed_dot(const ir::OpDef& /*op*/,
                                         std::span<const TensorType> operands,
                                         const ir::Attributes& attributes) {
  TensorType result = operands.front();
  result.shape.back() = attributes.integer("columns");
  return {result};
}

bool is_stored_as_bf16(const Value& operand) {
  const Value stored = compiler::as_stored(operand);
  return stored && stored.dtype() == DType::BF16;
}

int64_t group_for(const ir::Call& dot, const Target& target) {
  // With no more rows than this, reading the right operand takes longer than multiplying it.
  constexpr int64_t kFewRows = 8;
  const bool is_faster = target.has_fast_pair_fma || dot.operands[0].extent(-2) <= kFewRows;
  const bool has_pairs = target.has_pair_fma && is_faster && dot.operands[0].extent(-1) % 2 == 0 &&
                         is_stored_as_bf16(dot.operands[0]) && is_stored_as_bf16(dot.operands[1]);
  return has_pairs ? 2 : 1;
}

/// Halves are packed as halves.
Value packed(const Value& operand, int64_t group, const Target& target) {
  const Value stored = compiler::as_stored(operand);
  Value matrix = stored ? stored : operand;
  const int64_t rows = matrix.extent(-2) / group;
  const int64_t columns = matrix.extent(-1);
  const int64_t lanes = tile_lanes(columns, operand.dtype(), target);
  const int64_t panels = divide_up(columns, lanes);
  if (columns % lanes != 0) {
    std::vector<std::pair<int64_t, int64_t>> widths(matrix.rank());
    widths.back().second = (panels * lanes) - columns;
    matrix = pad(matrix, widths);
  }
  const auto shaped = [&](const Value& x, std::initializer_list<int64_t> last) {
    Shape shape(operand.shape().begin(), operand.shape().end() - 2);
    shape.insert(shape.end(), last);
    return reshape(x, shape);
  };
  const int64_t first = operand.rank() - 2;
  Axes order(first);
  std::iota(order.begin(), order.end(), 0);
  order.insert(order.end(), {first + 2, first, first + 3, first + 1});
  matrix = permute_dims(shaped(matrix, {rows, group, panels, lanes}), order);
  return astype(shaped(barrier({matrix}).front(), {panels, rows, lanes * group}), operand.dtype());
}

}  // namespace

const ir::OpDef kPackedDot{.name = "packed_dot",
                           .infer = infer_packed_dot,
                           .precision_class = ir::PrecisionClass::Product};

Graph pack_products(const Graph& graph, const Target& target) {
  // Barriers are never merged, so an operand of several products is looked up instead.
  std::map<std::tuple<ir::NodeId, std::uint32_t, int64_t>, Value> panels;
  return ir::rewrite(graph, [&](const Graph&, ir::NodeId, const ir::Call& call) -> ir::Replacement {
    if (&call.op != &ops::kDot) return std::nullopt;
    const Value& right = call.operands[1];
    const int64_t group = group_for(call, target);
    Value& known = panels[{ir::ref_of(right).node, ir::ref_of(right).result, group}];
    if (!known) known = packed(right, group, target);
    return {{ir::apply(kPackedDot, {call.operands[0], known},
                       {{"columns", right.extent(-1)}, {"group", group}})}};
  });
}

}  // namespace adjoin::cpu
