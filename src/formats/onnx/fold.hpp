// ONNX computes shapes with the same operators as data, while our shapes are static. So the part
// of a model that depends only on constants and on input shapes is computed as it is imported.
#pragma once

#include "adjoin/error.hpp"
#include "adjoin/graph.hpp"
#include "adjoin/onnx.hpp"

namespace adjoin::onnx {

bool is_constant(const Value& value);

/// A value that must be known to build the graph cannot be.
class NotKnown : public UnsupportedError {
 public:
  using UnsupportedError::UnsupportedError;
};

/// Computes values on the host, from constants and from a model's small inputs and parameters.
class Knowledge {
 public:
  /// Knows only constants.
  Knowledge() = default;
  Knowledge(Graph graph, InputReader read) : graph_(std::move(graph)), read_(std::move(read)) {}

  /// Throws NotKnown.
  Array evaluate(const Value& value);

 private:
  /// The elements of an input or a parameter.
  Array elements_of(const Value& leaf);

  Graph graph_;
  /// What `read_` has given.
  NamedArrays arrays_;
  InputReader read_;
};

/// `value`, which depends on constants alone, as a constant if it is small. A large one is left for
/// the compiler, which may never have to store it.
Value fold(const Value& value);

}  // namespace adjoin::onnx
