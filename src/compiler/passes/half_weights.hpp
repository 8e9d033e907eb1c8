// What half precision does about weights: it checks their range, and keeps no f32 copy of them.
#pragma once

#include "compiler/passes/hoist.hpp"

namespace adjoin::compiler {

/// For a graph whose bodies are lowered. Where a loop only rounds the slices of a stack of weights,
/// the stack is rounded before the loop instead.
Graph round_stacks_early(const Graph& graph);

/// For a whole program whose bodies are lowered. Keeps the range checks of inputs and of values
/// that depend on parameters and constants alone. Any other value overflows to infinity, which is
/// what loss scaling looks for.
Graph keep_checks_of_weights(const Graph& graph);

/// A preparation with several sources needs them all again when one changes. Each source that it
/// only rounds is rounded by a further preparation, so that the half is what the program keeps.
void round_shared_sources(Stages& stages, std::size_t param_count);

}  // namespace adjoin::compiler
