#include "ops/operands.hpp"

#include "ops/complex.hpp"
#include "ops/primitives.hpp"
#include "ops/wide.hpp"

namespace adjoin::ops {
namespace {

const Value* value_in(const Operand& operand) { return std::get_if<Value>(&operand.content()); }

DType dtype_in(const Operand& operand) {
  if (const Value* value = value_in(operand)) return value->dtype();
  const auto& scalar = std::get<Scalar>(operand.content());
  if (scalar.imaginary()) return DType::C128;
  const Scalar::Number& number = scalar.number();
  if (std::holds_alternative<bool>(number)) return DType::Bool;
  return std::holds_alternative<double>(number) ? DType::F64 : DType::I64;
}

/// Bool, integer, float, then complex.
int level_of(DType dtype) {
  if (dtype == DType::Bool) return 0;
  if (is_complex(dtype)) return 3;
  return is_integer(dtype) ? 1 : 2;
}

bool is_weak(const Operand& operand) {
  return value_in(operand) == nullptr || value_in(operand)->is_weak();
}

/// Finds the dtype that operands meet in, whatever their order.
class Meeting {
 public:
  void add(const Operand& operand) {
    const DType dtype = dtype_in(operand);
    DType& others = is_weak(operand) ? weak_ : is_inexact(dtype) ? floats_ : integers_;
    others = promote(others, dtype);
  }

  bool is_weakly() const { return level_of(weak_) > level_of(strong()); }
  DType dtype() const { return is_weakly() ? weak_ : strong(); }

 private:
  /// u64 and i8 alone meet in f64, but beside an f32 they meet in f32.
  /// A weak complex number leaves a float its precision.
  DType strong() const {
    if (floats_ == DType::Bool) return integers_;
    return is_complex(weak_) ? promote(floats_, DType::C64) : floats_;
  }

  DType weak_ = DType::Bool;
  DType floats_ = DType::Bool;
  DType integers_ = DType::Bool;
};

Meeting meeting_of(const Operand& a, const Operand& b) {
  Meeting meeting;
  meeting.add(a);
  meeting.add(b);
  return meeting;
}

Meeting meeting_of(std::span<const Value> values) {
  Meeting meeting;
  for (const Value& value : values) meeting.add(value);
  return meeting;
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

Shape replace_axes(Shape shape, int64_t axis, int64_t count, const Shape& inserted) {
  const auto rest = shape.erase(shape.begin() + axis, shape.begin() + axis + count);
  shape.insert(rest, inserted.begin(), inserted.end());
  return shape;
}

std::vector<int64_t> permuted(const std::vector<int64_t>& items, const Axes& permutation) {
  std::vector<int64_t> result;
  for (const int64_t axis : permutation) result.push_back(items[axis]);
  return result;
}

Axes inverse_permutation(const Axes& permutation) {
  Axes inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(inverse); ++axis) inverse[permutation[axis]] = axis;
  return inverse;
}

std::vector<TensorType> types_of(std::span<const Value> values) {
  std::vector<TensorType> types;
  types.reserve(values.size());
  for (const Value& value : values) types.push_back(value.type());
  return types;
}

Value slice_along(const Value& x, int64_t axis, const Slice& range) {
  std::vector<Slice> ranges(axis);
  ranges.push_back(range);
  return slice(x, ranges);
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

DType common_dtype(const Operand& a, const Operand& b) { return meeting_of(a, b).dtype(); }

DType common_dtype(std::span<const Value> values) { return meeting_of(values).dtype(); }

bool meet_weakly(const Operand& a, const Operand& b) { return meeting_of(a, b).is_weakly(); }

std::vector<Value> promote_all(std::vector<Value> values) {
  const Meeting meeting = meeting_of(values);
  for (Value& value : values) {
    value = astype(value, meeting.dtype()).with_weakness(meeting.is_weakly());
  }
  return values;
}

DType real_dtype(DType dtype) {
  if (is_inexact(dtype)) return dtype;
  return size_bytes(dtype) == 8 ? DType::F64 : DType::F32;
}

Value to_value(std::string_view operation, const Operand& operand, DType dtype,
               const Value& neighbour) {
  if (const Value* value = value_in(operand)) {
    if (!is_complex(dtype) && dtype != DType::Bool) require_real(operation, *value);
    return astype(*value, dtype);
  }
  try {
    return neighbour.graph().constant(Array::full({}, std::get<Scalar>(operand.content()), dtype));
  } catch (const DTypeError& error) {
    reject<DTypeError>(neighbour, "{}: {}", operation, error.what());
  }
}

std::vector<Value> broadcast_all(std::string_view operation, std::vector<Value> values) {
  if (std::ranges::adjacent_find(values, std::not_equal_to(), &Value::shape) == values.end())
    return values;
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
  const bool is_weak = meet_weakly(a, b) && dtype != DType::Bool;
  return broadcast_all(operation,
                       {to_value(operation, a, dtype, *neighbour).with_weakness(is_weak),
                        to_value(operation, b, dtype, *neighbour).with_weakness(is_weak)});
}

Value positions_along(const Value& x, int64_t axis) {
  const int64_t extent = x.extent(axis);
  return reshape(arange(x.graph(), extent), replace_axes(Shape(x.rank(), 1), axis, 1, {extent}));
}

std::optional<double> uniform_value(const Value& x) {
  Value source = x;
  if (ir::is(source, kBroadcast)) source = ir::operand_of(source, 0);
  if (ir::is(source, kReshape)) source = ir::operand_of(source, 0);
  if (!ir::is(source, ir::kConstant) || source.size() != 1) return std::nullopt;
  const Array& array = ir::node_of(source).attributes.array("value");
  const std::vector<double> parts =
      widen<double>(Array::borrow(stored_type(array.type()), array.data()));
  if (parts.size() > 1 && parts[1] != 0) return std::nullopt;
  return parts[0];
}

}  // namespace adjoin::ops
