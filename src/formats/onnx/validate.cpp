#include "formats/onnx/validate.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/fail.hpp"
#include "formats/onnx/operator.hpp"

namespace adjoin::onnx {
namespace {

/// The names that a body has defined so far.
struct Names {
  const Names* outer = nullptr;
  std::unordered_set<std::string_view> own;

  bool contains(std::string_view name) const {
    return own.contains(name) || (outer != nullptr && outer->contains(name));
  }
};

/// The size of a body once its functions are inlined.
struct Size {
  int64_t nodes = 0;
  int64_t levels = 0;
};

class Validator {
 public:
  explicit Validator(const formats::Source& source) : source_(source) {}

  Size check(const Body& body, const Names* outer, int64_t depth) {
    if (depth > kDeepestNesting) fail_nesting(source_, body.offset);
    Names names{outer};
    for (const auto& [name, tensor] : body.constants) define(names, name, body.offset);
    for (const std::string& name : body.inputs) {
      if (name.empty()) source_.fail_at(body.offset, "an input has no name");
      define(names, name, body.offset);
    }
    Size size;
    for (const FileNode& node : body.nodes) add(node, names, depth, size);
    if (body.outputs.empty()) source_.fail_at(body.offset, "the graph has no outputs");
    for (const std::string& name : body.outputs) {
      if (names.contains(name)) continue;
      source_.fail_at(body.offset, fmt::format("nothing defines the output '{}'", name));
    }
    return size;
  }

 private:
  void add(const FileNode& node, Names& names, int64_t depth, Size& size) {
    check_counts(node);
    for (const std::string& name : node.inputs) {
      if (name.empty() || names.contains(name)) continue;
      source_.fail_at(node.offset, fmt::format("{} uses '{}', which nothing before it defines",
                                               describe(node), name));
    }
    const auto include = [&](Size inner) {
      size = {size.nodes + inner.nodes, std::max(size.levels, inner.levels + 1)};
    };
    for (const Attribute& attribute : node.attributes) {
      if (attribute.body() != nullptr) include(check(*attribute.body(), &names, depth + 1));
    }
    if (node.function != nullptr) include(size_of(*node.function, depth + 1));
    if (depth + size.levels > kDeepestNesting) fail_nesting(source_, node.offset);
    if (++size.nodes > kMostNodes) {
      source_.fail_at(
          node.offset,
          fmt::format("the model has over {} nodes, with its functions inlined", kMostNodes));
    }
    for (const std::string& name : node.outputs) {
      if (!name.empty()) define(names, name, node.offset);
    }
  }

  /// A function that calls itself ends at the limit on nesting.
  Size size_of(const LocalFunction& function, int64_t depth) {
    if (const auto found = sizes_.find(&function); found != sizes_.end()) return found->second;
    return sizes_[&function] = check(function.body, nullptr, depth);
  }

  void define(Names& names, const std::string& name, int64_t offset) const {
    if (!names.own.insert(name).second)
      source_.fail_at(offset, fmt::format("'{}' is defined twice", name));
  }

  void check_counts(const FileNode& node) const {
    const Signature signature = node.function == nullptr
                                    ? node.definition->signature
                                    : Signature{0,
                                                std::ssize(node.function->body.inputs),
                                                {},
                                                std::ssize(node.function->body.outputs)};
    const auto fail_count = [&](std::string_view expected, std::size_t count) {
      source_.fail_at(node.offset, fmt::format("{} must have {} in opset {}, got {}",
                                               describe(node), expected, node.opset, count));
    };
    const auto left_out = std::ranges::find(node.inputs, "");
    if (left_out - node.inputs.begin() < signature.least_inputs) {
      fail_count(fmt::format("at least {} input(s)", signature.least_inputs),
                 left_out - node.inputs.begin());
    }
    if (std::ssize(node.inputs) > signature.most_inputs) {
      fail_count(fmt::format("at most {} input(s)", signature.most_inputs), node.inputs.size());
    }
    if (node.outputs.empty()) fail_count("an output", 0);
    if (std::ssize(node.outputs) > signature.most_outputs) {
      fail_count(fmt::format("at most {} output(s)", signature.most_outputs), node.outputs.size());
    }
  }

  const formats::Source& source_;
  std::unordered_map<const LocalFunction*, Size> sizes_;
};

}  // namespace

void validate(const formats::Source& source, const File& file) {
  Validator(source).check(file.main, nullptr, 0);
}

void fail_nesting(const formats::Source& source, int64_t offset) {
  source.fail_at(offset, fmt::format("subgraphs and functions nest over {} deep", kDeepestNesting));
}

}  // namespace adjoin::onnx
