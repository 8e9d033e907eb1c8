#include "compiler/passes/fuse_quadratic_forms.hpp"

#include <unordered_map>

#include "adjoin/ops.hpp"
#include "compiler/sparse_rows.hpp"
#include "ir/rewrite.hpp"
#include "ops/primitives.hpp"

namespace adjoin::compiler {
namespace {

using ir::NodeId;

/// A shorter sum is a single kernel, which takes the work around it too.
constexpr int64_t kFewestRows = 1 << 15;

Value unreshaped(const Value& x) { return ir::is(x, ops::kReshape) ? ir::operand_of(x, 0) : x; }

/// Whether `product` is A x for this vector `x`, with rows short enough for kSparseForm.
bool is_product_with(const Value& product, const Value& x) {
  if (!ir::is(product, kSparseProduct) || product.size() != product.extent(1)) return false;
  return product.size() >= kFewestRows && unreshaped(ir::operand_of(product, 3)).is(x) &&
         ir::operand_of(product, 2).size() <= kLongestFormRow * product.size();
}

/// The product A x if `value` is xᵀ A x, and otherwise null.
Value product_in_form(const Value& value) {
  if (!ir::is(value, ops::kReduceSum) || value.size() != 1) return {};
  const Value terms = unreshaped(ir::operand_of(value, 0));
  if (!ir::is(terms, ops::kMultiply)) return {};
  for (const std::size_t side : {0, 1}) {
    Value product = unreshaped(ir::operand_of(terms, side));
    if (is_product_with(product, unreshaped(ir::operand_of(terms, 1 - side)))) return product;
  }
  return {};
}

}  // namespace

Graph fuse_quadratic_forms(const Graph& graph) {
  // For each form its product, and for each of those its partial sums in the new graph.
  std::unordered_map<NodeId, NodeId> products;
  std::unordered_map<NodeId, Value> partials;
  for (NodeId id = 0; id < ir::node_count(graph); ++id) {
    if (ir::node_at(graph, id).op != &ops::kReduceSum) continue;
    if (const Value product = product_in_form(ir::value_at(graph, {id, 0}))) {
      partials[products[id] = ir::ref_of(product).node] = {};
    }
  }
  if (products.empty()) return graph;
  return ir::rewrite(graph, [&](const Graph&, NodeId id, const ir::Call& call) -> ir::Replacement {
    if (partials.contains(id)) {
      const std::vector<Value> results = ir::apply_all(kSparseForm, call.operands);
      partials[id] = results[1];
      return {{results[0]}};
    }
    if (!products.contains(id)) return std::nullopt;
    const Value total = ir::apply(ops::kReduceSum, {partials[products[id]]}, {{"axes", Axes{0}}});
    return {{reshape(total, ir::node_at(graph, id).results[0].shape)}};
  });
}

}  // namespace adjoin::compiler
