// ONNX's element types, and the ways that a file stores a tensor.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "adjoin/array.hpp"
#include "formats/onnx/external_data.hpp"
#include "formats/onnx/file.hpp"
#include "formats/onnx/message.hpp"

namespace adjoin::onnx {

// Each function throws an UnsupportedError whose message is a phrase for a list of what the model
// needs, such as "element type string".

/// The dtype for a `TensorProto.DataType`.
DType dtype_from_code(std::int64_t code);

/// The whole of a tensor, or a segment of it.
struct TensorPart {
  std::string name;
  /// Of the whole.
  Shape shape;
  /// A segment's elements are a vector, and the first of them has this place in the whole.
  Tensor elements;
  std::int64_t begin = 0;
  bool is_segment = false;
};

/// Reads the tensors of one file.
class TensorReader {
 public:
  explicit TensorReader(std::string model_path) : external_(std::move(model_path)) {}

  /// Reads a `TensorProto`. Floats and raw bytes are copied once, from the source to the array.
  TensorPart read(const Message& message);
  /// Reads a `SparseTensorProto`, to a dense array.
  TensorPart read_sparse(Message message);

 private:
  ExternalData external_;
  /// What the sparse tensors so far have become.
  std::int64_t dense_bytes_ = 0;
};

/// The tensor that `parts` make up. Throws a FormatError at `message` unless they cover it once.
Tensor join(const Message& message, std::vector<TensorPart> parts);

}  // namespace adjoin::onnx
