// An ONNX file, decoded and checked: all that can be done before the input shapes are known.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "adjoin/onnx.hpp"
#include "formats/source.hpp"

namespace adjoin::onnx {

struct Operator;

struct Attribute {
  std::string name;
  /// Empty for the kinds that no operator here takes, such as graphs.
  std::variant<std::monostate, std::int64_t, float, std::string, Array, std::vector<std::int64_t>,
               std::vector<float>>
      value;
};

struct FileNode {
  /// Where the node starts in the file.
  std::int64_t offset = 0;
  std::string name;
  /// "Add", or "com.microsoft.Gelu" outside the default domain.
  std::string type;
  const Operator* definition = nullptr;
  /// An empty name stands for an optional value that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Attribute> attributes;
};

struct File {
  std::string name;
  std::int64_t opset = 0;
  /// Without those that have an initialiser.
  std::vector<ModelPort> inputs;
  std::vector<ModelPort> outputs;
  /// The initialisers that are weights: floats with at least one axis.
  NamedArrays params;
  /// The others. Shapes are computed from the integers, and a float of rank 0 is an epsilon, an
  /// exponent or a factor that patterns and simplifications must be able to see.
  NamedArrays constants;
  /// Each has a definition whose signature it fits, and uses only values defined before it.
  std::vector<FileNode> nodes;
};

/// Throws FormatError, or an UnsupportedError that lists all that the file needs and we lack.
File read_file(formats::Source& source);

}  // namespace adjoin::onnx
