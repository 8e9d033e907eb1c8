// Lets outputs take the memory of inputs that the caller gives up.
#pragma once

#include <span>
#include <vector>

#include "adjoin/graph.hpp"
#include "compiler/steps.hpp"

namespace adjoin::compiler {

/// For each input of `graph`, whether it is among `names`. Throws BindingError for other names.
std::vector<bool> donated_inputs(const Graph& graph, const std::vector<std::string>& names);

/// Pairs outputs with donated inputs of their types. An input must be dead before its output is
/// first written, or else be read by that step only at the very elements that it writes. The step
/// then reads the output in its place, and is dropped if it was a mere copy.
std::vector<exec::Donation> donate(StepList& list, const std::vector<Value>& inputs,
                                   const std::vector<bool>& is_donated);

/// As `donate`, but an input may go only to the output that `wanted` names: a loop's carry.
std::vector<exec::Donation> donate_in_pairs(StepList& list, const std::vector<Value>& inputs,
                                            std::span<const exec::Donation> wanted);

}  // namespace adjoin::compiler
