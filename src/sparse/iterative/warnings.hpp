// Telling the host of a solve that did not converge.
#pragma once

#include <string>

#include "adjoin/solvers.hpp"
#include "ir/op.hpp"

namespace adjoin::sparse {

/// (i32 status, i64 iterations, residual), of one shape: an effect that warns of each solve that
/// did not converge. Attribute: `subject`. It is an operation, not a callback, so that it can be
/// saved.
extern const ir::OpDef kSolverWarning;

/// Has each run warn if `info`, that of one vector, says so. `subject` starts the message.
void warn_unless_converged(const std::string& subject, const SolveInfo& info);

}  // namespace adjoin::sparse
