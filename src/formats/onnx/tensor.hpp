// ONNX's element types, and the ways that a file stores a tensor.
#pragma once

#include <cstdint>
#include <string>

#include "adjoin/array.hpp"
#include "formats/onnx/message.hpp"

namespace adjoin::onnx {

// Each function throws an UnsupportedError whose message is a phrase for a list of what the model
// needs, such as "element type string".

/// The dtype for a `TensorProto.DataType`.
DType dtype_from_code(std::int64_t code);

struct Tensor {
  std::string name;
  Array array;
};

/// Reads a `TensorProto`. Floats and raw bytes are copied once, from the source to the array.
Tensor read_tensor(const Message& message);

/// Reads a `SparseTensorProto`, to a dense array.
Tensor read_sparse_tensor(Message message);

}  // namespace adjoin::onnx
