// Weights that are stored in quantised blocks, and stay so while a program uses them.
#pragma once

#include "adjoin/array.hpp"
#include "adjoin/export.hpp"
#include "adjoin/graph.hpp"

namespace adjoin {

/// The f32 numbers that a value of a quantised dtype stands for. No other operation takes such a
/// value. `matmul(x, matrix_transpose(dequantize(w)))` and `take(dequantize(w), ids)` read the
/// blocks themselves, and no program holds the f32 matrix among its parameters.
ADJOIN_API Value dequantize(const Value& blocks);

/// The same numbers, bit for bit, from an array on the host.
ADJOIN_API Array dequantize(const Array& blocks);

}  // namespace adjoin
