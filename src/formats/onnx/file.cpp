#include "formats/onnx/file.hpp"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "base/fail.hpp"
#include "formats/onnx/message.hpp"
#include "formats/onnx/operator.hpp"
#include "formats/onnx/shaping.hpp"
#include "formats/onnx/tensor.hpp"
#include "formats/onnx/validate.hpp"

namespace adjoin::onnx {
namespace {

// Field numbers, from onnx.proto.
enum class ModelField : std::uint32_t { Graph = 7, OpsetImport = 8, Function = 25 };
enum class FunctionField : std::uint32_t {
  Name = 1,
  Input = 4,
  Output = 5,
  Node = 7,
  OpsetImport = 9,
  Domain = 10,
  Default = 11,
  Overload = 13,
};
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
  Overload = 8,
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
  Strings = 9,
  Type = 20,
  Reference = 21,
  SparseTensor = 22,
};
enum class AttributeType : std::int64_t {
  Float = 1,
  Int = 2,
  String = 3,
  Floats = 6,
  Ints = 7,
  Strings = 8
};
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
    if (std::ssize(dimensions) > kMostAxes)
      message.fail(fmt::format("an input or an output has over {} axes", kMostAxes));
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

/// The name in a `ValueInfoProto`. A subgraph need not declare its types.
std::string read_port_name(Message message) {
  std::string name;
  while (message.next()) {
    if (message.field<ValueInfoField>() == ValueInfoField::Name) name = message.text();
  }
  return name;
}

std::string qualified(const std::string& domain, const std::string& name,
                      const std::string& overload) {
  return (is_default_domain(domain) ? "" : domain + '.') + name +
         (overload.empty() ? "" : ':' + overload);
}

class FileReader {
 public:
  FileReader(formats::Source& source, const std::string& path) : source_(source), tensors_(path) {}

  File read() && {
    const Message graph = read_model();
    // Every function is declared before any node is read, since they may call one another.
    std::vector<Declaration> declarations;
    for (const Message& function : functions_) declarations.push_back(declare(function));
    for (const Declaration& declaration : declarations) read_function(declaration);
    opset_ = file_.opset;
    is_in_function_ = false;
    file_.main = read_graph(graph);
    refuse_unsupported();

    file_.source_name = source_.name();
    // Outputs go by name, so one that the file lists twice is given once.
    std::set<std::string> listed;
    for (ModelPort& output : std::exchange(file_.outputs, {})) {
      if (!listed.insert(output.name).second) continue;
      file_.main.outputs.push_back(output.name);
      file_.outputs.push_back(std::move(output));
    }
    validate(source_, file_);
    separate_params();
    return std::move(file_);
  }

 private:
  struct Declaration {
    Message message;
    LocalFunction* function = nullptr;
    int64_t opset = 0;
  };

  /// What a graph's fields give that is not yet fit for its body.
  struct Loose {
    std::map<std::string, std::vector<TensorPart>> initializers;
    /// A `ValueInfoProto` for each.
    std::vector<Message> inputs;
  };

  void separate_params() {
    Body& main = file_.main;
    const std::unordered_set<std::string_view> shaping = find_shaping_values(main);
    for (const auto& [name, tensor] : main.constants) {
      const Array& array = tensor.array;
      if (!is_float(array.dtype()) || tensor.narrow != nullptr || array.shape().empty()) continue;
      if (array.size() <= kMostShapingElements && shaping.contains(name)) continue;
      file_.params.emplace(name, array);
    }
    for (const auto& [name, array] : file_.params) {
      main.inputs.push_back(name);
      main.constants.erase(name);
    }
  }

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
        case ModelField::Function: functions_.push_back(model.message()); break;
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
    check_opset(file_.opset);
    return *graph;
  }

  void check_opset(int64_t opset) const {
    if (opset == 0 || (opset >= kOldestOpset && opset <= kNewestOpset)) return;
    fail<UnsupportedError>("{} uses opset {}; expected {} to {}", source_.name(), opset,
                           kOldestOpset, kNewestOpset);
  }

  Declaration declare(const Message& message) {
    std::string domain;
    std::string name;
    std::string overload;
    int64_t opset = file_.opset;
    for (Message fields = message; fields.next();) {
      switch (fields.field<FunctionField>()) {
        case FunctionField::Name: name = fields.text(); break;
        case FunctionField::Domain: domain = fields.text(); break;
        case FunctionField::Overload: overload = fields.text(); break;
        case FunctionField::OpsetImport:
          opset = read_default_opset(fields.message()).value_or(opset);
          break;
        default: break;
      }
    }
    check_opset(opset);
    const auto [entry, is_new] = file_.functions.emplace(qualified(domain, name, overload),
                                                         std::make_unique<LocalFunction>());
    if (!is_new) message.fail(fmt::format("function '{}' is defined twice", entry->first));
    return {message, entry->second.get(), opset};
  }

  void read_function(const Declaration& declaration) {
    opset_ = declaration.opset;
    is_in_function_ = true;
    Body& body = declaration.function->body;
    body.offset = declaration.message.offset();
    for (Message fields = declaration.message; fields.next();) {
      switch (fields.field<FunctionField>()) {
        case FunctionField::Input: body.inputs.push_back(fields.text()); break;
        case FunctionField::Output: body.outputs.push_back(fields.text()); break;
        case FunctionField::Node: body.nodes.push_back(read_node(fields.message())); break;
        case FunctionField::Default:
          add_attribute(declaration.function->defaults, fields.message());
          break;
        default: break;
      }
    }
    if (std::ranges::any_of(declaration.function->defaults, &Attribute::body))
      features_.insert(kGraphArguments);
  }

  Body read_graph(Message graph) {
    Body body{.offset = graph.offset()};
    Loose loose;
    while (graph.next()) {
      noting_unsupported([&] { read_graph_field(graph, body, loose); });
    }
    for (auto& [name, parts] : loose.initializers)
      body.constants.emplace(name, join(graph, std::move(parts)));
    for (const Message& input : loose.inputs) {
      // An input with an initialiser has a default, and old files list every initialiser so.
      std::string name = read_port_name(input);
      if (body.constants.contains(name)) continue;
      body.inputs.push_back(std::move(name));
      if (depth_ == 0) noting_unsupported([&] { file_.inputs.push_back(read_port(input)); });
    }
    return body;
  }

  std::shared_ptr<const Body> read_subgraph(const Message& graph) {
    if (++depth_ > kDeepestNesting) fail_nesting(source_, graph.offset());
    auto body = std::make_shared<Body>(read_graph(graph));
    --depth_;
    return body;
  }

  void read_graph_field(const Message& graph, Body& body, Loose& loose) {
    const auto add_initializer = [&](TensorPart part) {
      if (part.name.empty()) graph.message().fail("an initialiser has no name");
      std::vector<TensorPart>& parts = loose.initializers[part.name];
      parts.push_back(std::move(part));
    };
    switch (graph.field<GraphField>()) {
      case GraphField::Node: body.nodes.push_back(read_node(graph.message())); break;
      case GraphField::Name:
        if (depth_ == 0) file_.name = graph.text();
        break;
      case GraphField::Input: loose.inputs.push_back(graph.message()); break;
      case GraphField::Output:
        if (depth_ == 0) {
          file_.outputs.push_back(read_port(graph.message()));
        } else {
          body.outputs.push_back(read_port_name(graph.message()));
        }
        break;
      case GraphField::Initializer: add_initializer(tensors_.read(graph.message())); break;
      case GraphField::SparseInitializer:
        add_initializer(tensors_.read_sparse(graph.message()));
        break;
    }
  }

  FileNode read_node(Message message) {
    if (++node_count_ > kMostNodes)
      message.fail(fmt::format("the model has over {} nodes", kMostNodes));
    FileNode node{.offset = message.offset(), .opset = opset_};
    std::string domain;
    std::string overload;
    while (message.next()) {
      switch (message.field<NodeField>()) {
        case NodeField::Input: node.inputs.push_back(message.text()); break;
        case NodeField::Output: node.outputs.push_back(message.text()); break;
        case NodeField::Name: node.name = message.text(); break;
        case NodeField::OpType: node.type = message.text(); break;
        case NodeField::Domain: domain = message.text(); break;
        case NodeField::Overload: overload = message.text(); break;
        case NodeField::Attribute: add_attribute(node.attributes, message.message()); break;
      }
    }
    if (node.type.empty()) message.fail("a node has no operator");
    node.type = qualified(domain, node.type, overload);
    if (const auto found = file_.functions.find(node.type); found != file_.functions.end()) {
      node.function = found->second.get();
      if (std::ranges::any_of(node.attributes, &Attribute::body)) features_.insert(kGraphArguments);
      return node;
    }
    if (is_default_domain(domain) && opset_ == 0) {
      fail<FormatError>("{} is truncated at byte {}, or malformed: it has no opset for {}",
                        source_.name(), source_.size(), node.type);
    }

    node.definition = find_operator(node.type, opset_);
    if (node.definition != nullptr) {
      check_attributes(node);
    } else if (find_operator(node.type, kNewestOpset) != nullptr) {
      operators_.insert(fmt::format("{} (in opset {})", node.type, opset_));
    } else {
      operators_.insert(node.type);
    }
    return node;
  }

  void add_attribute(std::vector<Attribute>& attributes, const Message& message) {
    noting_unsupported([&] { attributes.push_back(read_attribute(message)); });
  }

  Attribute read_attribute(Message message) {
    Attribute attribute;
    AttributeType type{};
    std::vector<int64_t> integers;
    std::vector<float> reals;
    std::vector<std::string> texts;
    while (message.next()) {
      switch (message.field<AttributeField>()) {
        case AttributeField::Name: attribute.name = message.text(); break;
        case AttributeField::Type: type = static_cast<AttributeType>(message.integer()); break;
        case AttributeField::Float: attribute.value = message.real(); break;
        case AttributeField::Int: attribute.value = message.integer(); break;
        case AttributeField::String:
          attribute.value = std::string(message.source().view(message.bytes()));
          break;
        case AttributeField::Tensor:
          attribute.value = join(message, {tensors_.read(message.message())});
          break;
        case AttributeField::SparseTensor:
          attribute.value = tensors_.read_sparse(message.message()).elements;
          break;
        case AttributeField::Floats: message.append_to(reals); break;
        case AttributeField::Ints: message.append_to(integers); break;
        case AttributeField::Strings:
          texts.emplace_back(message.source().view(message.bytes()));
          break;
        case AttributeField::Reference: attribute.reference = message.text(); break;
        case AttributeField::Graph: attribute.value = read_subgraph(message.message()); break;
      }
    }
    if (!attribute.reference.empty() && !is_in_function_) {
      message.fail(fmt::format("attribute '{}' refers to '{}' outside a function", attribute.name,
                               attribute.reference));
    }
    if (!std::holds_alternative<std::monostate>(attribute.value)) return attribute;
    // A writer that follows proto3 leaves out a value that is zero or empty.
    switch (type) {
      case AttributeType::Float: attribute.value = 0.0F; break;
      case AttributeType::Int: attribute.value = int64_t{0}; break;
      case AttributeType::String: attribute.value = std::string(); break;
      case AttributeType::Floats: attribute.value = std::move(reals); break;
      case AttributeType::Ints: attribute.value = std::move(integers); break;
      case AttributeType::Strings: attribute.value = std::move(texts); break;
    }
    return attribute;
  }

  void check_attributes(const FileNode& node) {
    const Signature& signature = node.definition->signature;
    // To pass over an attribute would be to compute something else than the file says.
    for (const Attribute& attribute : node.attributes) {
      if (lists_word(signature.attributes, attribute.name)) continue;
      operators_.insert(
          fmt::format("{} (with attribute '{}' in opset {})", node.type, attribute.name, opset_));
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

  static constexpr const char* kGraphArguments = "graphs as attributes of local functions";

  formats::Source& source_;
  TensorReader tensors_;
  File file_;
  std::vector<Message> functions_;
  int64_t node_count_ = 0;
  // Of the body that is being read.
  int64_t opset_ = 0;
  int64_t depth_ = 0;
  bool is_in_function_ = false;
  // What the file needs and we lack.
  std::set<std::string> operators_;
  std::set<std::string> features_;
};

}  // namespace

File read_file(formats::Source& source, const std::string& path) {
  formats::refuse_placeholder(source);
  return FileReader(source, path).read();
}

}  // namespace adjoin::onnx
