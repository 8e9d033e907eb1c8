#pragma once

#include <string>
#include <vector>

namespace adjoin {

struct CompileOptions {
  /// False keeps the graph as written, one kernel to an operation: slow, but useful when hunting
  /// a wrong result.
  bool optimize = true;

  /// The names of inputs whose memory outputs of the same type may take. An array that gives up its
  /// memory is donated, and using it is an error. One that is borrowed or adopted, or that another
  /// Array shares, is copied instead and left as it is.
  std::vector<std::string> donate = {};

  /// Has a run throw FloatingPointError at the first operation that produces NaN or infinity.
  bool check_finite = false;
};

}  // namespace adjoin
