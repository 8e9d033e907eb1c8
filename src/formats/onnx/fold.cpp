#include "formats/onnx/fold.hpp"

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "adjoin/session.hpp"
#include "base/fail.hpp"
#include "formats/onnx/file.hpp"
#include "ir/graph.hpp"
#include "ir/open_subgraph.hpp"
#include "ops/evaluator.hpp"

namespace adjoin::onnx {
namespace {

constexpr std::int64_t kMostFoldedElements = 1024;
/// In all the values that lead to one result. Their shapes come from the file, unbounded by its
/// size.
constexpr std::int64_t kMostComputedElements = std::int64_t{1} << 24;

}  // namespace

bool is_constant(const Value& value) { return ir::is(ir::origin_of(value), ir::kConstant); }

Array Knowledge::elements_of(const Value& leaf) {
  const std::vector<Value> leaves = ir::leaves_of(graph_);
  if (std::ranges::none_of(leaves, [&](const Value& own) { return own.is(leaf); })) {
    throw NotKnown("a shape depends on a value that changes within a loop");
  }
  const std::string name(leaf.name());
  if (leaf.size() > kMostShapingElements) {
    fail<NotKnown>("a shape depends on the elements of '{}', which are over {}", name,
                   kMostShapingElements);
  }
  if (const auto found = arrays_.find(name); found != arrays_.end()) return found->second;
  if (!read_) fail<NotKnown>("a shape depends on the elements of '{}', which are not given", name);
  const Array array = device_put(read_(name), Device::cpu());
  if (array.type() != leaf.type()) {
    fail<BindingError>("the model's input '{}' must be {}, got {}", name, to_string(leaf.type()),
                       to_string(array.type()));
  }
  return arrays_[name] = array;
}

Array Knowledge::evaluate(const Value& value) {
  if (is_constant(value)) return ir::node_of(ir::origin_of(value)).attributes.array("value");

  // There are few nodes to evaluate, since each small result was folded when it was imported.
  std::unordered_map<const ir::Node*, std::vector<Array>> results;
  std::vector<Value> pending = {ir::origin_of(value)};
  std::int64_t computed = 0;
  while (!pending.empty()) {
    const Value next = pending.back();
    const ir::Node& node = ir::node_of(next);
    const std::size_t height = pending.size();
    std::vector<Array> operands;
    for (std::size_t position = 0; position < node.operands.size(); ++position) {
      const Value operand = ir::origin_of(ir::operand_of(next, position));
      const ir::Node& source = ir::node_of(operand);
      if (source.op == &ir::kConstant) {
        operands.push_back(source.attributes.array("value"));
      } else if (const auto found = results.find(&source); found != results.end()) {
        operands.push_back(found->second[ir::ref_of(operand).result]);
      } else {
        pending.push_back(operand);
      }
    }
    if (pending.size() > height) continue;
    pending.pop_back();
    if (results.contains(&node)) continue;
    if (!operands.empty()) {
      for (const TensorType& type : node.results) {
        if ((computed += element_count(type.shape)) <= kMostComputedElements) continue;
        fail<NotKnown>("a shape depends on values with over {} elements", kMostComputedElements);
      }
    }
    results[&node] =
        ir::is_leaf(node) ? std::vector{elements_of(next)} : ops::evaluate(node, operands);
  }
  const Value origin = ir::origin_of(value);
  return results.at(&ir::node_of(origin))[ir::ref_of(origin).result];
}

Value fold(const Value& value) {
  if (is_constant(value) || value.size() > kMostFoldedElements) return value;
  try {
    return value.graph().constant(Knowledge().evaluate(value));
  } catch (const UnsupportedError&) {
    // An operation with no scalar definition is left for the compiler too.
    return value;
  }
}

}  // namespace adjoin::onnx
