#include <map>
#include <numeric>
#include <utility>

#include "adjoin/ops.hpp"
#include "backends/cpu/schedules/product.hpp"
#include "backends/cpu/schedules/tile.hpp"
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

Value packed(Value matrix, const Target& target) {
  const int64_t columns = matrix.extent(-1);
  const int64_t lanes = tile_lanes(columns, matrix.dtype(), target);
  if (columns % lanes != 0) {
    std::vector<std::pair<int64_t, int64_t>> widths(matrix.rank());
    widths.back().second = round_up(columns, lanes) - columns;
    matrix = pad(matrix, widths);
  }
  Shape shape = matrix.shape();
  shape.back() /= lanes;
  shape.push_back(lanes);
  Axes order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-3], order.end()[-2]);
  return barrier({permute_dims(reshape(matrix, shape), order)}).front();
}

}  // namespace

const ir::OpDef kPackedDot{.name = "packed_dot",
                           .infer = infer_packed_dot,
                           .precision_class = ir::PrecisionClass::Product};

Graph pack_products(const Graph& graph, const Target& target) {
  // Barriers are never merged, so an operand of several products is looked up instead.
  std::map<std::pair<ir::NodeId, std::uint32_t>, Value> panels;
  return ir::rewrite(graph, [&](const Graph&, ir::NodeId, const ir::Call& call) -> ir::Replacement {
    if (&call.op != &ops::kDot) return std::nullopt;
    const Value& right = call.operands[1];
    Value& known = panels[{ir::ref_of(right).node, ir::ref_of(right).result}];
    if (!known) known = packed(right, target);
    return {{ir::apply(kPackedDot, {call.operands[0], known}, {{"columns", right.extent(-1)}})}};
  });
}

}  // namespace adjoin::cpu
