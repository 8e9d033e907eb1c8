// An ONNX file, decoded and checked: all that can be done before the input shapes are known.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "adjoin/onnx.hpp"
#include "formats/source.hpp"

namespace adjoin::onnx {

struct Body;
struct LocalFunction;
struct NarrowType;
struct Operator;

/// How deep subgraphs and calls of local functions may nest, counted together.
inline constexpr std::int64_t kDeepestNesting = 32;
/// How many nodes a model may have once its functions are inlined.
inline constexpr std::int64_t kMostNodes = 1'000'000;

/// How many axes a tensor may have.
inline constexpr std::int64_t kMostAxes = 64;
/// How many elements an input or a parameter may have if they determine a shape.
inline constexpr std::int64_t kMostShapingElements = 1024;

struct Tensor {
  Array array;
  /// Set if `array` only holds the elements of this type.
  const NarrowType* narrow = nullptr;
};

struct Attribute {
  std::string name;
  /// Empty for the kinds that no operator here takes, such as types.
  std::variant<std::monostate, std::int64_t, float, std::string, Tensor, std::vector<std::int64_t>,
               std::vector<float>, std::vector<std::string>, std::shared_ptr<const Body>>
      value;
  /// Within a local function: the attribute of the call that gives the value.
  std::string reference;

  /// Null unless the attribute holds a subgraph.
  const Body* body() const {
    const auto* const held = std::get_if<std::shared_ptr<const Body>>(&value);
    return held == nullptr ? nullptr : held->get();
  }
};

struct FileNode {
  /// Where the node starts in the file.
  std::int64_t offset = 0;
  std::string name;
  /// "Add", or "com.microsoft.Gelu" outside the default domain.
  std::string type;
  std::int64_t opset = 0;
  /// One of these two is set.
  const Operator* definition = nullptr;
  const LocalFunction* function = nullptr;
  /// An empty name stands for an optional value that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
};

/// The main graph, a subgraph, or the inside of a function.
struct Body {
  std::int64_t offset = 0;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::map<std::string, Tensor> constants;
  /// Each fits its signature, and uses only values defined before it, here or in a graph around.
  std::vector<FileNode> nodes;
};

struct LocalFunction {
  Body body;
  std::vector<Attribute> defaults;
};

struct File {
  /// For errors: "'model.onnx'", or "the buffer".
  std::string source_name;
  std::string name;
  std::int64_t opset = 0;
  /// Without those that have an initialiser.
  std::vector<ModelPort> inputs;
  std::vector<ModelPort> outputs;
  /// The main graph's initialisers that are weights: floats with at least one axis, other than
  /// those that shapes are computed from. The others are constants. A float of rank 0 is an
  /// epsilon, an exponent or a factor that patterns and simplifications must be able to see.
  NamedArrays params;
  /// Its inputs are `inputs` and then `params`.
  Body main;
  std::map<std::string, std::shared_ptr<LocalFunction>> functions;
};

/// `path` is where external data is looked for, and is empty for a model in memory. Throws
/// FormatError, or an UnsupportedError that lists all that the file needs and we lack.
File read_file(formats::Source& source, const std::string& path);

}  // namespace adjoin::onnx
