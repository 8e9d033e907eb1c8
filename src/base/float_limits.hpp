// The limits of f32 and f64, for code that learns at run time which of the two it has.
#pragma once

#include <limits>

#include "adjoin/dtype.hpp"

namespace adjoin {

inline double epsilon_of(DType dtype) {
  return dtype == DType::F32 ? std::numeric_limits<float>::epsilon()
                             : std::numeric_limits<double>::epsilon();
}

inline double least_normal_of(DType dtype) {
  return dtype == DType::F32 ? std::numeric_limits<float>::min()
                             : std::numeric_limits<double>::min();
}

}  // namespace adjoin
