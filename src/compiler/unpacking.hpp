// The way back from the forms that `set_param` gives a weight, so that a program can be saved
// without having kept the weight too.
#pragma once

#include <optional>
#include <vector>

#include "compiler/compile.hpp"

namespace adjoin::compiler {

struct Unpacking {
  /// Its only output is the parameter, or the bytes of a quantised one.
  Graph graph;
  /// The held array that each of its inputs is.
  std::vector<HeldIndex> sources;
};

/// How to get a parameter back from the results of `readers`, the preparations that read it and
/// nothing else. There is a way if one of them only moves its elements or bytes about. If all round
/// it to the same half first, it comes back rounded, and so gives the same results again.
std::optional<Unpacking> unpacking_of(const Compilation& compilation,
                                      const std::vector<std::size_t>& readers);

}  // namespace adjoin::compiler
