// Telling the host of a solve that did not converge.
#pragma once

#include <string>

#include "adjoin/solvers.hpp"

namespace adjoin::sparse {

/// Has each run warn if `info`, that of one vector, says so. `subject` starts the message.
void warn_unless_converged(const std::string& subject, const SolveInfo& info);

}  // namespace adjoin::sparse
