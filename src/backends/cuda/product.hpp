// Matrix products through cuBLASLt, in true f32 and f64.
#pragma once

#include <memory>

#include "backends/cuda/runtime.hpp"
#include "compiler/fusion.hpp"

namespace adjoin::cuda {

/// Whether cuBLASLt should do this `dot`. The others are fused as sums of products.
bool is_library_product(const TensorType& left, const TensorType& right);

/// Whether cuBLASLt reads the view in place: its rows or its columns are contiguous, and its
/// matrices are evenly spaced.
bool is_library_operand(const compiler::StridedView& view);

/// For a fusion whose anchor is such a product. The algorithm is chosen by rule and never by
/// timing, so results repeat. Opens cuBLASLt on first use; throws DeviceError if it is missing.
std::shared_ptr<const Launchable> prepare_product(const Runtime& runtime,
                                                  const compiler::Fusion& fusion);

}  // namespace adjoin::cuda
