// Each file lists the operations that it puts in graphs, so that a saved program can name them.
#pragma once

#include <cstdint>
#include <vector>

#include "adjoin/extension.hpp"

namespace adjoin::linalg {

/// Which vectors a routine gives: the attribute `vectors`. Files hold these numbers.
enum class Vectors : std::uint8_t { None, Reduced, Complete };

std::vector<CustomOp> solve_operations();
std::vector<CustomOp> determinant_operations();
std::vector<CustomOp> power_operations();
std::vector<CustomOp> orthogonal_operations();

}  // namespace adjoin::linalg
