// Each file lists the operations that it puts in graphs, so that a saved program can name them.
#pragma once

#include <vector>

#include "adjoin/extension.hpp"

namespace adjoin::linalg {

std::vector<CustomOp> solve_operations();
std::vector<CustomOp> determinant_operations();
std::vector<CustomOp> power_operations();
std::vector<CustomOp> orthogonal_operations();

}  // namespace adjoin::linalg
