// From the command line's NAME=VALUE pairs to a model's inputs and outputs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "adjoin/onnx.hpp"
#include "options.hpp"
#include "subject.hpp"

namespace adjoin::cli {

/// The file that each assignment gives to one of `ports`. `flag` is for messages.
std::map<std::string, std::string> assign_files(std::string_view flag,
                                                const std::vector<std::string>& assignments,
                                                const std::vector<ModelPort>& ports);

/// Every input, from its file. Throws BindingError if one has none.
NamedArrays read_inputs(const Subject& model, const Options& options);

/// As `read_inputs`, but makes up those that have no file: floats are random in [-1, 1), and
/// integers and bools are 1, which suits both indices and masks. A dimension that nothing fixes is
/// 1, but for `compile`, which refuses it.
NamedArrays read_or_invent_inputs(const Subject& model, const Options& options);

}  // namespace adjoin::cli
