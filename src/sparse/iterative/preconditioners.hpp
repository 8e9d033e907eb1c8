// The built-in preconditioners. Each does its preparation when it is made.
#pragma once

#include <string_view>

#include "adjoin/solvers.hpp"

namespace adjoin::sparse {

/// For a square matrix without a derivative. `operation` is the name that errors give.
LinearFunction make_preconditioner(std::string_view operation, Preconditioner kind, const CSR& a);

}  // namespace adjoin::sparse
