#pragma once

namespace adjoin {

struct CompileOptions {
  /// False keeps the graph as written, one kernel to an operation: slow, but useful when hunting
  /// a wrong result.
  bool optimize = true;
};

}  // namespace adjoin
