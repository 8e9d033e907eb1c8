// Complex numbers. Transforms see complex values, and use the rules of the real operations, which
// hold for any holomorphic function. Before a graph runs, each operation on complex values is
// replaced by operations on their parts, so no kernel knows of them.
#pragma once

#include <string_view>

#include "adjoin/ops.hpp"
#include "ir/rewrite.hpp"

namespace adjoin::ops {

/// The memory of a complex value, read as reals with a further last axis of extent 2, and the
/// reverse. They copy nothing. Only `in_parts` and decompositions add them, so they have no rules.
extern const ir::OpDef kAsPairs;
extern const ir::OpDef kFromPairs;

/// Whether result i is the memory of operand i.
bool is_alias(const ir::OpDef& op);

/// How a tensor is stored: a complex one as pairs, and a quantised one as bytes.
TensorType stored_type(TensorType type);

Value as_pairs(const Value& z);
Value from_pairs(const Value& pairs);

/// Two reals of one type.
struct Parts {
  Value real;
  Value imag;
};

Parts parts_of(const Value& z);
Value from_parts(const Parts& parts);

/// Whether `in_parts` knows the operation. The shape rules refuse complex operands otherwise.
bool takes_complex(const ir::OpDef& op);

/// Throws DTypeError if `x` is complex.
void require_real(std::string_view operation, const Value& x);

/// A step toward a graph whose only complex values are those that must be in memory, which are
/// read by `as_pairs` and written by `from_pairs`. Nothing if the node needs no step now.
ir::Replacement in_parts(const Graph& target, const ir::Call& call);

/// The formula of an elementwise function, or null. One of a single operand ignores the second.
using ComplexFormula = Parts (*)(const Parts& z, const Parts& w);
ComplexFormula complex_formula(std::string_view name);

/// The complex product that `product`, a real one, implies. A factor whose imaginary part is the
/// constant 0 counts as real, which halves the work.
Parts complex_product(const ir::OpDef& product, const Parts& z, const Parts& w);

}  // namespace adjoin::ops
