// What the files that define composites share.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "adjoin/ops.hpp"
#include "ir/graph.hpp"

namespace adjoin::nn {

extern const ir::OpDef kRelu;
extern const ir::OpDef kGelu;
extern const ir::OpDef kGeluTanh;
extern const ir::OpDef kSigmoid;
extern const ir::OpDef kSilu;
extern const ir::OpDef kSoftplus;

// Attribute: `axis`, which is not empty.
extern const ir::OpDef kLogSoftmax;
/// Keeps `axis`, with an extent of 1.
extern const ir::OpDef kLogSumExp;
/// As softmax, except that a row of minus infinities gives zeros.
extern const ir::OpDef kMaskedSoftmax;

// Over the last axis, with no scale or bias. Attribute: `eps`.
extern const ir::OpDef kLayerNorm;
extern const ir::OpDef kRmsNorm;

/// (the operands of kAttention, then a tangent for each of them that `varying` lists), with its
/// attributes too. Gives the tangent of its result.
extern const ir::OpDef kAttentionTangent;

/// (state, q, k, v, log_decay, beta, then perhaps resets), as in `gated_delta_rule`, with q already
/// scaled. Gives y and the final state.
extern const ir::OpDef kGatedDeltaRule;

/// The shape rule of a composite that gives the type of its only operand, an f32 or f64.
std::vector<TensorType> infer_same_real(const ir::OpDef& op, std::span<const TensorType> operands,
                                        const ir::Attributes& attributes);

// A composite's tangent takes its operands, then a tangent for each that `varying` lists.

/// Appends the tangents that are not zero, and returns that list.
Axes append_tangents(std::vector<Value>& operands, std::span<const Value> tangents);
/// Checks the tangents that follow the first `count` operands, and returns those operands.
std::span<const TensorType> primal_types(std::span<const TensorType> operands, std::size_t count,
                                         const ir::Attributes& attributes);

/// The dtype that the function `name` returns for `x`. Throws GraphError if `x` is no value.
DType result_dtype(std::string_view name, const Value& x);

/// `x` in the dtype that a result of `dtype` is computed in: halves are rounded once, at the end.
Value widened(const Value& x, DType dtype);

/// `x` broadcast to `shape`. Throws a ShapeError that names the function and its argument.
Value fitted(std::string_view name, std::string_view argument, const Value& x, const Shape& shape);

}  // namespace adjoin::nn
