// The primitives that passes and rules refer to by name, with their contracts. Primitives never
// broadcast or promote; the public functions do that before they apply one.
#pragma once

#include <span>

#include "ir/op.hpp"

namespace adjoin::ops {

/// Every primitive: the table that drives the tests.
std::span<const ir::OpDef* const> primitives();

/// 0, 1, ... as a vector. Attributes: `length`, `dtype`.
extern const ir::OpDef kIota;

// Elementwise. Only `convert` has an attribute, `dtype`.
extern const ir::OpDef kConvert;
extern const ir::OpDef kNegative;
extern const ir::OpDef kSqrt;
extern const ir::OpDef kErf;
extern const ir::OpDef kAdd;
extern const ir::OpDef kSubtract;
extern const ir::OpDef kMultiply;
/// a * b, except that where this is NaN and either factor is 0, it is 0. Derivative rules multiply
/// with it, so that a zero tangent or cotangent silences an infinite or NaN slope.
extern const ir::OpDef kMultiplyOrZero;
extern const ir::OpDef kDivide;
extern const ir::OpDef kPow;
extern const ir::OpDef kMaximum;
extern const ir::OpDef kMinimum;
/// (condition, a, b)
extern const ir::OpDef kSelect;
/// (index, extent), both i64: the index, counted from the end if negative. One outside
/// [-extent, extent) makes the run fail with IndexError.
extern const ir::OpDef kCheckIndex;

/// Stretches axes of extent 1 to `shape`, which has the operand's rank.
extern const ir::OpDef kBroadcast;
/// Attribute: `shape`.
extern const ir::OpDef kReshape;
/// Result axis i is operand axis `permutation[i]`.
extern const ir::OpDef kTranspose;
/// Result position i is operand position `starts + i * steps`. Steps may be negative.
/// Attributes: `starts`, `steps`, `shape`.
extern const ir::OpDef kSlice;

/// (x, scalar fill). Attributes, none negative: `low`, `high`, and `interior` between elements.
extern const ir::OpDef kPad;
/// Attribute: `axis`.
extern const ir::OpDef kConcat;
/// (x, i64 indices): `axis` of x, which is not empty, replaced by the axes of the indices.
/// Indices are clamped to it.
extern const ir::OpDef kGather;
/// (base, i64 indices, updates): base plus the transpose of `gather` applied to the updates,
/// added in the indices' order. Attribute: `axis`.
extern const ir::OpDef kScatterAdd;
/// As kScatterAdd, but the updates replace base's elements. The clamped indices must be distinct.
/// Where base is donated, the work is that of the updates alone.
extern const ir::OpDef kScatterSet;

inline bool is_scatter(const ir::OpDef* op) { return op == &kScatterAdd || op == &kScatterSet; }

// Each drops `axes`, which are sorted and distinct, and keeps the dtype.
extern const ir::OpDef kReduceSum;
extern const ir::OpDef kReduceMax;
extern const ir::OpDef kReduceMin;

/// [batch..., m, k] times [batch..., k, n], with equal batch axes.
extern const ir::OpDef kDot;

/// Result i is operand i, laid out densely in memory.
extern const ir::OpDef kBarrier;
/// No results; an effect. Attribute: `function`.
extern const ir::OpDef kCallback;

}  // namespace adjoin::ops
