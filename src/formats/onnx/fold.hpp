// ONNX computes shapes with the same operators as data, while our shapes are static. So the part
// of a model that depends only on constants and on input shapes is computed as it is imported.
#pragma once

#include "adjoin/graph.hpp"

namespace adjoin::onnx {

bool is_constant(const Value& value);

/// Computes `value` on the host. Throws UnsupportedError if it depends on an input or a parameter.
Array evaluate_now(const Value& value);

/// `value`, which depends on constants alone, as a constant if it is small. A large one is left for
/// the compiler, which may never have to store it.
Value fold(const Value& value);

}  // namespace adjoin::onnx
