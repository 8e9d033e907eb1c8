#include "ops/operands.hpp"

#include "ops/primitives.hpp"
#include "ops/wide.hpp"

namespace adjoin::ops {
namespace {

const Value* value_in(const Operand& operand) { return std::get_if<Value>(&operand.content()); }

DType dtype_in(const Operand& operand) {
  if (const Value* value = value_in(operand)) return value->dtype();
  const Scalar::Number& number = std::get<Scalar>(operand.content()).number();
  if (std::holds_alternative<bool>(number)) return DType::Bool;
  return std::holds_alternative<double>(number) ? DType::F64 : DType::I64;
}

/// Bool, then integer, then float.
int level_of(DType dtype) {
  if (dtype == DType::Bool) return 0;
  return is_integer(dtype) ? 1 : 2;
}

}  // namespace

void require_operands(const ir::OpDef& op, std::span<const TensorType> operands,
                      std::size_t count) {
  if (operands.size() == count) return;
  fail<ShapeError>("{}: expected {} operands, got {}", op.name, count, operands.size());
}

void require_same_dtype(const ir::OpDef& op, const TensorType& a, const TensorType& b) {
  if (a.dtype == b.dtype) return;
  fail<DTypeError>("{}: expected operands of one dtype, got {} and {}", op.name, to_string(a),
                   to_string(b));
}

void require_axis(const ir::OpDef& op, const TensorType& type, int64_t axis) {
  if (axis >= 0 && axis < std::ssize(type.shape)) return;
  fail<ShapeError>("{}: expected an axis of {}, got {}", op.name, to_string(type), axis);
}

int64_t resolve_axis(std::string_view operation, const Value& x, int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    reject<ShapeError>(x, "{}: expected an axis in [{}, {}) for {}, got {}", operation, -rank, rank,
                       to_string(x.type()), axis);
  }
  return axis < 0 ? axis + rank : axis;
}

std::vector<bool> select_axes(std::string_view operation, const Value& x, const Axes& axes) {
  std::vector<bool> is_selected(x.rank(), false);
  for (const int64_t given : axes) {
    const int64_t axis = resolve_axis(operation, x, given, x.rank());
    if (is_selected[axis]) {
      reject<ShapeError>(x, "{}: expected distinct axes of {}, got {}", operation,
                         to_string(x.type()), to_string(axes));
    }
    is_selected[axis] = true;
  }
  return is_selected;
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape common = a.size() < b.size() ? b : a;
  auto extent = common.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    if (*extent == 1) *extent = other;
    if (other != 1 && other != *extent) return std::nullopt;
    ++extent;
  }
  return common;
}

DType common_dtype(const Operand& a, const Operand& b) {
  const bool is_a_weak = value_in(a) == nullptr;
  const bool is_b_weak = value_in(b) == nullptr;
  if (is_a_weak == is_b_weak) return promote(dtype_in(a), dtype_in(b));
  const DType weak = dtype_in(is_a_weak ? a : b);
  const DType strong = dtype_in(is_a_weak ? b : a);
  return level_of(weak) > level_of(strong) ? weak : strong;
}

DType real_dtype(DType dtype) {
  if (is_float(dtype)) return dtype;
  return size_bytes(dtype) == 8 ? DType::F64 : DType::F32;
}

Value to_value(std::string_view operation, const Operand& operand, DType dtype,
               const Value& neighbour) {
  if (const Value* value = value_in(operand)) return astype(*value, dtype);
  try {
    return neighbour.graph().constant(Array::full({}, std::get<Scalar>(operand.content()), dtype));
  } catch (const DTypeError& error) {
    reject<DTypeError>(neighbour, "{}: {}", operation, error.what());
  }
}

std::vector<Value> broadcast_all(std::string_view operation, std::vector<Value> values) {
  std::optional<Shape> common = Shape{};
  for (const Value& value : values) {
    if (common) common = broadcast_shapes(*common, value.shape());
  }
  if (!common) {
    std::string types;
    for (const Value& value : values) {
      types += (types.empty() ? "" : " and ") + to_string(value.type());
    }
    reject<ShapeError>(values[0], "{}: expected shapes that broadcast together, got {}", operation,
                       types);
  }
  for (Value& value : values) value = broadcast_to(value, *common);
  return values;
}

std::vector<Value> align(std::string_view operation, const Operand& a, const Operand& b,
                         DType dtype) {
  const Value* const neighbour = value_in(a) != nullptr ? value_in(a) : value_in(b);
  if (neighbour == nullptr) {
    fail<ArgumentError>("{}: expected a value of a graph, got two scalars", operation);
  }
  return broadcast_all(operation, {to_value(operation, a, dtype, *neighbour),
                                   to_value(operation, b, dtype, *neighbour)});
}

std::optional<double> uniform_value(const Value& x) {
  Value source = x;
  if (ir::is(source, kBroadcast)) source = ir::operand_of(source, 0);
  if (ir::is(source, kReshape)) source = ir::operand_of(source, 0);
  if (!ir::is(source, ir::kConstant) || source.size() != 1) return std::nullopt;
  return widen<double>(ir::node_of(source).attributes.array("value"))[0];
}

}  // namespace adjoin::ops
