// A graph in the DOT language.
#include <fmt/core.h>

#include "adjoin/debug.hpp"
#include "base/text.hpp"
#include "ir/graph.hpp"

namespace adjoin {
namespace {

/// Graphviz reads backslash escapes and HTML entities even within quotes.
std::string escaped(std::string_view text) {
  std::string result;
  for (const char character : as_utf8(text)) {
    const auto code = static_cast<unsigned char>(character);
    if (code < 0x20) {
      result += fmt::format(R"(\\x{:02x})", code);
    } else if (character == '&') {
      result += "&amp;";
    } else {
      if (character == '"' || character == '\\') result += '\\';
      result += character;
    }
  }
  return result;
}

std::string label_of(const Graph& graph, ir::NodeId id) {
  const ir::Node& node = ir::node_at(graph, id);
  std::string label = escaped(node.op->name);
  const auto add_line = [&](std::string_view line) {
    if (!line.empty()) label += "\\n" + escaped(line);
  };
  add_line(ir::is_leaf(node) ? std::string(ir::value_at(graph, {id}).name())
                             : to_string(node.attributes));
  for (const TensorType& type : node.results) add_line(to_string(type));
  if (node.tags.source) add_line(*node.tags.source);
  return label;
}

/// Nodes are named `prefix` and their number. A body that a node holds becomes a cluster, so the
/// recursion is only as deep as bodies nest.
void draw(const Graph& graph, const std::string& prefix, std::string& text) {
  const auto connect = [&](ir::Ref from, const std::string& to, const std::string& role) {
    const bool is_one_of_several = ir::node_at(graph, from.node).results.size() > 1;
    text += fmt::format("  {}{} -> {} [taillabel=\"{}\", headlabel=\"{}\"];\n", prefix, from.node,
                        to, is_one_of_several ? std::to_string(from.result) : "", role);
  };
  text += fmt::format("  label=\"{}\";\n", escaped(graph.name()));
  const std::vector<bool> is_live = ir::live_nodes(graph);
  for (ir::NodeId id = 0; id < is_live.size(); ++id) {
    const ir::Node& node = ir::node_at(graph, id);
    if (!is_live[id] && !ir::is_leaf(node)) continue;
    const std::string name = prefix + std::to_string(id);
    text += fmt::format("  {} [label=\"{}\"{}];\n", name, label_of(graph, id),
                        ir::is_leaf(node) ? ", shape=ellipse" : "");
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      connect(node.operands[i], name, node.operands.size() > 1 ? std::to_string(i) : "");
    }
    int count = 0;
    for (const auto& [key, attribute] : node.attributes.entries()) {
      const auto* body = std::get_if<Graph>(&attribute);
      if (body == nullptr) continue;
      const std::string inner = fmt::format("{}_{}_", name, count++);
      text += fmt::format("  subgraph cluster_{} {{\n", inner);
      draw(*body, inner, text);
      text += "  }\n";
      if (body->outputs().empty()) continue;
      text += fmt::format("  {}output0 -> {} [style=dashed, label=\"{}\"];\n", inner, name,
                          escaped(key));
    }
  }
  const std::vector<Value> outputs = graph.outputs();
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string name = fmt::format("{}output{}", prefix, i);
    text += fmt::format("  {} [label=\"output {}\", shape=ellipse];\n", name, i);
    connect(ir::ref_of(outputs[i]), name, "");
  }
}

}  // namespace

std::string to_graphviz(const Graph& graph) {
  std::string text = "digraph {\n  node [shape=box];\n  edge [labelfontsize=9];\n";
  draw(graph, "n", text);
  return text + "}\n";
}

}  // namespace adjoin
