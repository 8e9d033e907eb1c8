// Tracing a user's function into a body, and what the operations that hold such a body share.
// `transform` is the name that errors give.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "adjoin/functions.hpp"
#include "ir/op.hpp"

namespace adjoin::transforms {

/// A function as a body, whose inputs are its arguments and then its captures.
struct Traced {
  /// The graph that the function was called in.
  Graph caller;
  Graph body;
  /// The values of `caller` that the function used.
  std::vector<Value> captures;
  /// For each result.
  std::vector<bool> is_weak;

  /// `values`, of which the first stand for the function's results, as weak as those are.
  std::vector<Value> as_results(std::vector<Value> values) const;
};

/// Calls `function` on values like `arguments`, of which there must be one at least. They have
/// `types` instead, unless that is empty.
Traced trace_call(std::string_view transform, const Function& function,
                  const std::vector<Value>& arguments, std::span<const TensorType> types = {});

/// `values` with the types of `examples`, to which weak ones are converted. Any other difference is
/// an error that speaks of `what`, such as "tangent".
std::vector<Value> conformed(std::string_view transform, std::string_view what,
                             std::vector<Value> values, std::span<const Value> examples);

std::vector<Value> joined(std::span<const Value> first, std::span<const Value> second);

/// The graph of those of `cotangents` that are not symbolic zeros.
Graph graph_of_cotangents(std::span<const Value> cotangents);

/// Whether running `graph` has an effect.
bool has_any_effect(const Graph& graph);

// The rules of an operation that applies its attribute `body` to its first operands.

std::vector<TensorType> infer_body_call(const ir::OpDef& op, std::span<const TensorType> operands,
                                        const ir::Attributes& attributes);
std::vector<Value> inline_body(const ir::Call& call);

/// `op`, for a body that has an effect.
constexpr ir::OpDef effectful(ir::OpDef op) {
  op.has_effect = true;
  return op;
}

}  // namespace adjoin::transforms
