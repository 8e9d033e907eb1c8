#include "compiler/passes/simplify.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/integers.hpp"
#include "ir/rewrite.hpp"
#include "ops/complex.hpp"
#include "ops/operands.hpp"
#include "ops/primitives.hpp"
#include "transforms/control/nodes.hpp"

namespace adjoin::compiler {
namespace {

using namespace ops;
using ir::is;
using ir::operand_of;
using Values = std::vector<Value>;

/// The most elements, of operands and result together, that folding gives the scalar evaluator.
/// Larger work on constants is left to kernels, which run once.
constexpr int64_t kMostFoldedElements = 4096;
constexpr std::size_t kMostSearchedPieces = 16;

/// Applies `op` with every rule tried first. Operands are simplified already and rules build with
/// this function, so one sweep is enough.
Value simplified(const ir::OpDef& op, Values operands, const ir::Attributes& attributes = {});

Value reshaped(const Value& x, const Shape& shape) {
  return x.shape() == shape ? x : simplified(kReshape, {x}, {{"shape", shape}});
}

Value stretched(const Value& x, const Shape& shape) {
  return x.shape() == shape ? x : simplified(kBroadcast, {x}, {{"shape", shape}});
}

Value unstretched(const Value& x) { return is(x, kBroadcast) ? operand_of(x, 0) : x; }

Value filled_like(const Value& x, double number) {
  const Array element = Array::full(Shape(x.rank(), 1), number, x.dtype());
  return stretched(x.graph().constant(element), x.shape());
}

// Constants

Value constant_of(Graph graph, const Array& array) {
  const auto* bytes = static_cast<const std::byte*>(array.data());
  const std::size_t width = size_bytes(array.dtype());
  if (array.size() <= 1 || is_quantized(array.dtype()) ||
      std::memcmp(bytes, bytes + width, array.size_bytes() - width) != 0) {
    return graph.constant(array);
  }
  const TensorType type = {Shape(array.shape().size(), 1), array.dtype()};
  return stretched(graph.constant(Array::copy(type, {bytes, width})), array.shape());
}

Array evaluated(const ir::OpDef& op, std::span<const Array> operands,
                const ir::Attributes& attributes, const TensorType& type) {
  Array result = Array::empty(type.shape, type.dtype);
  op.evaluate(op, operands, attributes, {&result, 1});
  return result;
}

Value folded(const ir::OpDef& op, const Values& operands, const ir::Attributes& attributes) {
  if (op.evaluate == nullptr || &op == &kBroadcast) return {};
  std::vector<TensorType> types;
  int64_t elements = 0;
  for (const Value& operand : operands) {
    if (!is(unstretched(operand), ir::kConstant)) return {};
    types.push_back(operand.type());
    elements += std::min(operand.size(), kMostFoldedElements);
  }
  const TensorType result = op.infer(op, types, attributes)[0];
  if (elements + element_count(result.shape) > kMostFoldedElements) return {};

  std::vector<Array> arrays;
  for (const Value& operand : operands) {
    Array array = ir::node_of(unstretched(operand)).attributes.array("value");
    if (is(operand, kBroadcast)) {
      array = evaluated(kBroadcast, {&array, 1}, ir::node_of(operand).attributes, operand.type());
    }
    arrays.push_back(std::move(array));
  }
  return constant_of(operands[0].graph(), evaluated(op, arrays, attributes, result));
}

// Views. Neighbours of one kind become one, and a broadcast moves outside the others.

/// The shape that broadcasts to `shape` as `x`, a broadcast, would if reshaped to it. There is none
/// if an axis of `shape` mixes axes that `x` stretches with others.
std::optional<Shape> unstretched_shape(const Value& x, const Shape& shape) {
  const Shape& source = unstretched(x).shape();
  Shape result = shape;
  std::size_t next = 0;
  int64_t run = 1;
  bool run_is_stretched = false;
  for (int64_t& extent : result) {
    while (run % extent != 0) {
      const bool is_stretched = source[next] != x.shape()[next];
      if (x.shape()[next] > 1) {
        if (run > 1 && is_stretched != run_is_stretched) return std::nullopt;
        run_is_stretched = is_stretched;
      }
      run *= x.shape()[next++];
    }
    run /= extent;
    if (run_is_stretched) extent = 1;
  }
  return result;
}

Value simplify_reshape(const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  if (is(x, kReshape)) return reshaped(operand_of(x, 0), shape);
  if (!is(x, kBroadcast)) return {};
  const std::optional<Shape> inner = unstretched_shape(x, shape);
  return inner ? stretched(reshaped(operand_of(x, 0), *inner), shape) : Value();
}

Value simplify_broadcast(const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return is(x, kBroadcast) ? stretched(operand_of(x, 0), shape) : Value();
}

Value simplify_transpose(const Value& x, const ir::Attributes& attributes) {
  const Axes& permutation = attributes.integers("permutation");
  const Shape shape = permuted(x.shape(), permutation);
  if (is(x, kTranspose)) {
    const Axes both = permuted(ir::node_of(x).attributes.integers("permutation"), permutation);
    return simplified(kTranspose, {operand_of(x, 0)}, {{"permutation", both}});
  }
  if (is(x, kBroadcast)) {
    return stretched(simplified(kTranspose, {operand_of(x, 0)}, attributes), shape);
  }
  Axes moved = permutation;
  std::erase_if(moved, [&](int64_t axis) { return x.shape()[axis] == 1; });
  return std::ranges::is_sorted(moved) ? reshaped(x, shape) : Value();
}

Value simplify_slice(const Value& x, const ir::Attributes& attributes) {
  const Shape& shape = attributes.integers("shape");
  std::vector<int64_t> starts = attributes.integers("starts");
  std::vector<int64_t> steps = attributes.integers("steps");
  const auto slice_of = [&](const Value& source, const Shape& extents) {
    return simplified(kSlice, {source}, {{"starts", starts}, {"steps", steps}, {"shape", extents}});
  };
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) steps[axis] = 1;
  }
  if (shape == x.shape() && std::ranges::count(steps, 1) == x.rank()) return x;

  if (is(x, kSlice)) {
    const ir::Attributes& inner = ir::node_of(x).attributes;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t inner_step = inner.integers("steps")[axis];
      starts[axis] = inner.integers("starts")[axis] + starts[axis] * inner_step;
      steps[axis] *= inner_step;
    }
    return slice_of(operand_of(x, 0), shape);
  }
  // A wider concat would make this search quadratic.
  if (is(x, kConcat) && ir::node_of(x).operands.size() <= kMostSearchedPieces) {
    const int64_t axis = ir::node_of(x).attributes.integer("axis");
    const int64_t reach = (shape[axis] - 1) * steps[axis];
    for (std::size_t i = 0; i < ir::node_of(x).operands.size(); ++i) {
      const Value piece = operand_of(x, i);
      const auto [low, high] = std::minmax({starts[axis], starts[axis] + reach});
      if (low >= 0 && high < piece.extent(axis)) return slice_of(piece, shape);
      starts[axis] -= piece.extent(axis);
    }
  }
  if (!is(x, kBroadcast)) return {};
  const Value source = operand_of(x, 0);
  Shape extents = shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (source.shape()[axis] > 1) continue;
    starts[axis] = 0;
    extents[axis] = 1;
  }
  return stretched(slice_of(source, extents), shape);
}

// Elementwise

/// Does the work once for each distinct element, if all the operands are stretched along an axis.
Value before_broadcast(const ir::OpDef& op, const Values& operands,
                       const ir::Attributes& attributes) {
  if (!std::ranges::all_of(operands, [](const Value& x) { return is(x, kBroadcast); })) return {};
  const Shape& shape = operands[0].shape();
  Shape common(shape.size(), 1);
  for (const Value& operand : operands) {
    const Shape& source = operand_of(operand, 0).shape();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      common[axis] = std::max(common[axis], source[axis]);
    }
  }
  if (common == shape) return {};
  Values smaller;
  for (const Value& operand : operands)
    smaller.push_back(stretched(operand_of(operand, 0), common));
  return stretched(simplified(op, smaller, attributes), shape);
}

/// Gives a + b and b + a one spelling, so that they are one node. A scalar goes second.
void order_operands(const ir::OpDef& op, Values& operands) {
  if (&op != &kAdd && &op != &kMultiply && &op != &kMultiplyOrZero) return;
  const auto key = [](const Value& x) {
    return std::pair(uniform_value(x).has_value(), ir::ref_of(x).node);
  };
  if (key(operands[1]) < key(operands[0])) std::swap(operands[0], operands[1]);
}

/// Whether 1 / `number` is exact, and both are normal numbers, in every float dtype.
bool has_exact_reciprocal(double number) {
  int exponent = 0;
  return std::abs(std::frexp(number, &exponent)) == 0.5 && std::abs(exponent) < 14;
}

/// `x` * `factor` as one multiplication, if `x` is itself a multiple and the two round as one does:
/// a change of sign never rounds, nor does doubling, unless the product overflows anyway.
Value rescaled(const Value& x, double factor) {
  constexpr double kLargestInEveryFloat = 65504;
  const bool is_double = is(x, kAdd) && operand_of(x, 0).is(operand_of(x, 1));
  const double inner = is_double          ? 2
                       : is(x, kNegative) ? -1
                       : is(x, kMultiply) ? uniform_value(operand_of(x, 1)).value_or(0)
                                          : 0;
  const bool is_exact =
      factor == -1 || inner == -1 || (std::abs(inner) == 2 && std::abs(factor) >= 1);
  const double product = inner * factor;
  if (!is_float(x.dtype()) || !is_exact || product == 0 || std::isnan(product) ||
      std::abs(product) > kLargestInEveryFloat) {
    return {};
  }
  return simplified(kMultiply, {operand_of(x, 0), filled_like(x, product)});
}

Value simplify_binary(const ir::OpDef* op, const Value& a, const Value& b) {
  // NaN stands for an operand that is not a known number: it fails every test below.
  const double number = uniform_value(b).value_or(std::nan(""));
  const bool floats = is_float(a.dtype());
  const bool is_regular = std::isfinite(number) && number != 0;
  // -0 + 0 is 0, so among floats only -0 adds nothing, and only +0 subtracts nothing.
  const bool adds_nothing = number == 0 && (!floats || std::signbit(number));
  const bool subtracts_nothing = number == 0 && !std::signbit(number);

  // clang-format off
  if (op == &kAdd && adds_nothing) return a;
  if (op == &kAdd && is(b, kNegative)) return simplified(kSubtract, {a, operand_of(b, 0)});
  if (op == &kAdd && is(a, kNegative)) return simplified(kSubtract, {b, operand_of(a, 0)});
  if (op == &kSubtract && subtracts_nothing) return a;
  if (op == &kSubtract && is(b, kNegative)) return simplified(kAdd, {a, operand_of(b, 0)});
  if (op == &kSubtract && floats && is(a, kNegative) && operand_of(a, 0).is(b)) return rescaled(a, 2);
  if (op == &kMultiply && number == 1) return a;
  if (op == &kMultiply && number == -1) return simplified(kNegative, {a});
  if (op == &kMultiply && number == 0 && !floats) return b;
  if (op == &kMultiply && is_regular) return rescaled(a, number);
  if (op == &kMultiplyOrZero && is_regular) return simplified(kMultiply, {a, b});
  if (op == &kDivide && has_exact_reciprocal(number)) return simplified(kMultiply, {a, filled_like(a, 1 / number)});
  if (op == &kPow && number == 0) return filled_like(a, 1);
  if (op == &kPow && number == 1) return a;
  if (op == &kPow && number == 2) return simplified(kMultiply, {a, a});
  if (op == &kPow && number == -1 && floats) return simplified(kDivide, {filled_like(a, 1), a});
  if (op == &kMaximum && a.is(b)) return a;
  if (op == &kMinimum && a.is(b)) return a;
  // clang-format on
  return {};
}

Value simplify_convert(const Value& x, const ir::Attributes& attributes) {
  if (x.dtype() == attributes.dtype("dtype")) return x;
  if (!is(x, kConvert)) return {};
  const Value source = operand_of(x, 0);
  const bool was_exact = is_float(source.dtype()) && is_float(x.dtype()) &&
                         size_bytes(source.dtype()) < size_bytes(x.dtype());
  return was_exact ? simplified(kConvert, {source}, attributes) : Value();
}

Value simplify_select(const Value& condition, const Value& a, const Value& b) {
  if (const std::optional<double> known = uniform_value(condition)) return *known != 0 ? a : b;
  return a.is(b) ? a : Value();
}

/// What a rule makes of the node, or no value if none applies.
Value by_rule(const ir::OpDef& op, const Values& operands, const ir::Attributes& attributes) {
  const Value& x = operands[0];
  if (&op == &kReshape) return simplify_reshape(x, attributes.integers("shape"));
  if (&op == &kBroadcast) return simplify_broadcast(x, attributes.integers("shape"));
  if (&op == &kTranspose) return simplify_transpose(x, attributes);
  if (&op == &kSlice) return simplify_slice(x, attributes);
  if (&op == &kConcat && operands.size() == 1) return x;
  if (op.family != ir::Family::Elementwise) return {};

  if (Value smaller = before_broadcast(op, operands, attributes)) return smaller;
  if (&op == &kConvert) return simplify_convert(x, attributes);
  if (&op == &kNegative) return is(x, kNegative) ? operand_of(x, 0) : rescaled(x, -1);
  if (&op == &kSelect) return simplify_select(x, operands[1], operands[2]);
  return operands.size() == 2 ? simplify_binary(&op, x, operands[1]) : Value();
}

/// Something simpler than the node, or no value. Puts the operands in order.
Value simpler(const ir::OpDef& op, Values& operands, const ir::Attributes& attributes) {
  order_operands(op, operands);
  if (Value result = by_rule(op, operands, attributes)) return result;
  return folded(op, operands, attributes);
}

Value simplified(const ir::OpDef& op, Values operands, const ir::Attributes& attributes) {
  if (Value result = simpler(op, operands, attributes)) return result;
  return ir::apply(op, operands, attributes);
}

}  // namespace

Graph simplify(const Graph& graph) {
  Values operands;
  return ir::rewrite(
      graph, [&](const Graph& target, ir::NodeId id, const ir::Call& call) -> ir::Replacement {
        const std::vector<TensorType>& results = ir::node_at(graph, id).results;
        if (&call.op == &ir::kConstant) {
          return Values{constant_of(target, call.attributes.array("value"))};
        }
        if (call.op.has_effect || is_alias(call.op) || call.operands.empty() ||
            transforms::is_control_flow(call.op) || results.size() != 1 ||
            element_count(results[0].shape) == 0) {
          return std::nullopt;
        }
        operands.assign(call.operands.begin(), call.operands.end());
        if (Value result = simpler(call.op, operands, call.attributes)) return Values{result};
        if (operands.front().is(call.operands.front())) return std::nullopt;
        return ir::apply_all(call.op, operands, call.attributes);
      });
}

}  // namespace adjoin::compiler
