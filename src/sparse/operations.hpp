// Each file lists the operations that it puts in graphs, so that a saved program can name them.
#pragma once

#include <vector>

#include "adjoin/extension.hpp"

namespace adjoin::sparse {

std::vector<CustomOp> pattern_operations();
std::vector<CustomOp> product_operations();
std::vector<CustomOp> assembly_operations();
std::vector<CustomOp> direct_operations();
std::vector<CustomOp> preconditioner_operations();
std::vector<CustomOp> solver_operations();

}  // namespace adjoin::sparse
