#include "ops/elementwise.hpp"

#include "ops/complex.hpp"
#include "ops/operands.hpp"

namespace adjoin::ops {

TensorType elementwise_type(const ir::OpDef& op, std::span<const TensorType> operands,
                            std::size_t arity, Accepts accepts) {
  require_operands(op, operands, arity);
  const TensorType& type = operands.front();
  require_same_dtype(op, type, operands.back());
  if (type.shape != operands.back().shape) {
    fail<ShapeError>("{}: expected operands of one shape, got {} and {}", op.name, to_string(type),
                     to_string(operands.back()));
  }
  const auto require = [&](bool holds, std::string_view expected) {
    if (!holds) fail<DTypeError>("{}: expected {}, got {}", op.name, expected, to_string(type));
  };
  if (is_complex(type.dtype) && (accepts == Accepts::Floats || accepts == Accepts::Numbers)) {
    require(takes_complex(op), "real numbers");
    return type;
  }
  switch (accepts) {
    case Accepts::Bools: require(type.dtype == DType::Bool, "bools"); break;
    case Accepts::Integers: require(is_integer(type.dtype), "integers"); break;
    case Accepts::Floats: require(is_float(type.dtype), "floats"); break;
    case Accepts::Numbers:
      require(is_float(type.dtype) || is_integer(type.dtype), "numbers");
      break;
  }
  return type;
}

Value apply_or_logical(const ir::OpDef& op, Value (*logical)(const Operand&, const Operand&),
                       const Operand& a, const Operand& b) {
  const DType dtype = common_dtype(a, b);
  return dtype == DType::Bool ? logical(a, b) : ir::apply(op, align(op.name, a, b, dtype));
}

std::vector<Value> zero_jvp(const ir::Call& /*call*/, std::span<const Value> results,
                            std::span<const Value> /*tangents*/) {
  return std::vector<Value>(results.size());
}

}  // namespace adjoin::ops
