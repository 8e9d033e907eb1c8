// What a program was made from, for saving it.
#pragma once

#include <string>
#include <vector>

#include "adjoin/session.hpp"

namespace adjoin {

struct ProgramAccess {
  /// The live nodes of the graph, as it was when it was compiled.
  static const Graph& graph_of(const Program& program);
  /// With the session's precision and policy in place of empty ones.
  static const CompileOptions& options_of(const Program& program);
  /// Those that are set: see `Parameters::values`.
  static NamedArrays params_of(const Program& program);

  /// Only before the program is shared. Throws BindingError unless there is a name for each output,
  /// or none.
  static void name_outputs(const Program& program, std::vector<std::string> names);
};

}  // namespace adjoin
