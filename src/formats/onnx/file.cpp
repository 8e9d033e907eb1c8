#include "formats/onnx/file.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <unordered_set>
#include <utility>

#include "base/fail.hpp"
#include "formats/onnx/message.hpp"
#include "formats/onnx/operator.hpp"
#include "formats/onnx/tensor.hpp"

namespace adjoin::onnx {
namespace {

// Field numbers, from onnx.proto.
enum class ModelField : std::uint32_t { Graph = 7, OpsetImport = 8 };
enum class OpsetField : std::uint32_t { Domain = 1, Version = 2 };
enum class GraphField : std::uint32_t {
  Node = 1,
  Name = 2,
  Initializer = 5,
  Input = 11,
  Output = 12,
  SparseInitializer = 15,
};
enum class NodeField : std::uint32_t {
  Input = 1,
  Output = 2,
  Name = 3,
  OpType = 4,
  Attribute = 5,
  Domain = 7,
};
enum class AttributeField : std::uint32_t {
  Name = 1,
  Float = 2,
  Int = 3,
  String = 4,
  Tensor = 5,
  Graph = 6,
  Floats = 7,
  Ints = 8,
  Graphs = 11,
  Type = 20,
  SparseTensor = 22,
};
enum class AttributeType : std::int64_t { Float = 1, Int = 2, String = 3, Floats = 6, Ints = 7 };
enum class ValueInfoField : std::uint32_t { Name = 1, Type = 2 };
enum class TypeField : std::uint32_t {
  Tensor = 1,
  Sequence = 4,
  Map = 5,
  Sparse = 8,
  Optional = 9
};
enum class TensorTypeField : std::uint32_t { ElementType = 1, Shape = 2 };
enum class ShapeField : std::uint32_t { Dimension = 1 };
enum class DimensionField : std::uint32_t { Value = 1, Name = 2 };

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

/// The version that an `OperatorSetIdProto` gives the default domain, if it is about that one.
std::optional<int64_t> read_default_opset(Message message) {
  std::string domain;
  int64_t version = 0;
  while (message.next()) {
    switch (message.field<OpsetField>()) {
      case OpsetField::Domain: domain = message.text(); break;
      case OpsetField::Version: version = message.integer(); break;
    }
  }
  return is_default_domain(domain) ? std::optional(version) : std::nullopt;
}

Dimension read_dimension(Message message) {
  Dimension dimension;
  while (message.next()) {
    switch (message.field<DimensionField>()) {
      case DimensionField::Value: dimension.extent = message.integer(); break;
      case DimensionField::Name: dimension.name = message.text(); break;
    }
  }
  // Some exporters mark an unknown extent with -1 or a question mark.
  if (dimension.extent.value_or(0) < 0) dimension.extent.reset();
  if (dimension.name == "?") dimension.name.clear();
  return dimension;
}

std::vector<Dimension> read_dimensions(Message message) {
  std::vector<Dimension> dimensions;
  while (message.next()) {
    if (message.field<ShapeField>() == ShapeField::Dimension) {
      dimensions.push_back(read_dimension(message.message()));
    }
  }
  return dimensions;
}

/// The `TypeProto.Tensor` in a `TypeProto`, if it has one.
std::optional<Message> find_tensor_type(Message message) {
  while (message.next()) {
    switch (message.field<TypeField>()) {
      case TypeField::Tensor: return message.message();
      case TypeField::Sequence:
      case TypeField::Map:
      case TypeField::Sparse:
      case TypeField::Optional: throw UnsupportedError("inputs or outputs that are not tensors");
    }
  }
  return std::nullopt;
}

ModelPort read_port(Message message) {
  ModelPort port;
  std::optional<Message> type;
  while (message.next()) {
    switch (message.field<ValueInfoField>()) {
      case ValueInfoField::Name: port.name = message.text(); break;
      case ValueInfoField::Type: type = find_tensor_type(message.message()); break;
    }
  }
  int64_t type_code = 0;
  while (type && type->next()) {
    switch (type->field<TensorTypeField>()) {
      case TensorTypeField::ElementType: type_code = type->integer(); break;
      case TensorTypeField::Shape: port.dimensions = read_dimensions(type->message()); break;
    }
  }
  if (type_code == 0) message.fail(fmt::format("input or output '{}' has no type", port.name));
  port.dtype = dtype_from_code(type_code);
  return port;
}

bool lists_word(std::string_view words, std::string_view word) {
  for (std::size_t begin = 0; begin < words.size();) {
    const std::size_t end = std::min(words.find(' ', begin), words.size());
    if (words.substr(begin, end - begin) == word) return true;
    begin = end + 1;
  }
  return false;
}

class FileReader {
 public:
  explicit FileReader(formats::Source& source) : source_(source) {}

  File read() && {
    read_graph(read_model());
    // Subgraphs belong to unsupported operators, and are read only to complete the list.
    while (!subgraphs_.empty()) {
      Message subgraph = subgraphs_.back();
      subgraphs_.pop_back();
      while (subgraph.next()) {
        if (subgraph.field<GraphField>() == GraphField::Node) read_node(subgraph.message());
      }
    }
    refuse_unsupported();

    // An input with an initialiser has a default, and old files list every initialiser so.
    std::erase_if(file_.inputs, [&](const ModelPort& input) { return is_initializer(input.name); });
    check_names();
    return std::move(file_);
  }

 private:
  /// Reads the opset, and returns the graph.
  Message read_model() {
    std::optional<Message> graph;
    bool has_opset = false;
    for (Message model(source_, {0, source_.size()}); model.next();) {
      switch (model.field<ModelField>()) {
        case ModelField::Graph:
          if (graph) model.message().fail("the model has a second graph");
          graph = model.message();
          break;
        case ModelField::OpsetImport:
          has_opset = true;
          file_.opset = read_default_opset(model.message()).value_or(file_.opset);
          break;
      }
    }
    // Cutting a file between two fields leaves a valid message, but one without its last fields.
    if (!graph || !has_opset) {
      fail<FormatError>("{} is truncated at byte {}, or is not an ONNX model: it has no {}",
                        source_.name(), source_.size(), graph ? "opset" : "graph");
    }
    if (file_.opset != 0 && (file_.opset < kOldestOpset || file_.opset > kNewestOpset)) {
      fail<UnsupportedError>("{} uses opset {}; expected {} to {}", source_.name(), file_.opset,
                             kOldestOpset, kNewestOpset);
    }
    return *graph;
  }

  void read_graph(Message graph) {
    graph_offset_ = graph.offset();
    while (graph.next()) {
      noting_unsupported([&] { read_graph_field(graph); });
    }
  }

  void read_graph_field(const Message& graph) {
    switch (graph.field<GraphField>()) {
      case GraphField::Node: file_.nodes.push_back(read_node(graph.message())); break;
      case GraphField::Name: file_.name = graph.text(); break;
      case GraphField::Input: file_.inputs.push_back(read_port(graph.message())); break;
      case GraphField::Output: file_.outputs.push_back(read_port(graph.message())); break;
      case GraphField::Initializer: add_initializer(graph, read_tensor(graph.message())); break;
      case GraphField::SparseInitializer:
        add_initializer(graph, read_sparse_tensor(graph.message()));
        break;
    }
  }

  bool is_initializer(const std::string& name) const {
    return file_.params.contains(name) || file_.constants.contains(name);
  }

  void add_initializer(const Message& graph, Tensor tensor) {
    if (tensor.name.empty()) graph.message().fail("an initialiser has no name");
    if (is_initializer(tensor.name)) {
      graph.message().fail(fmt::format("'{}' is defined twice", tensor.name));
    }
    const bool is_weight = is_float(tensor.array.dtype()) && !tensor.array.shape().empty();
    (is_weight ? file_.params : file_.constants).emplace(std::move(tensor.name), tensor.array);
  }

  FileNode read_node(Message message) {
    FileNode node{.offset = message.offset()};
    std::string domain;
    while (message.next()) {
      switch (message.field<NodeField>()) {
        case NodeField::Input: node.inputs.push_back(message.text()); break;
        case NodeField::Output: node.outputs.push_back(message.text()); break;
        case NodeField::Name: node.name = message.text(); break;
        case NodeField::OpType: node.type = message.text(); break;
        case NodeField::Domain: domain = message.text(); break;
        case NodeField::Attribute:
          noting_unsupported([&] { node.attributes.push_back(read_attribute(message.message())); });
          break;
      }
    }
    if (node.type.empty()) message.fail("a node has no operator");
    if (!is_default_domain(domain)) {
      node.type = domain + '.' + node.type;
    } else if (file_.opset == 0) {
      fail<FormatError>("{} is truncated at byte {}, or malformed: it has no opset for {}",
                        source_.name(), source_.size(), node.type);
    }

    node.definition = find_operator(node.type, file_.opset);
    if (node.definition != nullptr) {
      check_signature(node);
    } else if (find_operator(node.type, kNewestOpset) != nullptr) {
      operators_.insert(fmt::format("{} (in opset {})", node.type, file_.opset));
    } else {
      operators_.insert(node.type);
    }
    return node;
  }

  Attribute read_attribute(Message message) {
    Attribute attribute;
    AttributeType type{};
    std::vector<int64_t> integers;
    std::vector<float> reals;
    while (message.next()) {
      switch (message.field<AttributeField>()) {
        case AttributeField::Name: attribute.name = message.text(); break;
        case AttributeField::Type: type = static_cast<AttributeType>(message.integer()); break;
        case AttributeField::Float: attribute.value = message.real(); break;
        case AttributeField::Int: attribute.value = message.integer(); break;
        case AttributeField::String:
          attribute.value = std::string(message.source().view(message.bytes()));
          break;
        case AttributeField::Tensor: attribute.value = read_tensor(message.message()).array; break;
        case AttributeField::SparseTensor:
          attribute.value = read_sparse_tensor(message.message()).array;
          break;
        case AttributeField::Floats: message.append_to(reals); break;
        case AttributeField::Ints: message.append_to(integers); break;
        case AttributeField::Graph:
        case AttributeField::Graphs: subgraphs_.push_back(message.message()); break;
      }
    }
    if (!std::holds_alternative<std::monostate>(attribute.value)) return attribute;
    // A writer that follows proto3 leaves out a value that is zero or empty.
    switch (type) {
      case AttributeType::Float: attribute.value = 0.0F; break;
      case AttributeType::Int: attribute.value = int64_t{0}; break;
      case AttributeType::String: attribute.value = std::string(); break;
      case AttributeType::Floats: attribute.value = std::move(reals); break;
      case AttributeType::Ints: attribute.value = std::move(integers); break;
    }
    return attribute;
  }

  void check_signature(const FileNode& node) {
    const Signature& signature = node.definition->signature;
    const auto fail_count = [&](std::string_view expected, std::size_t count) {
      source_.fail_at(node.offset, fmt::format("{} must have {} in opset {}, got {}",
                                               describe(node), expected, file_.opset, count));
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
    // To pass over an attribute would be to compute something else than the file says.
    for (const Attribute& attribute : node.attributes) {
      if (lists_word(signature.attributes, attribute.name)) continue;
      operators_.insert(fmt::format("{} (with attribute '{}' in opset {})", node.type,
                                    attribute.name, file_.opset));
    }
  }

  void check_names() const {
    std::unordered_set<std::string_view> computed;
    const auto is_defined = [&](const std::string& name) {
      return computed.contains(name) || is_initializer(name);
    };
    const auto define = [&](const std::string& name, int64_t offset) {
      if (is_defined(name)) source_.fail_at(offset, fmt::format("'{}' is defined twice", name));
      computed.insert(name);
    };

    for (const ModelPort& input : file_.inputs) {
      if (input.name.empty()) source_.fail_at(graph_offset_, "an input has no name");
      define(input.name, graph_offset_);
    }
    for (const FileNode& node : file_.nodes) {
      for (const std::string& name : node.inputs) {
        if (name.empty() || is_defined(name)) continue;
        source_.fail_at(node.offset, fmt::format("{} uses '{}', which nothing before it defines",
                                                 describe(node), name));
      }
      for (const std::string& name : node.outputs) {
        if (!name.empty()) define(name, node.offset);
      }
    }
    if (file_.outputs.empty()) source_.fail_at(graph_offset_, "the graph has no outputs");
    for (const ModelPort& output : file_.outputs) {
      if (is_defined(output.name)) continue;
      source_.fail_at(graph_offset_, fmt::format("nothing defines the output '{}'", output.name));
    }
  }

  /// Lets reading go on past an unsupported feature, so that one error can list them all.
  template <class Read>
  void noting_unsupported(const Read& read) {
    try {
      read();
    } catch (const UnsupportedError& error) {
      features_.insert(error.what());
    }
  }

  void refuse_unsupported() const {
    std::string needs;
    for (const std::string& name : operators_) {
      needs +=
          (needs.empty() ? (operators_.size() == 1 ? "operator " : "operators ") : ", ") + name;
    }
    for (const std::string& feature : features_) needs += (needs.empty() ? "" : "; ") + feature;
    if (needs.empty()) return;
    fail<UnsupportedError>("{} needs what Adjoin does not support: {}", source_.name(), needs);
  }

  formats::Source& source_;
  File file_;
  int64_t graph_offset_ = 0;
  std::vector<Message> subgraphs_;
  // What the file needs and we lack.
  std::set<std::string> operators_;
  std::set<std::string> features_;
};

}  // namespace

File read_file(formats::Source& source) {
  formats::refuse_placeholder(source);
  return FileReader(source).read();
}

}  // namespace adjoin::onnx
