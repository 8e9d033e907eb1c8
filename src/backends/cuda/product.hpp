// Matrix products through cuBLASLt, with sums in true f32 or f64.
#pragma once

#include <memory>
#include <optional>

#include "backends/cuda/runtime.hpp"
#include "backends/gpu/target.hpp"
#include "compiler/fusion.hpp"

namespace adjoin::cuda {

/// Whether cuBLASLt can do this `dot`, and should not leave it to be fused as a sum of products.
bool is_library_product(const TensorType& left, const TensorType& right);

/// Whether cuBLASLt reads the view in place: its rows or its columns are contiguous, and its
/// matrices are evenly spaced.
bool is_library_operand(const compiler::StridedView& view);

/// Joins transposed matrices, as merged products do their weights, before transposing them. Their
/// depth then stays contiguous, which every kernel reads fastest.
Graph transpose_after_joining(const Graph& graph);

/// Whether the fusion is a product that cuBLASLt does sooner than a generated kernel would.
bool prefers_library(const compiler::Fusion& fusion, const gpu::Target& target);

/// The product's epilogue as a fusion of its own, whose last buffer holds the product. Nothing if
/// cuBLASLt can write the result itself: dense, and perhaps rounded to its operands' type.
std::optional<compiler::Fusion> separate_epilogue(const compiler::Fusion& fusion);

/// `epilogue` runs the `separate_epilogue`, if there is one. The algorithm is chosen by rule and
/// never by timing, so results repeat. Opens cuBLASLt on first use; throws DeviceError without it.
std::shared_ptr<const Launchable> prepare_product(const Runtime& runtime,
                                                  const compiler::Fusion& fusion,
                                                  std::shared_ptr<const Launchable> epilogue);

}  // namespace adjoin::cuda
