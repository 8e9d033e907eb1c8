// The scalar evaluator: slow, plain and independent of the compiler.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.hpp"

namespace adjoin::ops {

/// The outputs of `graph`. `arguments` holds a host array for each input, then for each parameter.
/// Composites are evaluated through their decompositions.
std::vector<Array> evaluate(const Graph& graph, std::span<const Array> arguments);

/// The results of one node that is not a leaf.
std::vector<Array> evaluate(const ir::Node& node, std::span<const Array> operands);

/// The evaluation of an operation whose result i has the bytes of its operand i.
void copy_bytes(const ir::OpDef& op, std::span<const Array> operands,
                const ir::Attributes& attributes, std::span<Array> results);

}  // namespace adjoin::ops
