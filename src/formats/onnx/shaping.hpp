// Finds what a model computes its shapes from. An initialiser among those, such as the scales of a
// Resize, must be a constant: a graph with static shapes could not follow other values of it.
#pragma once

#include <string_view>
#include <unordered_set>

#include "formats/onnx/file.hpp"

namespace adjoin::onnx {

/// The names of the values, in `body` or around it, whose elements lead to a shape whatever the
/// inputs are. It leaves out what decides a branch or ends a loop, and does not look back through
/// the results of subgraphs and functions. `body` must be valid, and outlive the result.
std::unordered_set<std::string_view> find_shaping_values(const Body& body);

}  // namespace adjoin::onnx
