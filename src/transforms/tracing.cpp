#include "transforms/tracing.hpp"

#include "adjoin/ops.hpp"
#include "base/fail.hpp"
#include "base/mismatch.hpp"
#include "ir/open_subgraph.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "transforms/bodies.hpp"

namespace adjoin {
namespace transforms {

std::vector<Value> Traced::as_results(std::vector<Value> values) const {
  for (std::size_t i = 0; i < values.size() && i < is_weak.size(); ++i) {
    values[i] = values[i].with_weakness(is_weak[i]);
  }
  return values;
}

Traced trace_call(std::string_view transform, const Function& function,
                  const std::vector<Value>& arguments, std::span<const TensorType> types) {
  const Graph caller = ir::innermost_graph(transform, arguments);
  const ir::OpenSubgraph open(caller, std::string(transform));
  Graph inner = open.graph();
  std::vector<Value> inputs;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const Value input = add_body_input(inner, types.empty() ? arguments[i].type() : types[i]);
    inputs.push_back(input.with_weakness(arguments[i].is_weak()));
  }
  const std::vector<Value> results = function(inputs);
  inner.set_outputs(results);
  Traced traced{.caller = caller, .body = close(inner), .captures = inner.captures()};
  for (const Value& result : results) traced.is_weak.push_back(result.is_weak());
  return traced;
}

std::vector<Value> conformed(std::string_view transform, std::string_view what,
                             std::vector<Value> values, std::span<const Value> examples) {
  if (values.size() != examples.size()) {
    fail<ArgumentError>("{}: expected {} {}s, got {}", transform, examples.size(), what,
                        values.size());
  }
  for (std::size_t i = 0; i < values.size(); ++i) {
    const TensorType& type = examples[i].type();
    if (values[i].is_weak() && (is_complex(type.dtype) || !is_complex(values[i].dtype()))) {
      values[i] = astype(values[i], type.dtype).with_weakness(false);
    }
    if (values[i].type() == type) continue;
    fail_mismatch(values[i].type(), type,
                  fmt::format("{}: expected {} {} to be {}, got {}", transform, what, i,
                              to_string(type), to_string(values[i].type())));
  }
  return values;
}

std::vector<Value> joined(std::span<const Value> first, std::span<const Value> second) {
  std::vector<Value> values(first.begin(), first.end());
  values.insert(values.end(), second.begin(), second.end());
  return values;
}

Graph graph_of_cotangents(std::span<const Value> cotangents) {
  std::vector<Value> present(cotangents.begin(), cotangents.end());
  std::erase_if(present, [](const Value& cotangent) { return !cotangent; });
  return ir::innermost_graph("transpose", present);
}

bool has_any_effect(const Graph& graph) {
  return ir::has_node(graph, [](const ir::Node& node) { return node.op->has_effect; });
}

std::vector<TensorType> infer_body_call(const ir::OpDef& /*op*/,
                                        std::span<const TensorType> operands,
                                        const ir::Attributes& attributes) {
  const Graph& body = attributes.graph("body");
  const std::vector<Value> inputs = body.inputs();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    ensure(i < operands.size() && operands[i] == inputs[i].type(),
           "a body has an operand for each input");
  }
  std::vector<TensorType> types;
  for (const Value& output : body.outputs()) types.push_back(output.type());
  return types;
}

std::vector<Value> inline_body(const ir::Call& call) {
  const Graph& body = call.attributes.graph("body");
  return call.operands[0].graph().call(body, call.operands.first(ir::input_count(body)));
}

}  // namespace transforms

Graph trace(const Function& function, const std::vector<TensorType>& types, std::string name) {
  if (types.empty()) fail<ArgumentError>("trace: expected the type of an argument, got none");
  Graph graph(std::move(name));
  std::vector<Value> inputs;
  for (const TensorType& type : types) {
    inputs.push_back(graph.input(fmt::format("x{}", inputs.size()), type.shape, type.dtype));
  }
  graph.set_outputs(function(inputs));
  return graph;
}

}  // namespace adjoin
