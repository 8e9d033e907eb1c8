#include "formats/onnx/shaping.hpp"

#include <algorithm>
#include <unordered_map>

#include "formats/onnx/operator.hpp"

namespace adjoin::onnx {
namespace {

using Names = std::unordered_set<std::string_view>;

/// Whether an operator's input gives extents, axes or a count.
bool is_shaping(std::string_view type, std::size_t input) {
  if (input == 0) return lists_word("ConstantOfShape Range", type);
  return lists_word("Range Resize Slice", type) ||
         (input == 1 && lists_word("Expand OneHot Pad Reshape Split Tile TopK Upsample", type));
}

/// Whether an operator's result depends on the elements of an input, and not just on its type.
bool reads_elements(std::string_view type, std::size_t input) {
  return input == 0 ? !lists_word("EyeLike Shape Size", type) : type != "CastLike";
}

class Finder {
 public:
  Names find(const Body& body) {
    Names names;
    for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
      bool is_needed = false;
      for (const std::string& name : node->outputs) is_needed |= names.erase(name) > 0;
      for (const Attribute& attribute : node->attributes) {
        if (attribute.body() == nullptr) continue;
        names.merge(captured_by(*attribute.body()));
        is_needed = false;
      }
      for (std::size_t input = 0; input < node->inputs.size(); ++input) {
        if (!node->inputs[input].empty() && leads_to_shape(*node, input, is_needed))
          names.insert(node->inputs[input]);
      }
    }
    return names;
  }

 private:
  bool leads_to_shape(const FileNode& node, std::size_t input, bool is_result_needed) {
    if (node.function == nullptr) {
      return is_shaping(node.type, input) || (is_result_needed && reads_elements(node.type, input));
    }
    const Body& body = node.function->body;
    if (!in_functions_.contains(&body)) in_functions_.emplace(&body, find(body));
    return in_functions_.at(&body).contains(body.inputs[input]);
  }

  Names captured_by(const Body& subgraph) {
    Names names = find(subgraph);
    for (const std::string& name : subgraph.inputs) names.erase(name);
    for (const auto& [name, tensor] : subgraph.constants) names.erase(name);
    return names;
  }

  std::unordered_map<const Body*, Names> in_functions_;
};

}  // namespace

std::unordered_set<std::string_view> find_shaping_values(const Body& body) {
  return Finder().find(body);
}

}  // namespace adjoin::onnx
