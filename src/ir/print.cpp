// A graph as text.

#include <fmt/core.h>

#include "ir/state.hpp"

namespace adjoin {
namespace ir {

std::string quote(std::string_view text) {
  std::string result = "\"";
  for (const char character : text) {
    const auto code = static_cast<unsigned char>(character);
    if (code < 0x20 || code == 0x7F) {
      result += fmt::format("\\x{:02x}", code);
      continue;
    }
    if (character == '"' || character == '\\') result += '\\';
    result += character;
  }
  return result + '"';
}

}  // namespace ir

namespace {

/// "%3", or "%3.1" for one of several results.
std::string label_of(const ir::GraphState& graph, ir::Ref ref) {
  if (graph.nodes[ref.node].results.size() == 1) return fmt::format("%{}", ref.node);
  return fmt::format("%{}.{}", ref.node, ref.result);
}

std::string labels_of(const ir::GraphState& graph, const std::vector<ir::Ref>& refs) {
  std::string text;
  for (const ir::Ref ref : refs) text += (text.empty() ? "" : ", ") + label_of(graph, ref);
  return text;
}

std::string arguments_of(const ir::GraphState& graph, ir::NodeId id) {
  const ir::Node& node = graph.nodes[id];
  if (node.op == &ir::kCapture) {
    return "outer " + label_of(*graph.parent, graph.captured[node.attributes.integer("position")]);
  }
  if (ir::is_leaf(node)) return ir::quote(ir::name_of(graph, node));
  const std::string operands = labels_of(graph, node.operands);
  const std::string attributes = to_string(node.attributes);
  return operands + (operands.empty() || attributes.empty() ? "" : ", ") + attributes;
}

std::string line_of(const ir::GraphState& graph, ir::NodeId id) {
  const ir::Node& node = graph.nodes[id];
  std::string line;
  for (std::uint32_t result = 0; result < node.results.size(); ++result) {
    line += fmt::format("{}: {}{}", label_of(graph, {id, result}), to_string(node.results[result]),
                        result + 1 < node.results.size() ? ", " : " = ");
  }
  line += fmt::format("{}({})", node.op->name, arguments_of(graph, id));
  if (node.tags.composite != nullptr) line += fmt::format(" in {}", node.tags.composite->name);
  if (node.tags.is_pinned) line += " pinned";
  if (node.tags.source) line += " at " + ir::quote(*node.tags.source);
  return line;
}

/// The graphs that a node holds, such as a loop's body, indented below it.
std::string bodies_of(const ir::Node& node) {
  std::string text;
  for (const auto& [name, attribute] : node.attributes.entries()) {
    const Graph* const body = std::get_if<Graph>(&attribute);
    if (body == nullptr) continue;
    for (const char character : fmt::format("{} = {}", name, to_string(*body))) {
      if (text.empty() || text.back() == '\n') text += "    ";
      text += character;
    }
  }
  return text;
}

}  // namespace

std::string to_string(const Graph& graph) {
  const ir::GraphState& state = ir::Access::state(graph);
  std::string text = fmt::format("graph {} {{\n", ir::quote(state.name));
  for (ir::NodeId id = 0; id < state.nodes.size(); ++id) {
    text += "  " + line_of(state, id) + "\n" + bodies_of(state.nodes[id]);
  }
  if (!state.outputs.empty()) text += "  return " + labels_of(state, state.outputs) + "\n";
  return text + "}\n";
}

}  // namespace adjoin
